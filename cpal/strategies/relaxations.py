"""Strategies that relax the choice of a batch to an optimisation over continuous weights."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require
from cpal.numerics.deterministic_sums import running_sums
from cpal.numerics.devices import should_check_convergence
from cpal.numerics.kernels import evenly_spaced_rows
from cpal.numerics.tensors import argsort_descending, row_blocks
from cpal.progress import progress
from cpal.strategies.large_pools import WorkingSetStrategy
from cpal.strategies.pool import Pool

STEP_TOLERANCE = 1e-7
"""GBMAL has converged when a step changes no weight by this much."""
MAX_POWER_STEPS = 50
DISTANCE_SAMPLE = 256
"""In a large pool, BatchRank estimates an item's mean distance to all others from this many."""


@dataclass(frozen=True, kw_only=True)
class FullMatrixStrategy(WorkingSetStrategy):
    """A strategy that holds several item-by-item matrices, and so needs a small working set."""

    working_set: int = 8000


@dataclass(frozen=True)
class Gbmal(FullMatrixStrategy):
    """Generalised batch mode active learning: pick the largest weights w that maximise `entropy'w - lam w'Kw / 2`.

    K is a Gaussian kernel, and the weights lie in [0, 1] and sum to the batch's size. This is a stand-in for a baseline
    of the CPAL-LR paper (Matiz and Barner, 2020), which fits its description there.

    Args:
        lam: the weight of the penalty on similar picks.
        steps: the most steps of projected gradient ascent.
        working_set: a larger pool is cut to this many items: those of the largest entropy.

    Example:
        >>> import cpal
        >>> points = [[0.0], [0.1], [9.0]]
        >>> outputs = [[0.5, 0.5], [0.7, 0.3], [0.8, 0.2]]
        >>> cpal.select("gbmal", 2, embeddings=points, outputs=outputs).tolist()
        [0, 2]
    """

    lam: float = 1.0
    steps: int = 500

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.lam > 0 and self.steps > 0, f"lam and steps must be above 0, got {self.lam} and {self.steps}.")

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        weights = self._weights(pool, size).round(decimals=9)  # so that rounding errors do not break ties
        return pool.ids[argsort_descending(weights, pool.entropy, rng=rng)[:size]]

    def priority(self, pool: Pool, size: int) -> Tensor:
        return pool.entropy

    def _weights(self, pool: Pool, size: int) -> Tensor:
        """(m,) by projected gradient ascent from equal weights."""
        lipschitz_bound = self.lam * float(pool.kernel.sum(1).max())
        step_size = 1 / lipschitz_bound
        weights = torch.full_like(pool.entropy, size / len(pool))
        has_converged = torch.zeros((), dtype=torch.bool, device=weights.device)
        for step in progress(range(1, self.steps + 1), "Choosing"):
            gradient = pool.entropy - self.lam * (pool.kernel @ weights)
            updated = project_on_capped_simplex(weights + step_size * gradient, size)
            # A GPU is asked about convergence only now and then. Until it is, the weights stay as they converged.
            updated = torch.where(has_converged, weights, updated)
            has_converged = (updated - weights).abs().max() < STEP_TOLERANCE
            weights = updated
            if should_check_convergence(step, weights.device, every=50) and has_converged:
                break
        return weights


def project_on_capped_simplex(values: Tensor, total: int) -> Tensor:
    """The point of [0, 1]^n that is nearest to the (n,) values, among those that sum to `total`.

    It is `clip(values - level, 0, 1)` for some level. That sum is piecewise linear in the level, with a knot wherever
    an entry leaves 0 or reaches 1.

    >>> project_on_capped_simplex(torch.tensor([5.0, 0.75, 0.25, -3.0]), 2).tolist()
    [1.0, 0.75, 0.25, 0.0]
    """
    knots, origins = torch.cat([values, values - 1]).sort(descending=True, stable=True)
    leaves_zero = origins < len(values)
    slopes = torch.where(leaves_zero, 1, -1).cumsum(0)[:-1]
    sums = running_sums(slopes * -knots.diff())
    # The index keeps a dimension: without one, indexing would wait for a GPU.
    piece = (sums < total).sum(0, keepdim=True).clamp(max=len(sums) - 1)
    level = knots[piece + 1] + (sums[piece] - total) / slopes[piece].clamp(min=1)
    return (values - level).clamp_(0, 1)


@dataclass(frozen=True)
class BatchRank(FullMatrixStrategy):
    """Maximise the batch's summed distances plus `lam` times its summed entropy, by the truncated power method.

    A baseline of the CPAL-LR paper (Matiz and Barner, 2020), reconstructed from its description there.

    Args:
        lam: the weight of the entropy. By default it is the batch's size minus 1, which balances the two sums.
        working_set: a larger pool is cut to this many items: those of the largest entropy plus mean distance.

    Example:
        >>> import cpal
        >>> points = [[0.0], [0.1], [9.0]]
        >>> outputs = [[0.5, 0.5], [0.6, 0.4], [0.7, 0.3]]
        >>> sorted(cpal.select("batchrank", 2, embeddings=points, outputs=outputs).tolist())
        [0, 2]
    """

    lam: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.lam is None or self.lam >= 0, f"lam must be 0 or more, got {self.lam}.")

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        # A batch's objective is the sum of this matrix over the batch's rows and columns.
        gains = (pool.distances / pool.distances.max().clamp(min=1e-300)).sqrt_()
        gains.diagonal().copy_(self._entropy_weight(size) * pool.entropy)
        picks = argsort_descending(gains.sum(0), rng=rng)[:size]
        # The matrix is indefinite, so the steps can cycle or go downhill: keep the best batch seen.
        tried: dict[frozenset[int], tuple[float, Tensor]] = {}
        while True:
            batch = frozenset(picks.tolist())
            if batch in tried or len(tried) > MAX_POWER_STEPS:
                break
            gains_with_batch = gains[picks].sum(0)
            objective = float(gains_with_batch[picks].sum())
            tried[batch] = (objective, picks)
            picks = argsort_descending(gains_with_batch, rng=rng)[:size]
        _, best_picks = max(tried.values(), key=lambda entry: entry[0])
        return pool.ids[best_picks]

    def priority(self, pool: Pool, size: int) -> Tensor:
        """What each item would add to the objective of a batch that is spread like the pool."""
        points = pool.embeddings
        sample = points[evenly_spaced_rows(len(pool), DISTANCE_SAMPLE, pool.ids.device)]
        mean_distances = torch.cat([torch.cdist(points[rows], sample).mean(1) for rows in row_blocks(*points.shape)])
        diameter = torch.cdist(sample, sample).max().clamp(min=1e-30)
        return (size - 1) * mean_distances / diameter + self._entropy_weight(size) * pool.entropy

    def _entropy_weight(self, size: int) -> float:
        return max(size - 1, 1) if self.lam is None else self.lam
