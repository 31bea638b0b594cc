"""Order a model's predictions so that the first ones are wrong as rarely as can be, without any label."""

import torch
from torch import Tensor

from cpal.numerics.tensors import rank, row_blocks


def surest_first(probabilities: Tensor, points: Tensor, rng: torch.Generator) -> Tensor:
    """(m,) rows, by the sum of two ranks.

    A model that follows local neighbours is sure of some of its mistakes. So one rank is its doubt times
    the mean doubt of the predicted class, and the other the margin of a linear discriminant that is fitted
    to all its predictions, and sees each class as a whole.
    """
    top = probabilities.argmax(1)
    doubt = probabilities.scatter(1, top[:, None], 0).sum(1)  # 1 minus the top probability would round to 0
    groups = top.unique(return_inverse=True)[1]
    counts = groups.bincount()
    keys = [-doubt * (groups.bincount(doubt) / counts)[groups]]
    if len(counts) > 1:
        keys.append(_discriminant_margins(points, groups, counts))
    return rank(torch.stack([key.argsort(stable=True).argsort() for key in keys]).sum(0), rng=rng)


def _discriminant_margins(points: Tensor, groups: Tensor, counts: Tensor) -> Tensor:
    means = points.new_zeros(len(counts), points.shape[1]).index_add_(0, groups, points) / counts[:, None]
    scatter = points.new_zeros(points.shape[1], points.shape[1], dtype=torch.float64)
    for rows in row_blocks(*points.shape):
        offsets = points[rows] - means[groups[rows]]
        scatter += offsets.T @ offsets
    scatter.diagonal().add_(scatter.diagonal().mean() + 1e-9)
    weights = torch.linalg.solve(scatter, means.T.double()).to(points)
    scores = points @ weights - (means * weights.T).sum(1) / 2
    return scores.gather(1, groups[:, None])[:, 0] - scores.scatter(1, groups[:, None], -torch.inf).amax(1)
