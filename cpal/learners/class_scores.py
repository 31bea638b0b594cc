"""Three kinds of class scores for labelled points. None uses the point's own label."""

import torch
from torch import Tensor

from cpal.learners.mixture import left_out_scores
from cpal.numerics.graph import median_width, rbf_kernel

RIDGE = 0.3
"""Ten times the graph learner's, since some of these labels are wrong."""
WIDTHS = (2.0, 0.5)
"""Of the regressions' Gaussian kernels, as multiples of the median squared distance."""
MIN_WIDTH = 0.05
"""For when most points coincide. A narrower kernel would magnify their rounding errors."""
SHARPNESS = 20.0
"""How quickly a neighbour's vote falls with its cosine."""


def class_scores(points: Tensor, targets: Tensor) -> list[Tensor]:
    """Some (n, classes) scores, from (n, d) points of unit length and their (n, classes) one-hot labels.

    Regression tells close classes apart best, but gives all others about 0. The likenesses show how far off those are.
    """
    width = max(MIN_WIDTH, median_width(points))
    scores = [left_out_scores(rbf_kernel(points, points, each * width), targets, RIDGE) for each in WIDTHS]
    cosines = points @ points.T
    return [*scores, centre_likeness(cosines, targets), neighbour_likeness(cosines, targets)]


def centre_likeness(cosines: Tensor, targets: Tensor) -> Tensor:
    """(n, classes) `x . mean - |mean|^2 / 2` for the mean of each class's other points, from (n, n) cosines.

    The squared length is estimated from distinct pairs, or small classes would seem far from everything.
    """
    sums = cosines @ targets - cosines.diagonal()[:, None] * targets
    counts = targets.sum(0) - targets
    pair_sums = (sums * targets).sum(0) - 2 * sums * targets
    pair_counts = (counts * targets).sum(0) - 2 * counts * targets
    return sums / counts.clamp(min=1) - pair_sums / pair_counts.clamp(min=1) / 2


def neighbour_likeness(cosines: Tensor, targets: Tensor) -> Tensor:
    """(n, classes) a soft maximum of the cosines to each class's other points, minus 1: a log kernel density."""
    votes = (cosines - 1).mul_(SHARPNESS).exp_().fill_diagonal_(0)
    counts = targets.sum(0) - targets
    densities = votes @ targets / counts.clamp(min=1)
    # A class without other points counts as lying at a right angle.
    return torch.where(densities > 0, densities.log() / SHARPNESS, -1)
