"""Strategies that cover the pool with their picks."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Literal

import torch
from torch import Tensor

from cpal.conformal.scores import margin
from cpal.errors import require, require_positive
from cpal.numerics.coverage import Kernel, greedy_coverage
from cpal.numerics.kernels import NEGLIGIBLE_EXPONENT, evenly, nearest, squared_distances
from cpal.numerics.kmeans import kmeans
from cpal.numerics.neighbours import nearest_neighbours
from cpal.progress import progress
from cpal.strategies.large_pools import PairwiseStrategy, WorkingSetStrategy
from cpal.strategies.pool import Pool

SAMPLE = 2048
"""How many items a kernel's width is estimated from."""


@dataclass(frozen=True)
class CoreSet(PairwiseStrategy):
    """Greedy k-centre: always the item farthest from every labelled or picked one (Sener and Savarese, 2018)."""

    needs_model = False

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        points, order = pool.embeddings, torch.randperm(len(pool), generator=rng).to(pool.ids.device)
        norms = points.norm(dim=1).square_()
        gaps, picks = torch.full_like(norms, torch.inf), []
        if len(pool.labelled_features):
            gaps = nearest_neighbours(points, pool.labelled_embeddings, 1)[0][:, 0]
        for _ in progress(range(min(size, len(pool))), "Choosing"):
            picks.append(pick := int(order[gaps.index_select(0, order).argmax()]))
            gaps = torch.minimum(gaps, torch.addmv(norms + norms[pick], points, points[pick], alpha=-2))
            gaps[pick] = -torch.inf
        return pool.ids[picks]


@dataclass(frozen=True)
class MaxHerding(WorkingSetStrategy):
    """Greedy coverage by Gaussian kernels (Bae, Noh and Sutherland, 2024)."""

    sigma: float = 1.0
    needs_model = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "sigma")

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        return _herd(pool, pool.embeddings.new_ones(len(pool)), self.sigma**2, size, rng)


@dataclass(frozen=True)
class UHerding(WorkingSetStrategy):
    """MaxHerding with each item weighted by its uncertainty (Bae, Oliveira and Sutherland, 2025)."""

    sigma: float | Literal["auto"] = "auto"
    """ "auto" is the smallest distance between labelled items that are not near-duplicates."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.sigma == "auto" or self.sigma > 0, f"sigma must be 'auto' or above 0, got {self.sigma}.")

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        width = _labelled_width(pool.labelled_embeddings) if self.sigma == "auto" else self.sigma**2
        return _herd(pool, 1 - margin(_tempered(pool)), width, size, rng)


@dataclass(frozen=True)
class ProbCover(WorkingSetStrategy):
    """Greedy coverage by balls of radius `delta`, halved whenever all is covered (Yehuda et al., 2022)."""

    delta: float | Literal["auto"] = "auto"
    """ "auto" is the largest radius at which 95% of the balls lie within one k-means cluster."""
    needs_model = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.delta == "auto" or self.delta > 0, f"delta must be 'auto' or above 0, got {self.delta}.")

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        delta = pure_radius(pool.all_embeddings, pool.outputs.shape[1], rng) if self.delta == "auto" else self.delta
        points, picks = pool.embeddings, pool.ids[:0]
        while len(picks) < size:
            left = torch.ones_like(pool.ids, dtype=torch.bool).index_fill_(0, picks, False).nonzero()[:, 0]
            chosen = torch.cat([pool.labelled_embeddings, points[picks]])
            steps = greedy_coverage(points[left], points.new_ones(len(left)), chosen, _ball(delta), rng)
            # Once the balls are tiny only copies are left, and any will do.
            steps = takewhile(lambda step: step[1] > 0.5, steps) if delta > 0.01 else steps
            picks, delta = torch.cat([picks, left[_first(steps, size - len(picks))]]), delta / 2
        return pool.ids[picks]


def pure_radius(points: Tensor, classes: int, rng: torch.Generator) -> float:
    """A multiple of 0.05, from a sample of the balls."""
    points = points[evenly(len(points), 16 * SAMPLE, points.device)]
    clusters = kmeans(points, min(classes, len(points)), rng, max_steps=20)[1]
    rows = evenly(len(points), SAMPLE, points.device)
    distances = torch.cdist(points[rows], points).masked_fill_(clusters[rows, None] == clusters, torch.inf)
    return max(1, int(distances.amin(1).clamp(max=1e6).quantile(0.05, interpolation="lower") / 0.05)) * 0.05


def _ball(delta: float) -> Kernel:
    return lambda distances: distances.le_(delta**2)


def _herd(pool: Pool, weights: Tensor, width: float, size: int, rng: torch.Generator) -> Tensor:
    def kernel(distances: Tensor) -> Tensor:
        return distances.div_(-width).clamp_(NEGLIGIBLE_EXPONENT, 0).exp_()

    steps = greedy_coverage(pool.embeddings, weights, pool.labelled_embeddings, kernel, rng, pool.sampled_fraction)
    return pool.ids[_first(steps, size)]


def _first(steps: Iterable[tuple[int, float]], size: int) -> list[int]:
    return [row for row, _ in progress(islice(steps, size), "Choosing", total=size)]


def _labelled_width(points: Tensor) -> float:
    """One pair of near-duplicates would otherwise shrink the kernel until it saw nothing."""
    gaps = nearest(squared_distances(points[evenly(len(points), SAMPLE, points.device)]), 1) if len(points) else points
    gaps = gaps[gaps > 0]
    return float(gaps[gaps >= gaps.median() / 25].min()) if len(gaps) else 1.0


def _tempered(pool: Pool) -> Tensor:
    """Probabilities at the temperature, from 1 to 19.9, of least calibration error on the held-out items."""
    if not pool.calibration:
        return pool.probabilities
    outputs, labels = pool.calibration
    logits = pool.as_probabilities(outputs).clamp(min=1e-300).log()
    temperatures = torch.arange(10, 200).to(logits) / 10
    confidence = torch.stack([(logits / each).softmax(1).amax(1) for each in temperatures])
    excess = confidence - (logits.argmax(1) == labels).double()
    bins = (confidence * 15).long()
    errors = torch.stack([(excess * (bins == each)).sum(1).abs() for each in range(16)]).sum(0)
    return (pool.probabilities.clamp(min=1e-300).log() / temperatures[errors.argmin()]).softmax(1)
