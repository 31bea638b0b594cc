"""Order a model's predictions so that the first ones are wrong as rarely as can be, without any label."""

import torch
from torch import Tensor

from cpal.numerics.discriminant import discriminant
from cpal.numerics.sums import group_sums
from cpal.numerics.tensors import rank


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
    keys = [-doubt * (group_sums(groups, doubt, len(counts)) / counts)[groups]]
    if len(counts) > 1:
        weights, biases = discriminant(points, groups, len(counts))
        scores = points @ weights + biases
        keys.append(scores.gather(1, groups[:, None])[:, 0] - scores.scatter(1, groups[:, None], -torch.inf).amax(1))
    return rank(torch.stack([key.argsort(stable=True).argsort() for key in keys]).sum(0), rng=rng)
