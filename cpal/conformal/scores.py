"""Nonconformity scores: how strange each label would be for an item."""

import torch
from torch import Tensor

from cpal.errors import require


def nonconformity(outputs: Tensor, gamma: float = 0.5) -> Tensor:
    """Eq. 10 for every label: `-gamma * its output + (1 - gamma) * the best other output`.

    Args:
        outputs: (m, classes) softmax probabilities or decision values.
        gamma: 0.5 gives the margin score and 1 the hinge score.

    Example:
        >>> nonconformity(torch.tensor([[0.75, 0.25, 0.0]])).tolist()
        [[-0.25, 0.25, 0.375]]
    """
    require(0 <= gamma <= 1, f"gamma must lie between 0 and 1, got {gamma}.")
    require(outputs.shape[1] >= 2, f"outputs needs a column for each of at least two classes, got {outputs.shape[1]}.")
    outputs = outputs.double()
    first, second = outputs.topk(2, dim=1).values.split(1, dim=1)
    return (1 - gamma) * torch.where(outputs == first, second, first) - gamma * outputs


def margin(values: Tensor) -> Tensor:
    """(m,) the largest value of each row minus its second largest."""
    first, second = values.topk(2, dim=1).values.unbind(1)
    return first - second
