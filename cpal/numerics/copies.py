"""Group the points that are exact or near copies of each other."""

import torch
from torch import Tensor

from cpal.numerics.graph import roots
from cpal.numerics.linkage import SHORTEST_LINK, Linkage

STEPS = 24
"""A group of near copies has at most so many points. Exact copies may be more."""
LONGEST_LINK = 0.7
"""The largest squared distance that links near copies. A tight class is isolated too, but wider."""
MIN_DIMENSIONS = 100
"""With fewer, different items come as close as that, so only exact copies count."""


def first_copies(points: Tensor) -> Tensor:
    """(n,) for each of (n, d) whitened points of unit length, the first among itself and its copies.

    >>> first_copies(torch.eye(3)[[2, 0, 2, 1, 0]])
    tensor([0, 1, 0, 3, 1])
    """
    everything = torch.arange(len(points), device=points.device)
    grown = Linkage.of(points, everything, STEPS)
    is_exact = grown.links.cummax(1).values <= SHORTEST_LINK
    is_copy = is_exact
    if points.shape[1] >= MIN_DIMENSIONS:
        is_copy = is_exact | grown.within(grown.group_sizes(LONGEST_LINK))
    firsts = roots(grown.rows, is_copy)

    # Exact copies that outnumber the steps may have fallen into several groups.
    crowded = firsts[is_exact.all(1)].unique()
    if 1 < len(crowded) < len(points):
        merged = everything.index_copy(0, crowded, crowded[first_copies(points[crowded])])
        firsts = merged[firsts]
    return firsts
