"""Squared distances, Gaussian kernels and their widths. Equation numbers are those of the CPAL-LR paper."""

import math

import torch
from torch import Tensor

from cpal.numerics.tensors import row_blocks

NEGLIGIBLE_EXPONENT = -40.0
"""Kernel entries below exp(-40) become 0: denormal numbers slow every later product."""
TARGET_ROW_SUM = 0.1
"""What `auto_eta` makes the kernel's median row sum to, without its diagonal entry."""
SAMPLED_ROWS = 256
"""The number of rows that `auto_eta` looks at."""
BISECTION_STEPS = 12
MAX_NEAR_DUPLICATES = 64
"""The most near-duplicates of one item that are recognised as such."""
NEAR_DUPLICATE_GAP = 9.0
"""An item's near-duplicates end where the next neighbour is three times as far: nine times in squared distance."""


def squared_distances(rows: Tensor, columns: Tensor | None = None) -> Tensor:
    """(m, n) float64 squared distances from (m, d) to (n, d) points, or among the first; exactly 0 between copies.

    >>> squared_distances(torch.tensor([[0.0, 0.0], [3.0, 4.0]]))[0].tolist()
    [0.0, 25.0]
    """
    centre = rows.double().mean(0)  # centring keeps the subtraction below from cancelling
    left = rows - centre
    right = left if columns is None else columns - centre
    distances = left @ right.T
    right_norms = right.square().sum(1)
    for block in row_blocks(*distances.shape):
        norms = left[block].square().sum(1, keepdim=True) + right_norms
        part = distances[block].mul_(-2).add_(norms)
        rounding_error = norms.mul_(1e-13)
        part.masked_fill_(part <= rounding_error, 0)
    return distances


def gaussian_kernel(distances: Tensor, eta: float | Tensor, out: Tensor | None = None) -> Tensor:
    """exp(-distances / eta), from squared distances (Eq. 5). `out` may be the distances themselves."""
    exponent = torch.div(distances, -eta, out=out).clamp_(min=NEGLIGIBLE_EXPONENT - 1)
    return torch.threshold_(exponent.exp_(), math.exp(NEGLIGIBLE_EXPONENT), 0.0)


def nearest_distances(distances: Tensor, k: int) -> Tensor:
    """(m, at most k) each row's smallest (m, n) distances in rising order, without the item's own 0."""
    count = min(k + 1, distances.shape[1])
    return distances.topk(count, dim=1, largest=False).values[:, 1:]


def isolation(distances: Tensor, k: int) -> Tensor:
    """(n,) each item's summed squared distance to its k nearest others, divided by the largest sum (Eq. 8 and 9)."""
    sums = nearest_distances(distances, k).sum(1)
    return sums / sums.max().clamp(min=torch.finfo(sums.dtype).tiny)


def near_duplicate_radius(sorted_distances: Tensor, gap: float = NEAR_DUPLICATE_GAP) -> Tensor:
    """(m, 1) the squared distance to each item's farthest near-duplicate, or 0 if it has none.

    Args:
        sorted_distances: (m, k) squared distances to the nearest other items, in rising order.
        gap: near-duplicates end at the last neighbour after which the squared distance jumps by this factor.
    """
    is_before_gap = sorted_distances[:, 1:] > gap * sorted_distances[:, :-1]
    radii = sorted_distances[:, :-1] * is_before_gap
    return torch.nn.functional.pad(radii, (1, 0)).amax(1, keepdim=True)  # the padding serves an empty row


def evenly_spaced_rows(total: int, max_rows: int, device: torch.device) -> Tensor:
    """The indices of at most `max_rows` evenly spaced rows out of `total`: a sample that needs no seed.

    >>> evenly_spaced_rows(9, 3, torch.device("cpu")).tolist()
    [0, 4, 8]
    """
    return torch.linspace(0, total - 1, min(total, max_rows), device=device).round().long()


def auto_eta(distances: Tensor) -> float:
    """The Gaussian kernel's width at which its median row sums to 0.1, without the diagonal entry.

    The (m, n) squared distances may hold only a sample of the rows. An item's copies and near-duplicates are left
    out of its row, or they alone would set the width.
    """
    n = distances.shape[1]
    rows = distances[evenly_spaced_rows(len(distances), SAMPLED_ROWS, distances.device)]
    radius = near_duplicate_radius(nearest_distances(rows, min(MAX_NEAR_DUPLICATES + 1, n // 2)))
    rows = rows.masked_fill(rows <= radius, torch.inf)
    rows = rows[rows.amin(1).isfinite()]
    if not len(rows):
        return 1.0  # all items coincide, so every width gives the same kernel
    # A row's sum lies between its largest term and n times that, which brackets the answer.
    nearest_distance = rows.amin(1).median().item()
    low = nearest_distance / math.log(n / TARGET_ROW_SUM)
    high = nearest_distance / math.log(1 / TARGET_ROW_SUM)
    for _ in range(BISECTION_STEPS):
        eta = math.sqrt(low * high)
        if gaussian_kernel(rows, eta).sum(1).median() > TARGET_ROW_SUM:
            high = eta
        else:
            low = eta
    return math.sqrt(low * high)
