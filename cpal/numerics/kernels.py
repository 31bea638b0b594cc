"""Squared distances, Gaussian kernels and their widths."""

import math

import torch
from torch import Tensor

from cpal.numerics.tensors import row_blocks

NEGLIGIBLE_EXPONENT = -40.0
"""Kernel entries below exp(-40) become 0: denormal numbers slow every later product."""

ROW_SUM = 0.1
SAMPLED_ROWS = 256
LARGEST_BURST = 64
BURST_GAP = 9.0
"""A burst of near-duplicates ends where the next neighbour is three times as far."""


def squared_distances(rows: Tensor, columns: Tensor | None = None) -> Tensor:
    """(m, n) float64 squared distances; exactly 0 between copies.

    >>> squared_distances(torch.tensor([[0.0, 0.0], [3.0, 4.0]]))[0].tolist()
    [0.0, 25.0]
    """
    centre = rows.double().mean(0)  # centring keeps the subtraction below from cancelling
    left = rows - centre
    right = left if columns is None else columns - centre
    distances, right_norms = left @ right.T, right.square().sum(1)
    for block in row_blocks(*distances.shape):
        norms = left[block].square().sum(1, keepdim=True) + right_norms
        part = distances[block].mul_(-2).add_(norms)
        part.masked_fill_(part <= norms.mul_(1e-13), 0)
    return distances


def gaussian_kernel(distances: Tensor, eta: float | Tensor) -> Tensor:
    """exp(-distances / eta), from squared distances (Eq. 5)."""
    exponent = (distances / -eta).clamp_(min=NEGLIGIBLE_EXPONENT - 1)
    return torch.threshold_(exponent.exp_(), math.exp(NEGLIGIBLE_EXPONENT), 0.0)


def nearest(distances: Tensor, k: int) -> Tensor:
    """(n, at most k) sorted distances from each item to its nearest others."""
    return distances.topk(min(k + 1, distances.shape[1]), dim=1, largest=False).values[:, 1:]


def isolation(distances: Tensor, k: int) -> Tensor:
    """(n,) summed squared distance to the k nearest others, over its maximum (Eq. 8 and 9)."""
    sums = nearest(distances, k).sum(1)
    return sums / sums.max().clamp(min=torch.finfo(sums.dtype).tiny)


def burst_radius(close: Tensor, gap: float = BURST_GAP) -> Tensor:
    """(m, 1) the squared distance to an item's farthest near-duplicate, from its sorted `nearest`."""
    inside = close[:, :-1] * (close[:, 1:] > gap * close[:, :-1])
    return torch.nn.functional.pad(inside, (1, 0)).amax(1, keepdim=True)


def evenly(count: int, most: int, device: torch.device) -> Tensor:
    """At most so many of `count` rows, evenly spaced."""
    return torch.linspace(0, count - 1, min(count, most), device=device).round().long()


def auto_eta(distances: Tensor) -> float:
    """The width at which the median row of the kernel sums to 0.1 beside its diagonal.

    `distances` may hold only a sample of the rows. An item's copies and near-duplicates are left out
    of its row, or they alone would set the width.
    """
    n = distances.shape[1]
    rows = distances[evenly(len(distances), SAMPLED_ROWS, distances.device)]
    rows = rows.masked_fill(rows <= burst_radius(nearest(rows, min(LARGEST_BURST + 1, n // 2))), torch.inf)
    rows = rows[rows.amin(1).isfinite()]
    if not len(rows):
        return 1.0  # all items coincide, so every width gives the same kernel
    # A row's sum lies between its largest term and n times that, which brackets the answer.
    typical = rows.amin(1).median().item()
    low, high = typical / math.log(n / ROW_SUM), typical / math.log(1 / ROW_SUM)
    for _ in range(12):
        eta = math.sqrt(low * high)
        if gaussian_kernel(rows, eta).sum(1).median() > ROW_SUM:
            high = eta
        else:
            low = eta
    return math.sqrt(low * high)
