"""Strategies that take one item from each of `size` clusters."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require
from cpal.numerics.kmeans import best_of_each, kmeans
from cpal.numerics.tensors import rank
from cpal.strategies.pool import Pool
from cpal.strategies.simple import least_sure


@dataclass(frozen=True)
class Cbd:
    """Cluster-based diversity: the item nearest each k-means centre, from the largest cluster down."""

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        centres, clusters = kmeans(pool.embeddings, min(size, len(pool)), rng)
        gaps = (pool.embeddings - centres[clusters]).square().sum(1)
        return pool.ids[best_of_each(clusters, rank(clusters.bincount()[clusters], -gaps, rng=rng))]


@dataclass(frozen=True)
class McluEcbd:
    """Cluster the least sure items, and take the least sure of each cluster. Reconstructed."""

    shortlist: int = 4
    """Times the batch's size."""

    def __post_init__(self) -> None:
        require(self.shortlist >= 1, f"shortlist must be 1 or more, got {self.shortlist}.")

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        listed = least_sure(pool, self.shortlist * size, rng)
        clusters = kmeans(pool.embeddings[listed], min(size, len(pool)), rng)[1]
        return pool.ids[listed[best_of_each(clusters, torch.arange(len(listed), device=listed.device))]]
