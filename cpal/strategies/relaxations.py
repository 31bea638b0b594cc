"""Strategies that relax the choice of a batch to a problem over weights. Both are reconstructed."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require
from cpal.numerics.devices import time_to_ask
from cpal.numerics.kernels import evenly
from cpal.numerics.sums import running_sums
from cpal.numerics.tensors import rank, row_blocks
from cpal.progress import progress
from cpal.strategies.large_pools import WorkingSetStrategy
from cpal.strategies.pool import Pool


@dataclass(frozen=True, kw_only=True)
class _Dense(WorkingSetStrategy):
    working_set: int = 8000


@dataclass(frozen=True)
class Gbmal(_Dense):
    """A stand-in for generalised batch mode: maximise `entropy'w - lam w'Kw / 2` with `sum(w) = size`."""

    lam: float = 1.0
    steps: int = 500

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.lam > 0 and self.steps > 0, f"lam and steps must be above 0, got {self.lam} and {self.steps}.")

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        weights = self.weights(pool, min(size, len(pool))).round(decimals=9)
        return pool.ids[rank(weights, pool.entropy, rng=rng)[:size]]

    def priority(self, pool: Pool, size: int) -> Tensor:
        return pool.entropy

    def weights(self, pool: Pool, size: int) -> Tensor:
        """Projected gradient ascent from even weights."""
        step = 1 / (self.lam * float(pool.kernel.sum(1).max()))
        w = torch.full_like(pool.entropy, size / len(pool))
        settled = torch.zeros((), dtype=torch.bool, device=w.device)
        for taken in progress(range(1, self.steps + 1), "Choosing"):
            ahead = project_on_budget(w + step * (pool.entropy - self.lam * (pool.kernel @ w)), size)
            ahead = torch.where(settled, w, ahead)
            settled = (ahead - w).abs().max() < 1e-7
            w = ahead
            if time_to_ask(taken, w.device, every=50) and settled:
                break
        return w


def project_on_budget(values: Tensor, total: int) -> Tensor:
    """The nearest point of [0, 1]^n that sums to `total`.

    It is `clip(values - level, 0, 1)`, whose sum is piecewise linear in the level.

    >>> project_on_budget(torch.tensor([5.0, 0.75, 0.25, -3.0]), 2).tolist()
    [1.0, 0.75, 0.25, 0.0]
    """
    knots, origin = torch.cat([values, values - 1]).sort(descending=True, stable=True)
    slopes = torch.where(origin < len(values), 1, -1).cumsum(0)[:-1]
    sums = running_sums(slopes * -knots.diff())
    piece = (sums < total).sum(0, keepdim=True).clamp(max=len(sums) - 1)  # a bare number as an index would wait
    level = knots[piece + 1] + (sums[piece] - total) / slopes[piece].clamp(min=1)
    return (values - level).clamp_(0, 1)


@dataclass(frozen=True)
class BatchRank(_Dense):
    """Maximise the batch's summed distances plus `lam` times its summed entropy, by truncated power steps."""

    lam: float | None = None
    """By default `size - 1`, which balances the two sums."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.lam is None or self.lam >= 0, f"lam must be 0 or more, got {self.lam}.")

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        gains = (pool.distances / pool.distances.max().clamp(min=1e-300)).sqrt_()
        gains.diagonal().copy_(self._weight(size) * pool.entropy)
        picks = rank(gains.sum(0), rng=rng)[:size]
        # The matrix is indefinite, so the steps can cycle or go downhill: keep the best batch seen.
        tried: dict[frozenset[int], tuple[float, Tensor]] = {}
        while (batch := frozenset(picks.tolist())) not in tried and len(tried) <= 50:
            pull = gains[picks].sum(0)
            tried[batch] = float(pull[picks].sum()), picks
            picks = rank(pull, rng=rng)[:size]
        return pool.ids[max(tried.values(), key=lambda entry: entry[0])[1]]

    def priority(self, pool: Pool, size: int) -> Tensor:
        """An item's pull from a batch that is spread like the pool."""
        points, sample = pool.embeddings, pool.embeddings[evenly(len(pool), 256, pool.ids.device)]
        distances = torch.cat([torch.cdist(points[rows], sample).mean(1) for rows in row_blocks(*points.shape)])
        return (size - 1) * distances / torch.cdist(sample, sample).max().clamp(min=1e-30) + self._weight(
            size
        ) * pool.entropy

    def _weight(self, size: int) -> float:
        return max(size - 1, 1) if self.lam is None else self.lam
