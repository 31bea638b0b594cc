"""Greedy facility location: pick points so that every point is similar to a pick, as MaxHerding and ProbCover do.

A point's coverage is its largest kernel value with any pick. It has nothing to do with a prediction set's coverage.
"""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from cpal.numerics.memory import block_size
from cpal.numerics.neighbours import nearest_neighbours
from cpal.numerics.tensors import row_blocks
from cpal.progress import progress

Kernel = Callable[[Tensor], Tensor]
"""From squared distances, which it may overwrite, to similarities that fall with distance."""

TILE_ROWS = 1024
"""The most rows in a tile of the kernel, when gains are updated after a pick."""
MAX_STORED_POINTS = 8192
"""Up to this many points the kernel matrix is kept, in 270 MB, and not computed again."""


def greedy_facility_location(
    points: Tensor, weights: Tensor, chosen: Tensor, kernel: Kernel, rng: torch.Generator, sampled: float = 1.0
) -> Iterator[tuple[int, float]]:
    """Pick, one by one, the point that adds most to `sum_j weights_j max_pick kernel(pick, j)`.

    A pick raises the coverage of few points, and only their terms of the gains are computed again.

    Args:
        points: (n, d), of unit length or centred.
        weights: (n,) how much each point counts.
        chosen: (k, d) other points that count as picked already.
        kernel: the similarity of two points.
        rng: breaks ties.
        sampled: the share of a larger pool that the points are. Each then stands for many items, except in its own
            gain, where it counts as one.

    Yields:
        Each pick's row, and what it adds to the sum.
    """
    order = torch.randperm(len(points), generator=rng).to(points.device)
    points = points[order]
    weights = weights[order].to(points)
    matrix = _TiledKernel(points, kernel)
    covered = torch.zeros_like(weights)
    if len(chosen):
        distances, _ = nearest_neighbours(points, chosen, 1)
        covered = kernel(distances[:, 0])
    gains = matrix.initial_gains(weights, covered)

    for _ in range(len(points)):
        overcounted = (1 - sampled) * weights * (1 - covered)
        pick = int((gains - overcounted).argmax())
        yield int(order[pick]), float(gains[pick])
        gains[pick] = -torch.inf
        similarities = matrix.row(pick)
        raised = ((similarities > covered) & (weights > 0)).nonzero()[:, 0]
        for rows in raised.split(TILE_ROWS):
            before = covered[rows, None]
            after = similarities[rows, None]
            row_weights = weights[rows]
            for columns, tile in matrix.tiles(rows):
                gains[columns] -= row_weights @ tile.clamp_(before, after).sub_(before)
        covered = torch.maximum(covered, similarities)


class _TiledKernel:
    """The (n, n) kernel matrix of some points, computed in tiles. `initial_gains` stores it, if it is small."""

    def __init__(self, points: Tensor, kernel: Kernel) -> None:
        self.kernel = kernel
        self.size = len(points)
        # With two more columns, the single product `left @ right.T` gives squared distances.
        norms = points.square().sum(1, keepdim=True)
        ones = points.new_ones(self.size, 1)
        self.left = torch.cat([points, norms, ones], 1)
        self.right = torch.cat([-2 * points, ones, norms], 1)
        self.stored = points.new_empty(self.size, self.size) if self.size <= MAX_STORED_POINTS else None
        self.tile_values = block_size(points.device, 4 * points.element_size(), cpu=2**19, gpu=2**26)

    def initial_gains(self, weights: Tensor, covered: Tensor) -> Tensor:
        """(n,) float64 what each point would add to the weighted sum of the (n,) coverages."""
        gains = torch.zeros_like(weights, dtype=torch.float64)
        blocks = row_blocks(self.size, 1, math.isqrt(self.tile_values // 2))
        for i, rows in enumerate(progress(blocks, "Measuring coverage")):
            for columns in blocks[i:]:  # the kernel is symmetric, so a tile serves its mirror image too
                tile = self.kernel(self.left[rows] @ self.right[columns].T)
                if self.stored is not None:
                    self.stored[rows, columns] = tile
                    self.stored[columns, rows] = tile.T
                if columns != rows:
                    gains[rows] += tile.clamp(min=covered[columns]) @ weights[columns]
                gains[columns] += weights[rows] @ tile.clamp_(min=covered[rows, None])
        return gains.sub_(weights.double() @ covered.double())

    def row(self, index: int) -> Tensor:
        if self.stored is not None:
            return self.stored[index]
        return self.kernel(self.right @ self.left[index])

    def tiles(self, rows: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Each block of columns, and the entries of these rows in it, which the caller may overwrite."""
        left = self.left[rows]
        for columns in row_blocks(self.size, len(rows), self.tile_values):
            if self.stored is not None:
                yield columns, self.stored[:, columns].index_select(0, rows)
            else:
                yield columns, self.kernel(left @ self.right[columns].T)
