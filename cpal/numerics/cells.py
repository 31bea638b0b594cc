"""Cut many points into overlapping cells, so that work of cubic cost can be done one cell at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from cpal.numerics.neighbours import nearest_neighbours

POWER_STEPS = 5


def split(points: Tensor, rows: Tensor, size: int) -> Iterator[Tensor]:
    """Partition some rows of (n, d) points into cells of at most `size`, by halving along the leading axis.

    >>> points = torch.tensor([[0.0], [9.0], [1.0], [8.0]])
    >>> sorted(sorted(cell.tolist()) for cell in split(points, torch.arange(4), 2))
    [[0, 2], [1, 3]]
    """
    if len(rows) <= size:
        yield rows
        return
    for half in rows[_leading_coordinate(points[rows]).argsort(stable=True)].chunk(2):
        yield from split(points, half, size)


def surroundings(points: Tensor, cell: Tensor, count: int, neighbours: int) -> Tensor:
    """At most `count` rows outside a cell: its points' nearest neighbours, then their second nearest, and so on."""
    _, nearest = nearest_neighbours(points[cell], points, neighbours)
    by_rank = nearest.T.flatten()
    positions = torch.arange(len(by_rank), device=points.device)
    never = len(by_rank)
    first_position = positions.new_full((len(points),), never).scatter_reduce_(0, by_rank, positions, "amin")
    first_position[cell] = never
    chosen = first_position.argsort(stable=True)[:count]
    return chosen[first_position[chosen] < never]


def _leading_coordinate(points: Tensor) -> Tensor:
    """(n,) about the first principal component, by power iteration."""
    centred = points - points.mean(0)
    axis = centred[centred.norm(dim=1).argmax()]
    for _ in range(POWER_STEPS):
        axis = torch.nn.functional.normalize(centred @ axis @ centred, dim=0)
    return centred @ axis
