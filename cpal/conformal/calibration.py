"""Calibration, and the prediction sets that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cpal.conformal.outputs import Kind, kind_of, read_outputs
from cpal.conformal.pvalues import p_values
from cpal.conformal.scores import Score, ScoreName
from cpal.errors import require
from cpal.numerics.modes import default_modes
from cpal.numerics.tensors import Array, as_finite, as_tensor, row_blocks, to_device_of


@dataclass(frozen=True)
class Calibration:
    """The true-label scores of held-out items under one model."""

    scores: Tensor
    classes: int
    score: Score
    labels: Tensor | None = None
    """The items' classes, if each class is calibrated on its own."""

    @staticmethod
    def restore(fields: dict[str, Any]) -> Calibration:
        """From `dataclasses.asdict`."""
        return Calibration(fields["scores"].cpu(), fields["classes"], Score(**fields["score"]), fields["labels"])

    def p_values(self, outputs: Array, kind: Kind | None = None, *, smoothing: torch.Generator | None = None) -> Tensor:
        """(m, classes) p-values for outputs of the kind, and of the model, that calibration saw."""
        values = as_finite(outputs, "outputs", 2)
        kind = kind or kind_of(values)
        columns = values.shape[1]
        require(columns == self.classes, f"outputs has {columns} columns but calibration had {self.classes}.")
        p = torch.empty_like(values, dtype=torch.float64)
        for rows in row_blocks(*values.shape):
            scores = self.score(values[rows], kind)
            if self.labels is None:
                p[rows] = p_values(self.scores, scores, smoothing=smoothing)
            else:
                for label in range(columns):
                    p[rows, label] = p_values(self.scores[self.labels == label], scores[:, label], smoothing=smoothing)
        return p

    @default_modes
    def sets(
        self,
        outputs: Array,
        epsilon: float = 0.1,
        kind: Kind | None = None,
        *,
        plain: bool = False,
        smoothing: torch.Generator | None = None,
    ) -> Tensor:
        """(m, classes) bool; see `prediction_sets`."""
        values = as_finite(outputs, "outputs", 2)
        return sets_from(self.p_values(values, kind, smoothing=smoothing), epsilon, None if plain else values)


def sets_from(p: Tensor, epsilon: float, outputs: Tensor | None) -> Tensor:
    """The classes whose p-value exceeds `epsilon`, and the top class of the outputs if they are given."""
    require(0 < epsilon < 1, f"epsilon is an error rate and must lie between 0 and 1, got {epsilon}.")
    sets = p > epsilon
    return sets if outputs is None else sets.scatter_(1, outputs.argmax(1, keepdim=True), True)


def named_sets(sets: Tensor, outputs: Tensor, classes: Sequence[Any]) -> list[list[Any]]:
    """Each set as a list of class names, the likeliest first."""
    ranked = outputs.masked_fill(~sets, -torch.inf).argsort(dim=1, descending=True, stable=True)
    rows = zip(ranked.tolist(), sets.sum(1).tolist(), strict=True)
    return [[classes[index] for index in row[:size]] for row, size in rows]


@default_modes
def calibrate(
    outputs: Array, labels: Array, score: Score | None = None, by_class: bool = False, kind: Kind | None = None
) -> Calibration:
    """Score held-out items, from their (n, classes) outputs and (n,) class indices."""
    values = as_finite(outputs, "calibration_outputs", 2)
    score = score or Score()
    indices = class_indices(labels, values, "calibration_labels")
    scores = score(values, kind).gather(1, indices[:, None])[:, 0]
    return Calibration(scores, values.shape[1], score, indices if by_class else None)


def class_indices(labels: Array, outputs: Tensor, name: str) -> Tensor:
    """(n,) the checked labels that go with some outputs."""
    truth = as_tensor(labels).to(outputs.device)
    n, classes = outputs.shape
    truth = truth[:, 0] if truth.shape == (n, 1) else truth  # as one-logit training has them
    require(truth.shape == (n,), f"{name} must have the shape ({n},), got {tuple(truth.shape)}.")
    indices = truth.long()
    known = (truth == indices) & (indices >= 0) & (indices < classes)
    require(known.all(), f"{name} must be class indices from 0 to {classes - 1}.")
    return indices


def cross_p_values(folds: Sequence[Calibration], outputs: Sequence[Tensor], kind: Kind | None = None) -> Tensor:
    """Cross-conformal p-values (Vovk, 2015).

    Args:
        folds: each fold's scores under the model that did not train on it.
        outputs: the same models' (m, classes) outputs for new items.
        kind: of those outputs.
    """
    stranger = torch.zeros_like(outputs[0], dtype=torch.float64)  # calibration items at least as strange
    total = torch.zeros((), device=outputs[0].device)
    for fold, values in zip(folds, outputs, strict=True):
        sizes = len(fold.scores) if fold.labels is None else fold.labels.bincount(minlength=fold.classes)
        stranger += (fold.p_values(values, kind) * (sizes + 1)).round() - 1
        total = total + sizes
    return (stranger + 1) / (total + 1)


@default_modes
def prediction_sets(
    calibration_outputs: Array,
    calibration_labels: Array,
    outputs: Array,
    epsilon: float = 0.1,
    *,
    kind: Kind | None = None,
    score: ScoreName = "margin",
    class_conditional: bool = False,
    plain: bool = False,
    smoothing: torch.Generator | None = None,
    gamma: float = 0.5,
    penalty: float | None = None,
    free_ranks: int = 5,
    randomised: bool = True,
) -> Tensor:
    """Sets of classes that miss the true one at most a share `epsilon` of the time.

    That holds on average over calibration samples, if the sample was drawn like the new items and
    played no part in making the model. Pass probabilities, logits or decision values, the same kind on
    both sides; one value for each item means two classes.

    Args:
        calibration_outputs: (n, classes) outputs for held-out items.
        calibration_labels: (n,) their class indices.
        outputs: (m, classes) outputs for new items.
        epsilon: the error rate.
        kind: "logits" (decision values too) or "probabilities". By default the values of both sides decide,
            and ones that could be either are refused.
        score: "margin" is Eq. 10 on the outputs as given. "lac", "aps", "raps" and "saps" take the
            softmax of logits.
        class_conditional: hold the rate for each class. One with fewer than `1 / epsilon - 1`
            calibration items is then in every set.
        plain: keep only classes whose p-value exceeds `epsilon`, so a set may be empty.
            By default every set also holds the top class.
        smoothing: a generator for smoothed p-values.
        gamma: the weight in Eq. 10, for the score "margin".
        penalty: for each rank, in "raps" (0.01 by default) and "saps" (0.2).
        free_ranks: how many ranks "raps" does not penalise.
        randomised: whether "aps", "raps" and "saps" count only a random share of a label's own probability.

    Returns:
        (m, classes) bool.

    Example:
        >>> prediction_sets([[0.9, 0.1]] * 19, [0] * 19, [[0.4, 0.6]]).tolist()
        [[False, True]]
    """
    scoring = Score(score, gamma, penalty, free_ranks, randomised)
    held_out = as_tensor(calibration_outputs)
    new = as_tensor(outputs)
    require(
        (held_out.shape[1:].numel() == 1) == (new.shape[1:].numel() == 1),
        f"calibration_outputs has the dimensions {tuple(held_out.shape)} and outputs {tuple(new.shape)}. "
        "Give both one row for each item, of the same kind.",
    )
    given = {"calibration_outputs": held_out, "outputs": new}
    (held_out, new), kind = read_outputs(given, kind, without_softmax=score == "margin")
    calibration = calibrate(held_out.to(new.device), calibration_labels, scoring, class_conditional, kind)
    return to_device_of(outputs, calibration.sets(new, epsilon, kind, plain=plain, smoothing=smoothing))
