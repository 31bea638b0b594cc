"""Greedy coverage of points by kernels, in tiles."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from cpal.numerics.memory import at_once
from cpal.numerics.neighbours import nearest_neighbours
from cpal.numerics.tensors import row_blocks
from cpal.progress import progress

Kernel = Callable[[Tensor], Tensor]
"""From squared distances, which it may overwrite, to similarities that fall with distance."""

SIDE = 1024
KEPT_UP_TO = 8192
"""For so few points the kernel is kept, in 270 MB, and not computed again."""


def greedy_coverage(
    points: Tensor, weights: Tensor, chosen: Tensor, kernel: Kernel, rng: torch.Generator, sampled: float = 1.0
) -> Iterator[tuple[int, float]]:
    """Each next row that adds most to `sum_j weights_j max_chosen kernel(chosen, j)`, and what it adds.

    A pick raises the coverage of few points, and only their terms of the gains are computed again.

    Args:
        points: (n, d), of unit length or centred.
        weights: (n,) how much each point counts.
        chosen: (k, d) other points, which already cover some.
        sampled: the points' share of a population. Each stands for many when others cover it, but not for itself.
    """
    order = torch.randperm(len(points), generator=rng).to(points.device)  # so that ties go by the seed
    points, weights = points[order], weights[order].to(points)
    # With two more columns, a single product gives squared distances.
    norms, ones = points.square().sum(1, keepdim=True), points.new_ones(len(points), 1)
    left, right = torch.cat([points, norms, ones], 1), torch.cat([-2 * points, ones, norms], 1)
    covered = torch.zeros_like(weights)
    if len(chosen):
        covered = kernel(nearest_neighbours(points, chosen, 1)[0][:, 0])

    gains = torch.zeros_like(weights, dtype=torch.float64)
    kept = points.new_empty(len(points), len(points)) if len(points) <= KEPT_UP_TO else None
    tile_values = at_once(points.device, 4 * points.element_size(), cpu=2**19, gpu=2**26)
    tiles = row_blocks(len(points), 1, math.isqrt(tile_values // 2))
    for i, rows in enumerate(progress(tiles, "Measuring coverage")):
        for columns in tiles[i:]:  # the kernel is symmetric, so a tile serves its mirror image too
            tile = kernel(left[rows] @ right[columns].T)
            if kept is not None:
                kept[rows, columns], kept[columns, rows] = tile, tile.T
            if columns != rows:
                gains[rows] += tile.clamp(min=covered[columns]) @ weights[columns]
            gains[columns] += weights[rows] @ tile.clamp_(min=covered[rows, None])
    gains -= weights.double() @ covered.double()

    for _ in range(len(points)):
        pick = int((gains - (1 - sampled) * weights * (1 - covered)).argmax())
        yield int(order[pick]), float(gains[pick])
        gains[pick] = -torch.inf
        reached = kernel(right @ left[pick]) if kept is None else kept[pick]
        raised = ((reached > covered) & (weights > 0)).nonzero()[:, 0]
        for rows in raised.split(SIDE):
            before, after, near, counts = covered[rows, None], reached[rows, None], left[rows], weights[rows]
            for columns in row_blocks(len(points), len(rows), tile_values):
                tile = kernel(near @ right[columns].T) if kept is None else kept[:, columns].index_select(0, rows)
                gains[columns] -= counts @ tile.clamp_(before, after).sub_(before)
        covered = torch.maximum(covered, reached)
