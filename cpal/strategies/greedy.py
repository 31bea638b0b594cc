"""Strategies that grow a batch one item at a time from a shortlist of the least sure."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require
from cpal.numerics.kernels import gaussian_kernel, squared_distances
from cpal.progress import progress, say_once
from cpal.strategies.large_pools import PAIRWISE_ITEMS, PairwiseStrategy
from cpal.strategies.pool import Pool
from cpal.strategies.simple import least_sure, scaled_confidence


@dataclass(frozen=True)
class _Shortlisting(PairwiseStrategy):
    shortlist: int = 10
    """Times the batch's size."""

    def __post_init__(self) -> None:
        require(self.shortlist >= 1, f"shortlist must be 1 or more, got {self.shortlist}.")

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        if min(self.shortlist * size, len(pool)) > PAIRWISE_ITEMS:
            say_once(f"{type(self).__name__} is approximate here: its shortlist is cut to {PAIRWISE_ITEMS} items.")
        listed = least_sure(pool, min(self.shortlist * size, PAIRWISE_ITEMS), rng)
        picks = self.grow(scaled_confidence(pool, listed), self.similarity(pool, listed), min(size, len(listed)))
        return pool.ids[listed[picks]]

    def similarity(self, pool: Pool, listed: Tensor) -> Tensor:
        return gaussian_kernel(squared_distances(pool.embeddings[listed]), pool.width)

    def grow(self, confidence: Tensor, similarity: Tensor, size: int) -> list[int]:
        """Positions in the shortlist. It starts with the least sure item, so ties go to the less sure."""
        raise NotImplementedError


@dataclass(frozen=True)
class McluKbd(_Shortlisting):
    """Kernel-based diversity (Eq. 4): low confidence, and low similarity to the batch so far."""

    rho: float = 0.6
    """The weight of confidence; 1 is plain MCLU."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.rho <= 1, f"rho must lie between 0 and 1, got {self.rho}.")

    def grow(self, confidence: Tensor, similarity: Tensor, size: int) -> list[int]:
        cost, closest, picks = self.rho * confidence, torch.zeros_like(confidence), []
        for _ in range(size):
            picks.append(int(cost.add(closest, alpha=1 - self.rho).argmin()))
            cost[picks[-1]] = torch.inf
            closest = torch.maximum(closest, similarity[picks[-1]])
        return picks


@dataclass(frozen=True)
class McluAbd(McluKbd):
    """Angle-based diversity: Eq. 4 with the absolute cosine as the similarity."""

    def similarity(self, pool: Pool, listed: Tensor) -> Tensor:
        directions = torch.nn.functional.normalize(pool.embeddings[listed].double())
        return (directions @ directions.T).abs_()


@dataclass(frozen=True)
class Sparse(_Shortlisting):
    """Approximate the shortlist's uncertainty by one Gaussian bump for each pick. Reconstructed."""

    def grow(self, confidence: Tensor, similarity: Tensor, size: int) -> list[int]:
        left, energy = 1 - confidence, similarity.norm(dim=1).square()
        taken, picks = torch.zeros_like(left), []
        for _ in progress(range(size), "Choosing"):
            overlap = similarity @ left
            height = (overlap / energy).clamp_(0, 1)
            picks.append(pick := int((height * (2 * overlap - height * energy) - taken).argmax()))
            taken[pick] = torch.inf
            left = (left - height[pick] * similarity[pick]).clamp_(min=0)
        return picks
