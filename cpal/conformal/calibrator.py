"""The calibration sample of one run: what it is kept from, what it is used for, and what that guarantees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from cpal.conformal.calibration import Calibration, calibrate, cross_p_values
from cpal.conformal.outputs import Kind
from cpal.conformal.scores import Score
from cpal.errors import require
from cpal.numerics.tensors import generator

UNLABELLED = -1
"""Stands for a label that is not known."""
STRANGEST = torch.finfo(torch.float64).max
DEFAULT_SCORE = Score()


class Outputs(Protocol):
    """What is read here of a `Prediction`."""

    @property
    def outputs(self) -> Tensor: ...

    @property
    def kind(self) -> Kind | None: ...


Predict = Callable[[Tensor, int | None], Outputs]
"""For some row numbers: by the model that left out the given fold, or with None by the main model."""


@dataclass(frozen=True, eq=False)
class CalibrationOutputs:
    """The calibration items as the models see them."""

    outputs: Tensor
    """(n, classes), each row from a model that did not train on that item."""
    labels: Tensor
    """(n,) class indices."""
    kind: Kind | None


@dataclass(frozen=True, eq=False)
class Calibrator:
    """A uniform sample of items, set aside to calibrate a model's p-values.

    Args:
        ids: (n,) their row numbers. It may be empty.
        folds: 2 or more for cross-conformal calibration (Vovk, 2015). The main model then trains on the sample too,
            and each fold is scored by a further model that left it out.
        steers: whether strategies see the sample, as in the paper, so that it helps to choose the training items.
        score: the nonconformity score.
        class_conditional: whether each class is calibrated on its own items.
        epsilon: the error rate of the sets that are logged while a network trains.
    """

    ids: Tensor
    folds: int = 0
    steers: bool = False
    score: Score = DEFAULT_SCORE
    class_conditional: bool = False
    epsilon: float = 0.1

    @property
    def guarantees_coverage(self) -> bool:
        """For new items that are drawn like the sample. Once that has shaped the model, coverage is only measured."""
        return not (self.folds or self.steers)

    @property
    def calibrated_models(self) -> Sequence[int | None]:
        """The models that the sample calibrates: each fold's, or without folds the main one, which is None."""
        return range(self.folds) if self.folds else [None]

    def with_sample(self, size: int, items: int, seed: int, taken: Tensor | None = None) -> Calibrator:
        """The same, with `size` ids drawn uniformly from the first `items` row numbers, less those `taken`."""
        fewest = max(1, self.folds)
        require(fewest <= size < items, f"size must be from {fewest} to {items - 1}, got {size}.")
        return replace(self, ids=shuffled_rows(items, seed, taken)[:size])

    def training_ids(self, labelled: Tensor, fold: int | None = None) -> Tensor:
        """The sorted rows that a model trains on, out of all those that have a label.

        Args:
            labelled: (n,) rows with a label, the sample's included.
            fold: the one that the model leaves out, or None for the main model.
        """
        if not self.folds:
            left_out = self.ids
        elif fold is None:
            left_out = self.ids[:0]
        else:
            left_out = self._split(self.ids)[fold]
        return labelled[~torch.isin(labelled, left_out)].sort().values

    def sample_outputs(self, predict: Predict, labels: Tensor) -> CalibrationOutputs:
        """The sample, which must not be empty, as the models see it.

        Args:
            predict: runs the models, or looks up what they said.
            labels: the class index of every row of the data set.
        """
        parts = zip(self._split(self.ids), self.calibrated_models, strict=True)
        predictions = [predict(ids, fold) for ids, fold in parts]
        return CalibrationOutputs(
            torch.cat([each.outputs for each in predictions]), labels[self.ids], predictions[0].kind
        )

    def for_strategies(self, predict: Predict, labels: Tensor) -> CalibrationOutputs | None:
        """The same if strategies may see it, and otherwise None."""
        return self.sample_outputs(predict, labels) if self.steers and len(self.ids) else None

    def for_saved_model(self, predict: Predict, labels: Tensor) -> Calibration | None:
        """The sample's scores under the main model. None if there is no sample, or that model trained on it."""
        if self.folds or not len(self.ids):
            return None
        return self._calibrate(self.sample_outputs(predict, labels))

    def p_values(
        self, sample: CalibrationOutputs, outputs: Sequence[Tensor], smoothing: torch.Generator | None = None
    ) -> Tensor:
        """(m, classes) p-values of new items.

        Args:
            sample: from `sample_outputs`.
            outputs: the new items' (m, classes) outputs by each of `calibrated_models`.
            smoothing: a generator for smoothed p-values, which only a sample without folds has.
        """
        if not self.folds:
            return self._calibrate(sample).p_values(outputs[0], sample.kind, smoothing=smoothing)
        folds = zip(self._split(sample.outputs), self._split(sample.labels), strict=True)
        calibrations = [self._calibrate(CalibrationOutputs(*fold, sample.kind)) for fold in folds]
        return cross_p_values(calibrations, outputs, sample.kind)

    def _split(self, values: Tensor) -> Sequence[Tensor]:
        return values.tensor_split(max(1, self.folds))

    def _calibrate(self, sample: CalibrationOutputs) -> Calibration:
        """An item that nobody could label counts as the strangest possible, which keeps the guarantee."""
        is_missing = sample.labels == UNLABELLED
        assert not (self.class_conditional and is_missing.any()), "without a label it has no class to count in"
        labels = sample.labels.clamp(min=0)
        calibration = calibrate(sample.outputs, labels, self.score, self.class_conditional, sample.kind)
        return replace(calibration, scores=calibration.scores.masked_fill(is_missing, STRANGEST))


def shuffled_rows(items: int, seed: int, taken: Tensor | None = None) -> Tensor:
    """The order in which row numbers are set aside as samples. Those `taken` by another sample are left out."""
    rows = torch.randperm(items, generator=generator(seed, "calibration"))
    return rows if taken is None else rows[~torch.isin(rows, taken)]
