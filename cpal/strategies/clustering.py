"""Strategies that take one item from each of `size` clusters."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice

import torch
from torch import Tensor

from cpal.errors import require, require_positive
from cpal.numerics.kmeans import best_of_each, kmeans
from cpal.numerics.neighbours import nearest_neighbours
from cpal.numerics.tensors import rank
from cpal.strategies.base import Strategy
from cpal.strategies.large_pools import WorkingSetStrategy
from cpal.strategies.pool import Pool
from cpal.strategies.simple import least_sure

SETTLED = 0.01
"""On a large pool k-means spends most of its steps on the last hundredth of the items."""


def cluster_middles(points: Tensor, count: int, rng: torch.Generator, settled: float = 0.0) -> Tensor:
    """The row nearest each k-means centre, from the largest cluster down."""
    centres, clusters = kmeans(points, min(count, len(points)), rng, settled=settled)
    gaps = centres[clusters].sub_(points).norm(dim=1)
    return best_of_each(clusters, rank(clusters.bincount()[clusters], -gaps, rng=rng))


@dataclass(frozen=True, kw_only=True)
class Clustering(WorkingSetStrategy):
    """k-means is linear in the pool, so it can take a larger working set than the pairwise strategies."""

    working_set: int = 100_000


@dataclass(frozen=True)
class Cbd(Clustering):
    """Cluster-based diversity: the item nearest each k-means centre."""

    needs_model = False

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        return pool.ids[cluster_middles(pool.embeddings, size, rng)]


@dataclass(frozen=True)
class McluEcbd(Strategy):
    """Cluster the least sure items, and take the least sure of each cluster. Reconstructed."""

    shortlist: int = 4
    """Times the batch's size."""

    def __post_init__(self) -> None:
        require(self.shortlist >= 1, f"shortlist must be 1 or more, got {self.shortlist}.")

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        listed = least_sure(pool, self.shortlist * size, rng)
        clusters = kmeans(pool.embeddings[listed], min(size, len(pool)), rng)[1]
        return pool.ids[listed[best_of_each(clusters, torch.arange(len(listed), device=listed.device))]]


@dataclass(frozen=True)
class TypiClust(Clustering):
    """The most typical item of the large clusters with the fewest labels (Hacohen, Dekel and Weinshall, 2022)."""

    neighbours: int = 20
    most_clusters: int = 500
    needs_model = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "neighbours", "most_clusters")

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        count = min(len(pool.labelled_features) + size, self.most_clusters)
        clusters = kmeans(pool.all_embeddings, count, rng, settled=SETTLED)[1]
        sizes, free, labels = (
            part.bincount(minlength=count) for part in (clusters, *clusters.tensor_split([len(pool)]))
        )
        large = sizes > 5
        usable = (free > 0) & (large if free[large].sum() >= size else True)
        order = rank(-labels, sizes, rng=rng)
        shuffled = torch.randperm(len(pool), generator=rng).to(clusters.device)  # so that ties go by the seed
        members = shuffled[clusters[shuffled].argsort(stable=True)].split(free.tolist())
        queues = [self._by_typicality(pool.embeddings, members[i]) for i in order[usable[order]].tolist()]
        turns = (next(queue, None) for queue in cycle(queues))
        return pool.ids[list(islice((row for row in turns if row is not None), size))]

    def _by_typicality(self, points: Tensor, rows: Tensor) -> Iterator[int]:
        """Again and again, the row that is nearest to its neighbours among those left."""
        while len(rows):
            left = points[rows]
            close = nearest_neighbours(left, left, 1 + max(1, min(self.neighbours, len(rows) // 2)))[0]
            pick = rows[close.sum(1).argmin()]
            yield int(pick)
            rows = rows[rows != pick]
