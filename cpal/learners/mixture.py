"""Kernel ridge regression on one-hot labels, averaged over kernels by how well each predicts a left-out label."""

import torch
from torch import Tensor
from torch.nn import functional

RIDGE = 0.03
SCALES = (2.0, 3.0, 4.5, 7.0, 10.0, 15.0, 22.0)
"""What scores are multiplied by before a softmax."""
USUAL_SCALE = 4.5
NEGLIGIBLE = 0.02
MOST_LEFT_OUT = 1000
"""The kernels are weighed on at most so many labels, and then fitted to all."""
OTHER_SCALING_PENALTY = 2.0
"""Taken from the log prior of each scaling of a table but the likeliest."""


def ridge_factor(kernel: Tensor) -> Tensor:
    """The Cholesky factor of the kernel plus the ridge."""
    system = kernel.to(torch.float64, copy=True)
    system.diagonal().add_(RIDGE)
    return torch.linalg.cholesky(system.T)


def left_out_scores(kernel: Tensor, targets: Tensor) -> Tensor:
    """(n, classes) each item's scores from a fit to all the others, in closed form."""
    inverse = torch.cholesky_inverse(ridge_factor(kernel))
    return targets - inverse @ targets / inverse.diagonal()[:, None]


def mixture_weights(left_out: Tensor, labels: Tensor, log_prior: Tensor) -> Tensor:
    """(kernels,) from their (kernels, n, classes) left-out scores; negligible weights become 0.

    Losses are sums over n labels, so their noise grows as the root of n, and so does the temperature.
    """
    losses = torch.stack([_losses(scores, labels).min() for scores in left_out])
    weights = (log_prior - losses / (0.2 * len(labels) ** 0.5)).softmax(0)
    return functional.normalize(weights * (weights >= NEGLIGIBLE), p=1, dim=0)


def softmax_scale(left_out: Tensor, labels: Tensor) -> float:
    """The scale that best predicts left-out labels. A class's only label cannot be, so it counts for less."""
    alone, scales = labels.bincount()[labels] == 1, left_out.new_tensor(SCALES)
    losses = _losses(left_out[~alone], labels[~alone]) + _losses(left_out[alone], labels[alone]) / 4
    losses += 4 * (scales / USUAL_SCALE).log().square()
    return float((-losses).softmax(0) @ scales)


def _losses(scores: Tensor, labels: Tensor) -> Tensor:
    return torch.stack([functional.cross_entropy(scores * scale, labels, reduction="sum") for scale in SCALES])
