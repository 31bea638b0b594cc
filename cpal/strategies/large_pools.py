"""How a strategy whose cost grows faster than the pool stays within time and memory."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require, require_positive
from cpal.numerics.tensors import rank
from cpal.progress import say_once
from cpal.strategies.base import Strategy
from cpal.strategies.pool import Pool

PAIRWISE_ITEMS = 10_000
"""The most items in any item-by-item matrix: 0.8 GB in double precision."""
LARGEST_BATCH = 5000


class PairwiseStrategy(Strategy):
    """A strategy that compares its picks with each other."""

    def check(self, size: int) -> None:
        require(
            size <= LARGEST_BATCH,
            f"{type(self).__name__} picks at most {LARGEST_BATCH} items at a time, got {size}. Use several batches.",
        )


@dataclass(frozen=True, kw_only=True)
class WorkingSetStrategy(PairwiseStrategy):
    """Exact on a pool of up to `working_set` items. Of a larger one it sees that many, and says so."""

    working_set: int = 20_000

    def __post_init__(self) -> None:
        require_positive(self, "working_set")

    def working_set_size(self, pool: Pool, size: int) -> int | None:
        """The working set's size, or None if the whole pool fits."""
        count = max(self.working_set, 2 * size)
        if len(pool) <= count:
            return None
        say_once(f"{type(self).__name__} is approximate here: it chooses among {count} of the pool's items.")
        return count

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        if count := self.working_set_size(pool, size):
            pool = pool.subset(rank(self.priority(pool, size), rng=rng)[:count])
        return self.select_among(pool, min(size, len(pool)), rng)

    def priority(self, pool: Pool, size: int) -> Tensor:
        """(m,) the working set takes the largest. By default all tie, which gives a uniform sample."""
        return torch.zeros_like(pool.ids)

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        """`size` of the pool's ids; the pool has at least that many."""
        raise NotImplementedError
