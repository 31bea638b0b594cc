"""Eq. 6 for a large pool. Q is nearly diagonal, so an item's weight depends on little but its neighbours."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.numerics.kernels import SAMPLED_ROWS, auto_eta, evenly, gaussian_kernel
from cpal.numerics.neighbours import nearest_neighbours, self_first
from cpal.numerics.qp_newton import projected_gradient
from cpal.numerics.qp_problem import Problems
from cpal.numerics.tensors import row_blocks
from cpal.progress import progress

MEMBERS = 32
"""An item and its nearest others."""
SAME = 1e-10


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    """Some listed items, each with its nearest others in the whole pool."""

    members: Tensor
    """(listed, members) rows of the pool, the listed item first."""
    distances: Tensor
    """(listed, members, members) squared."""
    isolation: Tensor
    """(listed,) Eq. 8 and 9; the maximum is over the listed items and a sample of the pool."""
    auto_eta: float
    is_copy: Tensor
    """(pool,) whether a listed item repeats one that is listed before it."""

    @staticmethod
    def of(points: Tensor, listed: Tensor, k: int) -> "Neighbourhoods":
        sample = evenly(len(points), 8 * SAMPLED_ROWS, points.device)
        close, rows = nearest_neighbours(points[torch.cat([listed, sample])], points, max(MEMBERS, k + 1))
        sums, members = close[:, 1 : k + 1].sum(1), self_first(rows[: len(listed), :MEMBERS], listed)
        distances = points.new_empty(*members.shape, members.shape[1])
        for block in row_blocks(len(listed), members.shape[1] * points.shape[1]):
            offsets = (
                points[members[block]] - points[listed[block], None]
            )  # centred, so that copies are exactly 0 apart
            products = offsets @ offsets.mT
            norms = products.diagonal(dim1=1, dim2=2)
            distances[block] = (norms[:, None] + norms[..., None] - 2 * products).clamp_(min=0)
        place = torch.full((len(points),), len(listed), device=points.device)
        place[listed] = torch.arange(len(listed), device=points.device)
        repeats = ((distances[:, 0] <= SAME) & (place[members] < place[listed, None])).any(1)
        is_copy = torch.zeros_like(place, dtype=torch.bool).index_copy_(0, listed, repeats)
        # Terms beyond the thousandth neighbour hardly count in a row that sums to 0.1.
        far = nearest_neighbours(points[evenly(len(points), SAMPLED_ROWS, points.device)], points, 1000)[0].double()
        isolation = sums[: len(listed)] / sums.max().clamp(min=1e-30)
        return Neighbourhoods(members, distances, isolation, auto_eta(far.masked_fill_(far < 1e-6, 0)), is_copy)

    def weights(self, uncertainty: Tensor, eta: float, lam: float) -> Tensor:
        """(pool,) each listed item's weight in the problem on its own members, who share its isolation."""
        weights = torch.zeros_like(uncertainty)
        for block in progress(row_blocks(len(self.members), self.distances[0].numel()), "Weighing"):
            distances, members = self.distances[block], self.members[block]
            distinct = ~(distances <= SAME).tril_(-1).any(2)  # copies enter once
            kernels = (
                torch.threshold_(gaussian_kernel(distances, eta), 1e-9, 0) * distinct[:, None] * distinct[..., None]
            )
            linear = uncertainty[members][:, None].to(kernels) @ kernels
            penalty = (lam * self.isolation[block, None, None].square()).expand_as(linear)
            weights[members[:, 0]] = projected_gradient(Problems(kernels @ kernels, linear, penalty), 40)[:, 0, 0]
        return weights.masked_fill_(self.is_copy, 0)
