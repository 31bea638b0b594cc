"""CPAL-LR's Eq. 6 for a large pool, as one small problem for each candidate.

The kernel Q is nearly diagonal, so an item's weight depends on little but its nearest neighbours.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.numerics.kernels import SAMPLED_ROWS, auto_eta, evenly_spaced_rows, gaussian_kernel
from cpal.numerics.neighbours import nearest_neighbours, self_first
from cpal.numerics.qp_newton import projected_gradient
from cpal.numerics.qp_problem import Problems
from cpal.numerics.tensors import row_blocks
from cpal.progress import progress

NEIGHBOURHOOD_SIZE = 32
"""A candidate and its 31 nearest neighbours."""
COPY_DISTANCE = 1e-10
"""Items whose squared distance is at most this are copies."""
ISOLATION_SAMPLE = 8 * SAMPLED_ROWS
"""The number of items, beside the candidates, among which the most isolated one is looked for."""
ETA_NEIGHBOURS = 1000
"""Neighbours beyond these hardly count in the row sums that decide the automatic eta."""
SOLVER_STEPS = 40


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    """For each of c candidates, the s items of the whole pool that are nearest to it, itself included."""

    neighbours: Tensor
    """(c, s) positions in the pool; the first is the candidate's own."""
    distances: Tensor
    """(c, s, s) squared distances within each neighbourhood."""
    isolation: Tensor
    """(c,) Eq. 8 and 9; the maximum is over the candidates and a sample of the pool."""
    auto_eta: float
    """The kernel's automatic width for the whole pool."""
    is_copy: Tensor
    """(m,) whether an item is a candidate that repeats an earlier candidate."""

    @staticmethod
    def of(points: Tensor, candidates: Tensor, k: int) -> Neighbourhoods:
        """From the pool's (m, d) points, the (c,) positions of the candidates, and CPAL-LR's `k`."""
        count = len(candidates)
        sample = evenly_spaced_rows(len(points), ISOLATION_SAMPLE, points.device)
        queries = torch.cat([candidates, sample])
        to_nearest, rows = nearest_neighbours(points[queries], points, max(NEIGHBOURHOOD_SIZE, k + 1))
        sums = to_nearest[:, 1 : k + 1].sum(1)
        isolation = sums[:count] / sums.max().clamp(min=1e-30)
        neighbours = self_first(rows[:count, :NEIGHBOURHOOD_SIZE], candidates)
        distances = _distances_within(points, candidates, neighbours)
        is_copy = _repeated_candidates(len(points), candidates, neighbours, distances)
        return Neighbourhoods(neighbours, distances, isolation, _sampled_auto_eta(points), is_copy)

    def weights(self, uncertainty: Tensor, eta: float, lam: float) -> Tensor:
        """(m,) each candidate's weight in Eq. 6 on its own neighbourhood, and 0 for all other items.

        All items of a neighbourhood are taken to be as isolated as its candidate.
        """
        weights = torch.zeros_like(uncertainty)
        for block in progress(row_blocks(len(self.neighbours), self.distances[0].numel()), "Weighing"):
            distances = self.distances[block]
            neighbours = self.neighbours[block]
            is_distinct = ~(distances <= COPY_DISTANCE).tril_(-1).any(2)
            kernels = torch.threshold_(gaussian_kernel(distances, eta), 1e-9, 0)  # tiny entries would slow products
            kernels = kernels * is_distinct[:, None] * is_distinct[..., None]  # copies enter once
            linear = uncertainty[neighbours][:, None].to(kernels) @ kernels
            penalty = (lam * self.isolation[block, None, None].square()).expand_as(linear)
            local_weights = projected_gradient(Problems(kernels @ kernels, linear, penalty), SOLVER_STEPS)
            weights[neighbours[:, 0]] = local_weights[:, 0, 0]
        return weights.masked_fill_(self.is_copy, 0)


def _distances_within(points: Tensor, candidates: Tensor, neighbours: Tensor) -> Tensor:
    """(c, s, s) squared distances among each candidate's (c, s) neighbours."""
    count, size = neighbours.shape
    distances = points.new_empty(count, size, size)
    for block in row_blocks(count, size * points.shape[1]):
        # Centred on the candidate, so that its copies are exactly 0 away.
        offsets = points[neighbours[block]] - points[candidates[block], None]
        products = offsets @ offsets.mT
        squared_norms = products.diagonal(dim1=1, dim2=2)
        distances[block] = (squared_norms[:, None] + squared_norms[..., None] - 2 * products).clamp_(min=0)
    return distances


def _repeated_candidates(pool_size: int, candidates: Tensor, neighbours: Tensor, distances: Tensor) -> Tensor:
    """(m,) whether an item is a candidate with a copy that comes before it among the candidates."""
    place = torch.full((pool_size,), len(candidates), device=distances.device)  # other items come last
    place[candidates] = torch.arange(len(candidates), device=distances.device)
    is_same = distances[:, 0] <= COPY_DISTANCE
    is_earlier = place[neighbours] < place[candidates, None]
    is_repeat = (is_same & is_earlier).any(1)
    return torch.zeros_like(place, dtype=torch.bool).index_copy_(0, candidates, is_repeat)


def _sampled_auto_eta(points: Tensor) -> float:
    sample = points[evenly_spaced_rows(len(points), SAMPLED_ROWS, points.device)]
    distances, _ = nearest_neighbours(sample, points, ETA_NEIGHBOURS)
    distances = distances.double()
    is_rounding_error = distances < 1e-6
    return auto_eta(distances.masked_fill_(is_rounding_error, 0))
