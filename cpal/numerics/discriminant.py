"""Linear discriminant analysis."""

import torch
from torch import Tensor

from cpal.numerics.tensors import row_blocks


def discriminant(points: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """(d, classes) weights and (classes,) biases that give log odds, with the covariance shrunk half-way to a sphere.

    A class without points gets the mean of all, and the prior of one.
    """
    counts, centre = labels.bincount(minlength=classes).clamp(min=1), points.mean(0)
    means = points.new_zeros(classes, points.shape[1])
    for rows in row_blocks(*points.shape):
        means += torch.nn.functional.one_hot(labels[rows], classes).to(points).T @ (points[rows] - centre)
    means = means / counts[:, None] + centre
    covariance = points.new_zeros(points.shape[1], points.shape[1], dtype=torch.float64)
    for rows in row_blocks(*points.shape):
        offsets = points[rows] - means[labels[rows]]
        covariance += offsets.T @ offsets / len(points)
    covariance.diagonal().add_(covariance.diagonal().mean() + 1e-5)
    weights = torch.linalg.solve(covariance, means.T.double()).to(points)
    return weights, (counts / len(points)).log() - (means * weights.T).sum(1) / 2
