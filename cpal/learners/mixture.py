"""Kernel ridge regression on one-hot labels, averaged over several kernels by their leave-one-out losses."""

import torch
from torch import Tensor
from torch.nn import functional

RIDGE = 0.03
SCALES = (2.0, 3.0, 4.5, 7.0, 10.0, 15.0, 22.0)
"""The factors that are tried to turn regression scores into logits: inverse softmax temperatures."""
USUAL_SCALE = 4.5
"""The centre of the prior on that factor."""
SCALE_PRIOR_STRENGTH = 4
"""The penalty for each squared unit of log distance from the usual factor."""
ONLY_LABEL_WEIGHT = 0.25
"""How much the loss of a class's only label counts: once it is left out, no model can predict it."""
LOSS_TEMPERATURE = 0.2
"""Times the root of the number of labels, the temperature of the softmax that turns losses into weights."""
MIN_WEIGHT = 0.02
"""A kernel with less is dropped."""
MAX_LEAVE_ONE_OUT_LABELS = 1000
"""The kernels are weighed on at most so many labels, and then fitted to all."""
OTHER_SCALING_PENALTY = 2.0
"""A table's columns can be scaled in several ways. All but the likeliest have a log prior that is this much lower."""


def ridge_factor(kernel: Tensor, ridge: float = RIDGE, dtype: torch.dtype = torch.float64) -> Tensor:
    """The Cholesky factor of the kernel plus the ridge."""
    system = kernel.to(dtype, copy=True)
    system.diagonal().add_(ridge)
    return torch.linalg.cholesky(system.T)


def left_out_scores(kernel: Tensor, targets: Tensor, ridge: float = RIDGE) -> Tensor:
    """(n, classes) leave-one-out scores in closed form, from an (n, n) kernel and (n, classes) one-hot targets.

    They have the targets' precision. Single precision needs a larger ridge than the usual one.
    """
    inverse = torch.cholesky_inverse(ridge_factor(kernel, ridge, targets.dtype))
    return targets - inverse @ targets / inverse.diagonal()[:, None]


def mixture_weights(left_out: Tensor, labels: Tensor, log_prior: Tensor) -> Tensor:
    """(kernels,) weights that sum to 1, from the kernels' (kernels, n, classes) leave-one-out scores.

    Losses are sums over n labels, so their noise grows as the root of n, and so does the temperature.
    """
    losses = torch.stack([_losses_by_scale(scores, labels).min() for scores in left_out])
    temperature = LOSS_TEMPERATURE * len(labels) ** 0.5
    weights = (log_prior - losses / temperature).softmax(0)
    return functional.normalize(weights.masked_fill(weights < MIN_WEIGHT, 0), p=1, dim=0)


def softmax_scale(left_out: Tensor, labels: Tensor) -> float:
    """The factor that turns scores into logits: its posterior mean, given (n, classes) leave-one-out scores."""
    is_only_label = labels.bincount()[labels] == 1
    scales = left_out.new_tensor(SCALES)
    losses = _losses_by_scale(left_out[~is_only_label], labels[~is_only_label])
    losses += ONLY_LABEL_WEIGHT * _losses_by_scale(left_out[is_only_label], labels[is_only_label])
    losses += SCALE_PRIOR_STRENGTH * (scales / USUAL_SCALE).log().square()
    return float((-losses).softmax(0) @ scales)


def _losses_by_scale(scores: Tensor, labels: Tensor) -> Tensor:
    """The summed cross-entropy of (n, classes) scores at each of the `SCALES`."""
    return torch.stack([functional.cross_entropy(scores * scale, labels, reduction="sum") for scale in SCALES])
