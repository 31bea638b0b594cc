"""Linear discriminant analysis."""

import torch
from torch import Tensor

from cpal.numerics.tensors import row_blocks


def discriminant(points: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Fit LDA to (n, d) points and their (n,) labels, with the mean variance added to the covariance's diagonal.

    A class without points gets the mean of all points, and the prior of a class with one.

    Returns:
        (d, classes) weights and (classes,) biases, for which `points @ weights + biases` are logits.
    """
    n, d = points.shape
    counts = labels.bincount(minlength=classes).clamp(min=1)
    centre = points.mean(0)
    sums = points.new_zeros(classes, d)
    for rows in row_blocks(n, d):
        one_hot = torch.nn.functional.one_hot(labels[rows], classes).to(points)
        sums += one_hot.T @ (points[rows] - centre)
    means = sums / counts[:, None] + centre

    covariance = points.new_zeros(d, d, dtype=torch.float64)
    for rows in row_blocks(n, d):
        offsets = points[rows] - means[labels[rows]]
        covariance += offsets.T @ offsets / n
    covariance.diagonal().add_(covariance.diagonal().mean() + 1e-5)

    weights = torch.linalg.solve(covariance, means.T.double()).to(points)
    log_priors = (counts / n).log()
    return weights, log_priors - (means * weights.T).sum(1) / 2
