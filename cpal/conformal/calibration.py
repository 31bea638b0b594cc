"""Calibration, and the prediction sets that it gives."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.conformal.pvalues import p_values
from cpal.conformal.scores import nonconformity
from cpal.errors import require
from cpal.numerics.tensors import Array, as_finite, as_tensor


@dataclass(frozen=True)
class Calibration:
    """The true-label scores of held-out items under one model."""

    scores: Tensor
    classes: int
    gamma: float

    def p_values(self, outputs: Array, *, smoothing: torch.Generator | None = None) -> Tensor:
        """(m, classes) p-values for outputs of the kind, and of the model, that calibration saw."""
        values = as_finite(outputs, "outputs", 2)
        columns = values.shape[1]
        require(columns == self.classes, f"outputs has {columns} columns but calibration had {self.classes}.")
        return p_values(self.scores, nonconformity(values, self.gamma), smoothing=smoothing)

    def sets(
        self, outputs: Array, epsilon: float = 0.1, *, plain: bool = False, smoothing: torch.Generator | None = None
    ) -> Tensor:
        """(m, classes) bool; see `prediction_sets`."""
        require(0 < epsilon < 1, f"epsilon is an error rate and must lie between 0 and 1, got {epsilon}.")
        values = as_finite(outputs, "outputs", 2)
        sets = self.p_values(values, smoothing=smoothing) > epsilon
        return sets if plain else sets.scatter_(1, values.argmax(1, keepdim=True), True)


def calibrate(outputs: Array, labels: Array, gamma: float = 0.5) -> Calibration:
    """Score held-out items, from their (n, classes) outputs and (n,) class indices."""
    values = as_finite(outputs, "calibration_outputs", 2)
    truth = as_tensor(labels).to(values.device)
    n, classes = values.shape
    require(truth.shape == (n,), f"calibration_labels must have the shape ({n},), got {tuple(truth.shape)}.")
    indices = truth.long()
    known = (truth == indices) & (indices >= 0) & (indices < classes)
    require(known.all(), f"calibration_labels must be class indices from 0 to {classes - 1}.")
    return Calibration(nonconformity(values, gamma).gather(1, indices[:, None])[:, 0], classes, gamma)


def prediction_sets(
    calibration_outputs: Array,
    calibration_labels: Array,
    outputs: Array,
    epsilon: float = 0.1,
    *,
    gamma: float = 0.5,
    plain: bool = False,
    smoothing: torch.Generator | None = None,
) -> Tensor:
    """Sets of classes that miss the true one at most a share `epsilon` of the time.

    That holds on average over calibration samples, if the sample was drawn like the new items and
    played no part in making the model. Outputs are used as given, with no softmax: pass a network's
    probabilities or an SVM's decision values. Logits are valid too, as long as both sides get them.

    Args:
        calibration_outputs: (n, classes) outputs for held-out items.
        calibration_labels: (n,) their class indices.
        outputs: (m, classes) outputs for new items.
        epsilon: the error rate.
        gamma: the weight in Eq. 10.
        plain: keep only classes whose p-value exceeds `epsilon`, so a set may be empty.
            By default every set also holds the top class.
        smoothing: a generator for smoothed p-values.

    Returns:
        (m, classes) bool.

    Example:
        >>> prediction_sets([[0.9, 0.1]] * 19, [0] * 19, [[0.4, 0.6]]).tolist()
        [[False, True]]
    """
    calibration = calibrate(calibration_outputs, calibration_labels, gamma)
    return calibration.sets(outputs, epsilon, plain=plain, smoothing=smoothing)
