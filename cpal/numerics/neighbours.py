"""Exact nearest neighbours, in tiles of bounded memory."""

import torch
from torch import Tensor

from cpal.numerics.memory import at_once
from cpal.numerics.tensors import row_blocks
from cpal.progress import progress

COLUMNS_AT_ONCE = 2**15
GROUP = 16


def nearest_neighbours(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """(m, at most k) sorted squared distances to the nearest points, and those points' rows.

    The arithmetic has the inputs' precision, so they should be of unit length or centred.

    >>> nearest_neighbours(torch.tensor([[2.0]]), torch.tensor([[0.0], [9.0], [3.0]]), 2)
    (tensor([[1., 4.]]), tensor([[2, 0]]))
    """
    k, offsets = min(k, len(points)), points.norm(dim=1).square_() / -2
    distances, rows = queries.new_empty(len(queries), k), queries.new_empty(len(queries), k, dtype=torch.long)
    tile = at_once(points.device, 2 * points.element_size(), cpu=2**23, gpu=2**28)
    width = min(len(points), COLUMNS_AT_ONCE)
    scratch = queries.new_empty(min(max(tile, width), len(queries) * width))
    for block in progress(row_blocks(len(queries), width, tile), "Neighbours"):
        values, indices, part = [], [], queries[block]
        for columns in row_blocks(len(points), 1, COLUMNS_AT_ONCE):
            out = scratch[: len(part) * len(offsets[columns])].view(len(part), -1)
            best, where = _largest(torch.addmm(offsets[columns], part, points[columns].T, out=out), k)
            values.append(best)
            indices.append(where + columns.start)
        best, where = torch.cat(values, 1).topk(k, dim=1)
        distances[block] = (part.norm(dim=1, keepdim=True).square_() - 2 * best).clamp_(min=0)
        rows[block] = torch.cat(indices, 1).gather(1, where)
    return distances, rows


def self_first(rows: Tensor, own: Tensor) -> Tensor:
    """Neighbour lists that start with their own item, which a copy of it may have displaced.

    >>> self_first(torch.tensor([[4, 7, 2]]), torch.tensor([7]))
    tensor([[7, 4, 2]])
    """
    return torch.cat([own[:, None], torch.where(rows[:, 1:] == own[:, None], rows[:, :1], rows[:, 1:])], dim=1)


def _largest(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk` of each row. The k largest lie in the k groups with the largest maxima, and maxima are far cheaper."""
    m, n = values.shape
    groups = n // GROUP
    if groups < 8 * k or values.is_cuda:
        return values.max(1, keepdim=True) if k == 1 else values.topk(min(k, n), dim=1, sorted=False)
    leaders = values[:, : groups * GROUP].view(m, GROUP, groups).amax(1).topk(k, dim=1, sorted=False).indices
    members = (leaders[:, None] + groups * torch.arange(GROUP)[:, None]).flatten(1)
    members = torch.cat([members, torch.arange(groups * GROUP, n).expand(m, -1)], dim=1)
    best, where = values.gather(1, members).topk(k, dim=1, sorted=False)
    return best, members.gather(1, where)
