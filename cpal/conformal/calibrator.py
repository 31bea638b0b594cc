"""The calibration sample of one run: what it is kept from, what it is used for, and what that guarantees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from cpal.conformal.calibration import Calibration, calibrate, cross_p_values
from cpal.conformal.outputs import Kind
from cpal.conformal.scores import Score

UNLABELLED = -1
"""Stands for a label that is not known."""
STRANGEST = torch.finfo(torch.float64).max
DEFAULT_SCORE = Score()

STEERED = "the calibration items also steered the picks"
TRAINED = "with folds the calibration items also train the model"

OutputsOf = Callable[[Tensor, int | None], Tensor]
"""From row numbers and a fold to their (m, classes) outputs: by the model that left that fold out, or the main one."""


class HeldOut(NamedTuple):
    """The calibration items' outputs, each from a model that did not train on it, and their class indices."""

    outputs: Tensor
    labels: Tensor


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
    """

    ids: Tensor
    folds: int = 0
    steers: bool = False
    score: Score = DEFAULT_SCORE
    class_conditional: bool = False

    @property
    def caveat(self) -> str | None:
        """Why coverage is only measured. None if it is guaranteed, for new items that are drawn like the sample."""
        if self.folds:
            return TRAINED
        return STEERED if self.steers else None

    @property
    def calibrated_folds(self) -> Sequence[int | None]:
        """The models that the sample calibrates: each fold's, or without folds the main one, which is None."""
        return range(self.folds) if self.folds else [None]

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

    def held_out(self, outputs_of: OutputsOf, labels: Tensor) -> HeldOut:
        """The sample as the models see it.

        Args:
            outputs_of: runs the models, or looks up what they said.
            labels: the class index of every row of the data set.
        """
        parts = zip(self._split(self.ids), self.calibrated_folds, strict=True)
        return HeldOut(torch.cat([outputs_of(ids, fold) for ids, fold in parts]), labels[self.ids])

    def for_strategies(self, outputs_of: OutputsOf, labels: Tensor) -> HeldOut | None:
        """The same, if strategies may see it."""
        return self.held_out(outputs_of, labels) if self.steers and len(self.ids) else None

    def main_calibration(self, held_out: HeldOut, kind: Kind | None) -> Calibration | None:
        """The scores that a saved model carries. None with folds, since the main model has then seen the sample."""
        if self.folds or not len(self.ids):
            return None
        return self._calibrate(held_out, kind)

    def p_values(
        self, held_out: HeldOut, outputs: Sequence[Tensor], kind: Kind | None, smoothing: torch.Generator | None = None
    ) -> Tensor:
        """(m, classes) p-values of new items.

        Args:
            held_out: from the method of that name.
            outputs: the new items' (m, classes) outputs, for each of `calibrated_folds`.
            kind: of all those outputs.
            smoothing: a generator for smoothed p-values, which only a sample without folds has.
        """
        if not self.folds:
            return self._calibrate(held_out, kind).p_values(outputs[0], kind, smoothing=smoothing)
        parts = map(HeldOut, self._split(held_out.outputs), self._split(held_out.labels))
        return cross_p_values([self._calibrate(part, kind) for part in parts], outputs, kind)

    def _split(self, values: Tensor) -> Sequence[Tensor]:
        return values.tensor_split(max(1, self.folds))

    def _calibrate(self, held_out: HeldOut, kind: Kind | None) -> Calibration:
        """An item that nobody could label counts as the strangest possible, which keeps the guarantee."""
        is_missing = held_out.labels == UNLABELLED
        if not is_missing.any():
            return calibrate(held_out.outputs, held_out.labels, self.score, self.class_conditional, kind)
        assert not self.class_conditional, "an item without a label has no class to be counted in"
        calibration = calibrate(held_out.outputs, held_out.labels.clamp(min=0), self.score, kind=kind)
        return replace(calibration, scores=calibration.scores.masked_fill(is_missing, STRANGEST))
