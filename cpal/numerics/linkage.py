"""Find the tight and isolated group around a point, by single linkage."""

from typing import NamedTuple

import torch
from torch import Tensor

from cpal.numerics.deterministic_sums import running_sums
from cpal.numerics.neighbours import nearest_neighbours
from cpal.numerics.tensors import row_blocks

GAP_TO_MEAN = 2.0
"""A group ends where the next link is so many times its mean link, in squared distance."""
GAP_TO_LONGEST = 1.3
"""That link must also be so many times the group's longest."""
SHORTEST_LINK = 1e-4
"""Shorter ones count as this long, so that rounding errors between copies make no gaps."""


class Linkage(NamedTuple):
    """How a cluster grows from each of m starting points."""

    rows: Tensor
    """(m, steps) the point that joins at each step."""
    links: Tensor
    """(m, steps) its squared distance to the nearest one that had joined before."""

    @staticmethod
    def of(points: Tensor, starts: Tensor, steps: int, among: Tensor | None = None) -> Linkage:
        """Grow from (m,) rows of (n, d) points of unit length, through their `2 * steps` nearest `among` some rows."""
        _, nearest = nearest_neighbours(points[starts], points if among is None else points[among], 2 * steps)
        nearby = torch.cat([starts[:, None], nearest if among is None else among[nearest]], dim=1)
        steps = max(1, min(steps, nearest.shape[1] - 1))
        grown = Linkage(starts.new_empty(len(starts), steps), points.new_empty(len(starts), steps))
        for block in row_blocks(len(starts), nearby.shape[1] * points.shape[1], 2**22):
            rows = nearby[block]
            located = points[rows]
            distances = (2 - 2 * located @ located.mT).clamp_(min=SHORTEST_LINK)
            distances.masked_fill_((rows == rows[:, :1])[:, None], torch.inf)  # a start is among its own nearest
            order, grown.links[block] = growth(distances, steps)
            grown.rows[block] = rows.gather(1, order)
        return grown

    def group_sizes(self, longest_link: float = torch.inf, gap: float = GAP_TO_LONGEST) -> Tensor:
        """(m,) the number of steps before the last gap: the other members of each start's group. 0 without a gap."""
        steps = torch.arange(1, self.links.shape[1] + 1, device=self.links.device)
        longest = self.links.cummax(1).values
        mean = running_sums(self.links) / steps
        following = torch.nn.functional.pad(self.links[:, 1:], (0, 1))
        is_gap = (following > GAP_TO_MEAN * mean) & (following > gap * longest)
        return (steps * (is_gap & (longest <= longest_link))).amax(1)

    def within(self, sizes: Tensor) -> Tensor:
        """(m, steps) bool: the first (m,) steps of each."""
        return torch.arange(self.rows.shape[1], device=sizes.device) < sizes[:, None]

    def gaps(self, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """(m,) the longest link within groups of these sizes, and (m,) the link that leads out of each."""
        return (self.links * self.within(sizes)).amax(1), self.links.gather(1, sizes[:, None])[:, 0]


def growth(distances: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Prim's algorithm on a batch of (m, k, k) distance matrices, each from its first point.

    Returns:
        (m, steps) the point that joins at each step, and its distance to the nearest one that had joined before.

    Example:
        >>> points = torch.tensor([0.0, 7.0, 1.0, 3.0])
        >>> growth((points[:, None] - points).abs()[None], 3)
        (tensor([[2, 3, 1]]), tensor([[1., 2., 4.]]))
    """
    batch = torch.arange(len(distances), device=distances.device)
    reach = distances[:, 0].clone()
    has_joined = torch.zeros_like(reach, dtype=torch.bool)
    has_joined[:, 0] = True
    order = []
    links = []
    for _ in range(steps):
        link, point = reach.masked_fill(has_joined, torch.inf).min(1)
        has_joined.scatter_(1, point[:, None], True)
        reach = torch.minimum(reach, distances[batch, point])
        order.append(point)
        links.append(link)
    return torch.stack(order, 1), torch.stack(links, 1)
