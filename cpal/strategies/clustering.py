"""Strategies that cluster the pool by k-means, and spread their picks over the clusters."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice

import torch
from torch import Tensor

from cpal.errors import require, require_positive
from cpal.numerics.kmeans import first_of_each_cluster, kmeans
from cpal.numerics.neighbours import nearest_neighbours
from cpal.numerics.tensors import argsort_descending
from cpal.strategies.large_pools import WorkingSetStrategy
from cpal.strategies.pool import Pool, Strategy
from cpal.strategies.simple import smallest_margins

KMEANS_TOLERANCE = 0.01
"""Stop once only this share of the items changes cluster. On a large pool the rest would take most of the steps."""
SMALL_CLUSTER = 5
"""TypiClust skips clusters of at most this many items, as long as the others can fill the batch."""


def nearest_to_centres(points: Tensor, count: int, rng: torch.Generator, tolerance: float = 0.0) -> Tensor:
    """Of (m, d) points, the row nearest to each of `count` k-means centres, from the largest cluster down."""
    centres, clusters = kmeans(points, min(count, len(points)), rng, tolerance=tolerance)
    distances = centres[clusters].sub_(points).norm(dim=1)
    cluster_sizes = clusters.bincount()[clusters]
    return first_of_each_cluster(clusters, argsort_descending(cluster_sizes, -distances, rng=rng))


@dataclass(frozen=True, kw_only=True)
class KMeansStrategy(WorkingSetStrategy):
    """k-means takes time linear in the pool, so its working set can be larger than that of other strategies."""

    working_set: int = 100_000


@dataclass(frozen=True)
class Cbd(KMeansStrategy):
    """Cluster-based diversity: make as many k-means clusters as picks, and take the item nearest each centre.

    A baseline of the CPAL-LR paper (Matiz and Barner, 2020).

    Args:
        working_set: a larger pool is cut to a uniform sample of this many items.

    Example:
        >>> import cpal
        >>> points = [[0.0], [1.0], [2.0], [20.0], [21.0], [22.0]]
        >>> sorted(cpal.select("cbd", 2, embeddings=points).tolist())
        [1, 4]
    """

    needs_model = False

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        return pool.ids[nearest_to_centres(pool.embeddings, size, rng)]


@dataclass(frozen=True)
class McluEcbd(Strategy):
    """MCLU with enhanced cluster-based diversity: the most uncertain item of each cluster in a shortlist.

    A baseline of the CPAL-LR paper (Matiz and Barner, 2020), reconstructed from its description there.

    Args:
        shortlist: how many of the items with the smallest margins are clustered, as a multiple of the batch's size.

    Example:
        >>> import cpal
        >>> points = [[0.0], [1.0], [20.0], [21.0]]
        >>> outputs = [[0.5, 0.5], [0.6, 0.4], [0.9, 0.1], [0.7, 0.3]]
        >>> cpal.select("mclu_ecbd", 2, embeddings=points, outputs=outputs).tolist()
        [0, 3]
    """

    shortlist: int = 4

    def __post_init__(self) -> None:
        require(self.shortlist >= 1, f"shortlist must be 1 or more, got {self.shortlist}.")

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        shortlist = smallest_margins(pool, self.shortlist * size, rng)
        _, clusters = kmeans(pool.embeddings[shortlist], min(size, len(pool)), rng)
        by_margin = torch.arange(len(shortlist), device=shortlist.device)  # the shortlist is already in that order
        return pool.ids[shortlist[first_of_each_cluster(clusters, by_margin)]]


@dataclass(frozen=True)
class TypiClust(KMeansStrategy):
    """Take the most typical item, that is the one in the densest region, of the large clusters with the fewest labels.

    From Hacohen, Dekel and Weinshall (2022). There are as many clusters as labelled items and picks together.

    Args:
        neighbours: an item is typical if its summed squared distance to this many nearest in its cluster is small.
        most_clusters: the largest number of clusters. Beyond it, a cluster may give several picks.
        working_set: a larger pool is cut to a uniform sample of this many items.

    Example:
        >>> import cpal
        >>> points = [[0.0], [1.0], [20.0], [23.0], [24.0], [26.0]]
        >>> cpal.select("typiclust", 1, embeddings=points, labelled_embeddings=[[2.0]]).tolist()
        [4]
    """

    neighbours: int = 20
    most_clusters: int = 500
    needs_model = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "neighbours", "most_clusters")

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        count = min(len(pool.labelled_features) + size, self.most_clusters)
        _, all_clusters = kmeans(pool.all_embeddings, count, rng, tolerance=KMEANS_TOLERANCE)
        clusters, labelled_clusters = all_clusters.tensor_split([len(pool)])
        sizes = all_clusters.bincount(minlength=count)
        unlabelled_counts = clusters.bincount(minlength=count)
        labelled_counts = labelled_clusters.bincount(minlength=count)

        is_usable = unlabelled_counts > 0
        is_large = sizes > SMALL_CLUSTER
        if unlabelled_counts[is_large].sum() >= size:
            is_usable &= is_large
        order = argsort_descending(-labelled_counts, sizes, rng=rng)
        usable = order[is_usable[order]].tolist()

        shuffled = torch.randperm(len(pool), generator=rng).to(clusters.device)  # so that ties go by the seed
        rows_by_cluster = shuffled[clusters[shuffled].argsort(stable=True)].split(unlabelled_counts.tolist())
        queues = [self._by_typicality(pool.embeddings, rows_by_cluster[cluster]) for cluster in usable]
        # The clusters take turns, and one that has run out gives None.
        turns = (next(queue, None) for queue in cycle(queues))
        picks = (row for row in turns if row is not None)
        return pool.ids[list(islice(picks, size))]

    def _by_typicality(self, points: Tensor, rows: Tensor) -> Iterator[int]:
        """Yield a cluster's rows one by one, each time the most typical among those that remain."""
        while len(rows):
            remaining = points[rows]
            neighbours = max(1, min(self.neighbours, len(rows) // 2))
            distances, _ = nearest_neighbours(remaining, remaining, 1 + neighbours)  # the first is the item itself
            pick = rows[distances.sum(1).argmin()]
            yield int(pick)
            rows = rows[rows != pick]
