"""Random sampling and uncertainty sampling: strategies that judge each item alone."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.numerics.tensors import argsort_descending
from cpal.strategies.pool import Pool, Strategy


@dataclass(frozen=True)
class Random(Strategy):
    """A uniform sample: the baseline that every strategy must beat.

    Example:
        >>> import cpal
        >>> len(cpal.select("random", 2, embeddings=torch.eye(5), seed=1))
        2
    """

    needs_model = False
    needs_embeddings = False

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        shuffled = torch.randperm(len(pool), generator=rng)
        return pool.ids[shuffled[:size].to(pool.ids.device)]


@dataclass(frozen=True)
class Mclu(Strategy):
    """Multiclass-level uncertainty: the items whose two largest outputs are closest.

    A baseline of the CPAL-LR paper (Matiz and Barner, 2020). It compares a learner's decision values as they are,
    whereas `Margin` first turns them into probabilities.

    Example:
        >>> import cpal
        >>> cpal.select("mclu", 1, outputs=[[0.4, 0.3, 0.3], [0.5, 0.5, 0.0]]).tolist()
        [1]
    """

    needs_embeddings = False

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        return pool.ids[smallest_margins(pool, size, rng)]


@dataclass(frozen=True)
class LeastConfidence(Strategy):
    """The items whose largest probability is smallest.

    Example:
        >>> import cpal
        >>> cpal.select("least_confidence", 1, outputs=[[0.4, 0.3, 0.3], [0.5, 0.5, 0.0]]).tolist()
        [0]
    """

    needs_embeddings = False

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        confidence = pool.probabilities.amax(1)
        return pool.ids[argsort_descending(-confidence, rng=rng)[:size]]


@dataclass(frozen=True)
class Margin(Strategy):
    """The items whose two largest probabilities are closest.

    Example:
        >>> import cpal
        >>> cpal.select("margin", 1, outputs=[[0.4, 0.3, 0.3], [0.5, 0.5, 0.0]]).tolist()
        [1]
    """

    needs_embeddings = False

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        return pool.ids[argsort_descending(-pool.probability_margin, rng=rng)[:size]]


@dataclass(frozen=True)
class Entropy(Strategy):
    """The items whose probabilities have the largest entropy.

    Example:
        >>> import cpal
        >>> cpal.select("entropy", 1, outputs=[[0.4, 0.3, 0.3], [0.5, 0.5, 0.0]]).tolist()
        [0]
    """

    needs_embeddings = False

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        return pool.ids[argsort_descending(pool.entropy, rng=rng)[:size]]


def smallest_margins(pool: Pool, count: int, rng: torch.Generator) -> Tensor:
    """The positions in the pool of the `count` most uncertain items, from the smallest margin up."""
    return argsort_descending(-pool.margin, rng=rng)[:count]
