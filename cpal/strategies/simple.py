"""Strategies that judge each item alone."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.conformal.scores import margin
from cpal.numerics.tensors import rank
from cpal.strategies.base import Strategy
from cpal.strategies.pool import Pool


@dataclass(frozen=True)
class Random(Strategy):
    """A uniform sample: the baseline that every strategy must beat."""

    needs_model = needs_embeddings = False

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        return pool.ids[torch.randperm(len(pool), generator=rng)[:size].to(pool.ids.device)]


@dataclass(frozen=True)
class Mclu(Strategy):
    """Multiclass-level uncertainty: the items whose two largest outputs are closest."""

    needs_embeddings = False

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        return pool.ids[least_sure(pool, size, rng)]


@dataclass(frozen=True)
class LeastConfidence(Strategy):
    """The items whose likeliest class is least likely."""

    needs_embeddings = False

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        return pool.ids[rank(-pool.probabilities.amax(1), rng=rng)[:size]]


@dataclass(frozen=True)
class Margin(Strategy):
    """The items whose two largest probabilities are closest."""

    needs_embeddings = False

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        return pool.ids[rank(-margin(pool.probabilities), rng=rng)[:size]]


@dataclass(frozen=True)
class Entropy(Strategy):
    """The items whose probabilities are most spread out."""

    needs_embeddings = False

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        return pool.ids[rank(pool.entropy, rng=rng)[:size]]


def least_sure(pool: Pool, size: int, rng: torch.Generator) -> Tensor:
    """Positions in the pool, from the smallest margin up."""
    return rank(-pool.margin, rng=rng)[:size]


def scaled_confidence(pool: Pool, positions: Tensor) -> Tensor:
    """The margins at some positions, over their maximum."""
    margins = pool.margin[positions]
    return margins / margins.max().clamp(min=1e-300)
