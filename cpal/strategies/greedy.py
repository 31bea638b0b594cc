"""Strategies that build a batch one item at a time, from a shortlist of the items with the smallest margins."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require
from cpal.numerics.kernels import gaussian_kernel, squared_distances
from cpal.progress import progress, warn_once
from cpal.strategies.large_pools import MAX_PAIRWISE_ITEMS, PairwiseStrategy
from cpal.strategies.pool import Pool
from cpal.strategies.simple import smallest_margins


@dataclass(frozen=True)
class ShortlistStrategy(PairwiseStrategy):
    """Makes the shortlist, of `shortlist` times the batch's size. A subclass implements `_greedy_picks`."""

    shortlist: int = 10

    def __post_init__(self) -> None:
        require(self.shortlist >= 1, f"shortlist must be 1 or more, got {self.shortlist}.")

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        count = self.shortlist * size
        if min(count, len(pool)) > MAX_PAIRWISE_ITEMS:
            warn_once(f"{type(self).__name__} is approximate here: its shortlist is cut to {MAX_PAIRWISE_ITEMS} items.")
        shortlist = smallest_margins(pool, min(count, MAX_PAIRWISE_ITEMS), rng)
        margins = pool.margin[shortlist]
        confidence = margins / margins.max().clamp(min=1e-300)
        picks = self._greedy_picks(confidence, self._similarity(pool, shortlist), min(size, len(shortlist)))
        return pool.ids[shortlist[picks]]

    def _similarity(self, pool: Pool, shortlist: Tensor) -> Tensor:
        """(s, s) between the items at some positions in the pool."""
        return gaussian_kernel(squared_distances(pool.embeddings[shortlist]), pool.kernel_width)

    def _greedy_picks(self, confidence: Tensor, similarity: Tensor, size: int) -> list[int]:
        """Positions in the shortlist. Its (s,) confidences in [0, 1] rise, so ties go to the more uncertain item."""
        raise NotImplementedError


@dataclass(frozen=True)
class McluKbd(ShortlistStrategy):
    """MCLU with kernel-based diversity: always take the item of least `rho * confidence + (1 - rho) * similarity`.

    The confidence is the margin over the shortlist's largest, and the similarity is the Gaussian kernel with the
    nearest pick so far. A baseline of the CPAL-LR paper (Matiz and Barner, 2020, Eq. 4).

    Args:
        shortlist: how many of the items with the smallest margins it looks at, as a multiple of the batch's size.
        rho: the weight of confidence against diversity, in [0, 1]; 1 is plain MCLU.

    Example:
        >>> import cpal
        >>> points = [[0.0], [0.1], [9.0]]
        >>> outputs = [[0.5, 0.5], [0.6, 0.4], [0.65, 0.35]]
        >>> cpal.select("mclu_kbd", 2, embeddings=points, outputs=outputs).tolist()
        [0, 2]
    """

    rho: float = 0.6

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.rho <= 1, f"rho must lie between 0 and 1, got {self.rho}.")

    def _greedy_picks(self, confidence: Tensor, similarity: Tensor, size: int) -> list[int]:
        confidence_cost = self.rho * confidence
        similarity_to_batch = torch.zeros_like(confidence)
        picks = []
        for _ in range(size):
            pick = int(confidence_cost.add(similarity_to_batch, alpha=1 - self.rho).argmin())
            picks.append(pick)
            confidence_cost[pick] = torch.inf
            similarity_to_batch = torch.maximum(similarity_to_batch, similarity[pick])
        return picks


@dataclass(frozen=True)
class McluAbd(McluKbd):
    """MCLU with angle-based diversity: `McluKbd` with the absolute cosine as the similarity.

    A baseline of the CPAL-LR paper (Matiz and Barner, 2020, Eq. 4).

    Args:
        shortlist: how many of the items with the smallest margins it looks at, as a multiple of the batch's size.
        rho: the weight of confidence against diversity, in [0, 1]; 1 is plain MCLU.

    Example:
        >>> import cpal
        >>> points = [[1.0, 0.0], [9.0, 0.0], [0.0, 1.0]]
        >>> outputs = [[0.5, 0.5], [0.6, 0.4], [0.65, 0.35]]
        >>> cpal.select("mclu_abd", 2, embeddings=points, outputs=outputs).tolist()
        [0, 2]
    """

    def _similarity(self, pool: Pool, shortlist: Tensor) -> Tensor:
        directions = torch.nn.functional.normalize(pool.embeddings[shortlist].double())
        return (directions @ directions.T).abs_()


@dataclass(frozen=True)
class Sparse(ShortlistStrategy):
    """Sparse modelling: approximate the uncertainty by one Gaussian for each pick, as matching pursuit does.

    A baseline of the CPAL-LR paper (Matiz and Barner, 2020), reconstructed from its description there.

    Args:
        shortlist: how many of the items with the smallest margins it looks at, as a multiple of the batch's size.

    Example:
        >>> import cpal
        >>> points = [[0.0], [0.1], [9.0]]
        >>> outputs = [[0.5, 0.5], [0.6, 0.4], [0.9, 0.1]]
        >>> cpal.select("sparse", 1, embeddings=points, outputs=outputs).tolist()
        [0]
    """

    def _greedy_picks(self, confidence: Tensor, similarity: Tensor, size: int) -> list[int]:
        residual = 1 - confidence
        squared_norms = similarity.norm(dim=1).square()
        picked_penalty = torch.zeros_like(residual)
        picks = []
        for _ in progress(range(size), "Choosing"):
            correlations = similarity @ residual
            coefficients = (correlations / squared_norms).clamp_(0, 1)
            error_reductions = coefficients * (2 * correlations - coefficients * squared_norms)
            pick = int((error_reductions - picked_penalty).argmax())
            picks.append(pick)
            picked_penalty[pick] = torch.inf
            residual = (residual - coefficients[pick] * similarity[pick]).clamp_(min=0)
        return picks
