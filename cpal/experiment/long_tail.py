"""The class sizes of a long-tailed data set, as in CIFAR-10-LT."""

import torch
from torch import Tensor

ROUNDING_SLACK = 1e-9
"""A power that should be a whole number can come out just below it."""


def long_tail_counts(counts: Tensor, imbalance: float) -> Tensor:
    """The most items that each class can keep if the sizes are to fall exponentially.

    The smallest class's size is settled first, so that rounding it does not change the ratio.

    Args:
        counts: (classes,) the items that there are. Classes are ranked by these, and ties by index.
        imbalance: the largest class's size over the smallest's.

    Returns:
        (classes,) sizes. All are 0 if not even one item of the smallest class gives that ratio.

    Example:
        >>> long_tail_counts(torch.tensor([90, 100, 90]), 25).tolist()
        [20, 100, 4]
    """
    rank = counts.argsort(descending=True, stable=True).argsort()
    multiples = imbalance ** (1 - rank.double() / (len(counts) - 1))
    smallest = ((counts / multiples).min() + ROUNDING_SLACK).floor()
    return (smallest * multiples + ROUNDING_SLACK).floor().long()


def proportional_counts(counts: Tensor, total: int) -> Tensor:
    """Share out `total` items in the proportions of the (classes,) counts, by largest remainders.

    >>> proportional_counts(torch.tensor([50, 25, 25]), 10).tolist()
    [5, 3, 2]
    """
    shares = torch.div(counts * total, counts.sum(), rounding_mode="floor")
    remainders = counts * total % counts.sum()
    rounded_up = remainders.argsort(descending=True, stable=True)[: total - int(shares.sum())]
    shares[rounded_up] += 1
    return shares
