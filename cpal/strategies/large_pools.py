"""How a strategy whose cost grows faster than the pool stays within time and memory."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require, require_positive
from cpal.numerics.tensors import argsort_descending
from cpal.progress import warn_once
from cpal.strategies.pool import Pool, Strategy

MAX_PAIRWISE_ITEMS = 10_000
"""The most items in an item-by-item matrix by default: 0.8 GB in double precision."""
MAX_BATCH_SIZE = 5000


class PairwiseStrategy(Strategy):
    """A strategy that compares its picks with each other, and so limits the size of a batch."""

    def check(self, size: int) -> None:
        require(
            size <= MAX_BATCH_SIZE,
            f"{type(self).__name__} picks at most {MAX_BATCH_SIZE} items at a time, got {size}. Use several batches.",
        )


@dataclass(frozen=True, kw_only=True)
class WorkingSetStrategy(PairwiseStrategy):
    """A strategy that chooses from a subset of a large pool, its working set, and then logs that it is approximate.

    A subclass implements `select_among`, and may override `priority`.

    Args:
        working_set: the most items that it looks at, or twice the batch's size if that is more.
    """

    working_set: int = 20_000

    def __post_init__(self) -> None:
        require_positive(self, "working_set")

    def working_set_size(self, pool: Pool, size: int) -> int | None:
        """The working set's size for a batch of `size`, or None if the whole pool fits."""
        count = max(self.working_set, 2 * size)
        if len(pool) <= count:
            return None
        warn_once(f"{type(self).__name__} is approximate here: it chooses among {count} of the pool's items.")
        return count

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        count = self.working_set_size(pool, size)
        if count is not None:
            by_priority = argsort_descending(self.priority(pool, size), rng=rng)
            pool = pool.subset(by_priority[:count])
        return self.select_among(pool, min(size, len(pool)), rng)

    def priority(self, pool: Pool, size: int) -> Tensor:
        """(m,) the working set takes the items with the largest. By default all tie, which gives a uniform sample."""
        return torch.zeros_like(pool.ids)

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        """Like `select`, on a pool that fits the working set and has at least `size` items."""
        raise NotImplementedError
