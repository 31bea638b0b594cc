"""Exact nearest neighbours, in tiles of bounded memory."""

import torch
from torch import Tensor

from cpal.numerics.memory import block_size
from cpal.numerics.tensors import row_blocks
from cpal.progress import progress

TILE_COLUMNS = 2**15
"""The most points that a tile compares its queries with."""
TOPK_GROUP_SIZE = 16


def nearest_neighbours(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Find the k nearest of (n, d) points for each of (m, d) queries.

    The arithmetic has the inputs' precision, so they should be of unit length or centred.

    Returns:
        (m, min(k, n)) squared distances in rising order, and the rows of those points.

    Example:
        >>> nearest_neighbours(torch.tensor([[2.0]]), torch.tensor([[0.0], [9.0], [3.0]]), 2)
        (tensor([[1., 4.]]), tensor([[2, 0]]))
    """
    k = min(k, len(points))
    # The nearest points have the largest scores `query . point - |point|^2 / 2`.
    offsets = points.norm(dim=1).square_() / -2
    distances = queries.new_empty(len(queries), k)
    rows = queries.new_empty(len(queries), k, dtype=torch.long)
    tile_values = block_size(points.device, 2 * points.element_size(), cpu=2**23, gpu=2**28)
    tile_width = min(len(points), TILE_COLUMNS)
    largest_tile = max(tile_values, tile_width)
    buffer = queries.new_empty(min(largest_tile, len(queries) * tile_width))
    for block in progress(row_blocks(len(queries), tile_width, tile_values), "Neighbours"):
        part = queries[block]
        candidate_scores = []
        candidate_rows = []
        for columns in row_blocks(len(points), 1, TILE_COLUMNS):
            scores = buffer[: len(part) * len(offsets[columns])].view(len(part), -1)
            torch.addmm(offsets[columns], part, points[columns].T, out=scores)
            best, positions = _unsorted_topk(scores, k)
            candidate_scores.append(best)
            candidate_rows.append(positions + columns.start)
        best, positions = torch.cat(candidate_scores, 1).topk(k, dim=1)
        distances[block] = (part.norm(dim=1, keepdim=True).square_() - 2 * best).clamp_(min=0)
        rows[block] = torch.cat(candidate_rows, 1).gather(1, positions)
    return distances, rows


def self_first(rows: Tensor, own: Tensor) -> Tensor:
    """The (m, k) neighbour lists with each one's (m,) own item in front, where a copy of it may have come first.

    >>> self_first(torch.tensor([[4, 7, 2]]), torch.tensor([7]))
    tensor([[7, 4, 2]])
    """
    others = torch.where(rows[:, 1:] == own[:, None], rows[:, :1], rows[:, 1:])
    return torch.cat([own[:, None], others], dim=1)


def _unsorted_topk(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """A quicker `topk` of each row. The k largest lie in the k groups with the largest maxima, and maxima are cheap."""
    m, n = values.shape
    groups = n // TOPK_GROUP_SIZE
    if groups < 8 * k or values.is_cuda:  # grouping would not pay
        if k == 1:
            return values.max(1, keepdim=True)
        return values.topk(min(k, n), dim=1, sorted=False)
    grouped = groups * TOPK_GROUP_SIZE
    # Group g holds the columns g, g + groups, g + 2 * groups, ...
    maxima = values[:, :grouped].view(m, TOPK_GROUP_SIZE, groups).amax(1)
    best_groups = maxima.topk(k, dim=1, sorted=False).indices
    members = (best_groups[:, None] + groups * torch.arange(TOPK_GROUP_SIZE)[:, None]).flatten(1)
    ungrouped = torch.arange(grouped, n).expand(m, -1)
    candidates = torch.cat([members, ungrouped], dim=1)
    best, positions = values.gather(1, candidates).topk(k, dim=1, sorted=False)
    return best, candidates.gather(1, positions)
