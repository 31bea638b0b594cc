"""k-means with k-means++ seeding."""

from collections.abc import Callable

import torch
from torch import Tensor

from cpal.numerics.neighbours import nearest_neighbours
from cpal.numerics.sums import group_sums, running_sums
from cpal.progress import progress


def spread_draws(distances_to: Callable[[int], Tensor], start: Tensor, k: int, rng: torch.Generator) -> Tensor:
    """(k,) distinct rows, each drawn in proportion to its squared distance from those before it.

    The first is drawn in proportion to `start`.
    """
    gaps = start
    rows: list[int] = []
    for draw in progress(torch.rand(k, generator=rng).tolist(), "Seeding"):
        cumulative = running_sums(gaps)
        if not cumulative[-1] > 0:  # only copies are left
            cumulative = running_sums(torch.ones_like(gaps).index_fill_(0, torch.tensor(rows, device=gaps.device), 0))
        row = int(torch.searchsorted(cumulative, min(draw, 1 - 1e-6) * cumulative[-1], right=True))
        distances = distances_to(row).clamp_(min=0)
        gaps = torch.minimum(gaps, distances) if rows else distances
        gaps[row] = 0
        rows.append(row)
    return torch.tensor(rows, device=start.device)


def kmeans_plus_plus(points: Tensor, k: int, rng: torch.Generator) -> Tensor:
    """(k,) rows to start k-means from."""
    norms = points.square().sum(1)
    return spread_draws(
        lambda row: torch.addmv(norms + norms[row], points, points[row], alpha=-2), torch.ones_like(norms), k, rng
    )


def kmeans(
    points: Tensor, k: int, rng: torch.Generator, max_steps: int = 100, settled: float = 0.0
) -> tuple[Tensor, Tensor]:
    """(k, d) centres and each point's (n,) cluster. With k <= n, no cluster is empty."""
    return lloyd(points, points[kmeans_plus_plus(points, k, rng)], max_steps, settled=settled)


def lloyd(
    points: Tensor, centres: Tensor, max_steps: int, weights: Tensor | None = None, settled: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Move centres to the means of their nearest points, until at most a share `settled` changes cluster."""
    k, clusters = len(centres), None
    weighted = points if weights is None else points * weights[:, None]
    for _ in progress(range(max_steps), "k-means"):
        gaps, rows = nearest_neighbours(points, centres, 1)
        nearest = _fill_empty(rows[:, 0], gaps[:, 0], k)
        if clusters is not None and (nearest != clusters).sum() <= settled * len(points):
            break
        clusters = nearest
        sizes = clusters.bincount(minlength=k) if weights is None else group_sums(clusters, weights, k)
        centres = group_sums(clusters, weighted, k) / sizes[:, None].to(points)
    return centres, nearest


def best_of_each(clusters: Tensor, order: Tensor) -> Tensor:
    """The entries of `order` that are the first of their cluster.

    >>> best_of_each(torch.tensor([0, 0, 1, 1]), torch.tensor([3, 2, 0, 1]))
    tensor([3, 0])
    """
    grouped, places = clusters[order].sort(stable=True)
    return order[places[grouped.diff(prepend=grouped[:1] - 1) != 0].sort().values]


def _fill_empty(clusters: Tensor, gaps: Tensor, k: int) -> Tensor:
    """Give each empty cluster one of the farthest points, while every other keeps its nearest."""
    empty = (clusters.bincount(minlength=k) == 0).nonzero()[:, 0]
    if len(empty):
        gaps = gaps.index_fill(0, best_of_each(clusters, gaps.argsort(stable=True)), -torch.inf)
        clusters[gaps.argsort(descending=True, stable=True)[: len(empty)]] = empty
    return clusters
