"""The second step of a round: turn a model's predictions and the calibration sample into what a strategy sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from cpal.conformal.calibrator import DEFAULT_SCORE, CalibrationOutputs
from cpal.conformal.scores import Score
from cpal.learners.base import Model
from cpal.learners.prediction import Prediction
from cpal.loop.fitting import Fitter
from cpal.strategies.pool import Pool


@dataclass(frozen=True, eq=False)
class PredictionTable:
    """What one model says about some items, looked up by their row numbers.

    Args:
        ids: (m,) the row number of each row of the prediction.
        prediction: the model's.
        classes_seen: how many classes the model had labels of.
        fold_outputs: for cross-conformal calibration, the (m, classes) outputs of each model that left out a fold.
        fitter: has the items' inputs. `cpal.select` has none.
        get_model: gives the model itself, which few strategies need.
    """

    ids: Tensor
    prediction: Prediction
    classes_seen: int
    fold_outputs: Sequence[Tensor] = ()
    fitter: Fitter | None = None
    get_model: Callable[[], Model] | None = None

    def lookup(self, ids: Tensor, fold: int | None = None) -> Prediction:
        """Outputs alone: by the main model, or by the one that left out a fold."""
        outputs = self.prediction.outputs if fold is None else self.fold_outputs[fold]
        return Prediction(outputs[self._positions(ids)], kind=self.prediction.kind)

    def subset(self, ids: Tensor) -> PredictionTable:
        """The main model's table of those items, in that order."""
        return replace(self, ids=ids, prediction=self.prediction.subset(self._positions(ids)), fold_outputs=())

    def _positions(self, ids: Tensor) -> Tensor:
        sorted_ids, order = self._sorted
        return order[torch.searchsorted(sorted_ids, ids)]

    @cached_property
    def _sorted(self) -> tuple[Tensor, Tensor]:
        return self.ids.sort()


def build_pool(
    unlabelled: PredictionTable,
    labelled: PredictionTable,
    labelled_labels: Tensor | None,
    sample: CalibrationOutputs | None,
    device: torch.device,
    score: Score = DEFAULT_SCORE,
) -> Pool:
    """The one place where a strategy's pool is made. It is never given the labels of the unlabelled items.

    Args:
        unlabelled: the items to choose from.
        labelled: the same model's table of the items that have labels, without the calibration sample.
        labelled_labels: their class indices, if known.
        sample: the calibration sample, from `Calibrator.for_strategies`. With it the pool's p-values are conformal.
        device: where the strategy works.
        score: the nonconformity score behind those p-values.
    """
    prediction = unlabelled.prediction
    fitter = unlabelled.fitter
    return Pool(
        ids=unlabelled.ids.to(device),
        outputs=prediction.outputs.to(device),
        model_embeddings=_on(device, prediction.embeddings),
        labelled_model_embeddings=_on(device, labelled.prediction.embeddings),
        labelled_ids=labelled.ids.to(device),
        labelled_labels=_on(device, labelled_labels),
        calibration=None if sample is None else (sample.outputs.to(device), sample.labels.to(device)),
        score=score,
        kind=prediction.kind,
        cold_start=unlabelled.classes_seen < 2,
        model_head=prediction.head,
        model_kernel=prediction.kernel,
        passes=_on(device, prediction.passes),
        get_vectors=fitter.items.vectors if fitter else None,
        get_inputs=fitter.items.__getitem__ if fitter else None,
        get_model_inputs=fitter.inputs if fitter else None,
        has_dropout=prediction.has_dropout,
        get_model=unlabelled.get_model,
    )


def _on(device: torch.device, values: Tensor | None) -> Tensor | None:
    return None if values is None else values.to(device)
