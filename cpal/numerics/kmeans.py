"""k-means with k-means++ seeding."""

from collections.abc import Callable

import torch
from torch import Tensor

from cpal.numerics.deterministic_sums import group_sums, running_sums
from cpal.numerics.neighbours import nearest_neighbours
from cpal.progress import progress


def kmeans_plus_plus_draws(
    distances_to: Callable[[int], Tensor], start: Tensor, k: int, rng: torch.Generator
) -> Tensor:
    """k-means++ sampling: (k,) distinct rows, each drawn in proportion to its squared distance from those before it.

    Args:
        distances_to: gives the (n,) squared distances to one row.
        start: (n,) the weights of the first draw.
        k: the number of rows.
        rng: the source of the draws.
    """
    weights = start
    rows: list[int] = []
    for draw in progress(torch.rand(k, generator=rng).tolist(), "Seeding"):
        cumulative = running_sums(weights)
        if not cumulative[-1] > 0:  # only copies are left, so all rows not yet drawn count alike
            drawn = torch.tensor(rows, device=weights.device)
            cumulative = running_sums(torch.ones_like(weights).index_fill_(0, drawn, 0))
        threshold = min(draw, 1 - 1e-6) * cumulative[-1]  # below the total, even after rounding
        row = int(torch.searchsorted(cumulative, threshold, right=True))
        distances = distances_to(row).clamp_(min=0)
        weights = torch.minimum(weights, distances) if rows else distances
        weights[row] = 0
        rows.append(row)
    return torch.tensor(rows, device=start.device)


def kmeans_plus_plus(points: Tensor, k: int, rng: torch.Generator) -> Tensor:
    """(k,) rows of (n, d) points to start k-means from."""
    norms = points.square().sum(1)

    def distances_to(row: int) -> Tensor:
        return torch.addmv(norms + norms[row], points, points[row], alpha=-2)

    return kmeans_plus_plus_draws(distances_to, torch.ones_like(norms), k, rng)


def kmeans(
    points: Tensor, k: int, rng: torch.Generator, max_steps: int = 100, tolerance: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Cluster (n, d) points by `lloyd` from k-means++ seeds. With k <= n, no cluster is empty."""
    centres = points[kmeans_plus_plus(points, k, rng)]
    return lloyd(points, centres, max_steps, tolerance=tolerance)


def lloyd(
    points: Tensor, centres: Tensor, max_steps: int, weights: Tensor | None = None, tolerance: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Lloyd's algorithm: move each centre to the mean of its nearest points, again and again.

    Args:
        points: (n, d)
        centres: (k, d) where to start.
        max_steps: at least 1.
        weights: (n,) how much each point counts in a mean.
        tolerance: stop once at most this share of the points changes cluster.

    Returns:
        The (k, d) centres, and (n,) each point's cluster.
    """
    k = len(centres)
    previous = None
    weighted = points if weights is None else points * weights[:, None]
    for _ in progress(range(max_steps), "k-means"):
        distances, rows = nearest_neighbours(points, centres, 1)
        clusters = _fill_empty(rows[:, 0], distances[:, 0], k)
        if previous is not None and (clusters != previous).sum() <= tolerance * len(points):
            break
        previous = clusters
        sizes = clusters.bincount(minlength=k) if weights is None else group_sums(clusters, weights, k)
        centres = group_sums(clusters, weighted, k) / sizes[:, None].to(points)
    return centres, clusters


def first_of_each_cluster(clusters: Tensor, order: Tensor) -> Tensor:
    """The rows in `order` that are the first of their cluster, still in that order.

    >>> first_of_each_cluster(torch.tensor([0, 0, 1, 1]), torch.tensor([3, 2, 0, 1]))
    tensor([3, 0])
    """
    grouped, positions = clusters[order].sort(stable=True)
    is_first = grouped.diff(prepend=grouped[:1] - 1) != 0
    return order[positions[is_first].sort().values]


def _fill_empty(clusters: Tensor, distances: Tensor, k: int) -> Tensor:
    """Give each empty cluster one of the points farthest from their centres. Every other keeps its nearest point."""
    empty = (clusters.bincount(minlength=k) == 0).nonzero()[:, 0]
    if len(empty):
        must_stay = first_of_each_cluster(clusters, distances.argsort(stable=True))
        distances = distances.index_fill(0, must_stay, -torch.inf)
        farthest = distances.argsort(descending=True, stable=True)[: len(empty)]
        clusters[farthest] = empty
    return clusters
