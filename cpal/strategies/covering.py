"""Strategies that cover the pool: they want every item to be near a labelled or picked one."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Literal

import torch
from torch import Tensor

from cpal.conformal.scores import margin
from cpal.errors import require, require_positive
from cpal.numerics.facility_location import Kernel, greedy_facility_location
from cpal.numerics.kernels import NEGLIGIBLE_EXPONENT, evenly_spaced_rows, nearest_distances, squared_distances
from cpal.numerics.kmeans import kmeans
from cpal.numerics.neighbours import nearest_neighbours
from cpal.progress import progress
from cpal.strategies.large_pools import PairwiseStrategy, WorkingSetStrategy
from cpal.strategies.pool import Pool

WIDTH_SAMPLE = 2048
"""The number of items from which a kernel's width or a ball's radius is estimated."""
CLUSTERED_SAMPLE = 16 * WIDTH_SAMPLE
"""The number of items that ProbCover clusters to choose its radius."""
IMPURE_SHARE = 0.05
"""The share of ProbCover's balls that may reach into another cluster."""
RADIUS_STEP = 0.05
"""ProbCover's automatic radius is a multiple of this."""
TINY_RADIUS = 0.01
"""When ProbCover has halved its radius to this, only copies are left, and any of them will do."""
NEAR_DUPLICATE_RATIO = 25
"""Two labelled items are near-duplicates if their squared distance is this many times smaller than is usual."""
CONFIDENCE_BINS = 15
"""For the expected calibration error."""


@dataclass(frozen=True)
class CoreSet(PairwiseStrategy):
    """Greedy k-centre: always take the item that is farthest from every labelled or picked one.

    From Sener and Savarese (2018).

    Example:
        >>> import cpal
        >>> points = [[1.0], [5.0], [9.0], [10.0]]
        >>> cpal.select("coreset", 2, embeddings=points, labelled_embeddings=[[0.0]]).tolist()
        [3, 1]
    """

    needs_model = False

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        points = pool.embeddings
        shuffled = torch.randperm(len(pool), generator=rng).to(pool.ids.device)  # so that ties go by the seed
        squared_norms = points.norm(dim=1).square_()
        to_nearest = torch.full_like(squared_norms, torch.inf)
        if len(pool.labelled_features):
            distances, _ = nearest_neighbours(points, pool.labelled_embeddings, 1)
            to_nearest = distances[:, 0]
        picks = []
        for _ in progress(range(min(size, len(pool))), "Choosing"):
            pick = int(shuffled[to_nearest.index_select(0, shuffled).argmax()])
            picks.append(pick)
            to_pick = torch.addmv(squared_norms + squared_norms[pick], points, points[pick], alpha=-2)
            to_nearest = torch.minimum(to_nearest, to_pick)
            to_nearest[pick] = -torch.inf
        return pool.ids[picks]


@dataclass(frozen=True)
class MaxHerding(WorkingSetStrategy):
    """Greedily maximise the sum, over all items, of the Gaussian similarity to the nearest labelled or picked one.

    From Bae, Noh and Sutherland (2024).

    Args:
        sigma: the length scale of the kernel `exp(-squared distance / sigma^2)`.
        working_set: a larger pool is cut to a uniform sample of this many items.

    Example:
        >>> import cpal
        >>> points = [[0.0], [0.5], [1.0], [9.0]]
        >>> cpal.select("maxherding", 2, embeddings=points).tolist()
        [1, 3]
    """

    sigma: float = 1.0
    needs_model = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "sigma")

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        weights = pool.embeddings.new_ones(len(pool))
        return _gaussian_coverage(pool, weights, self.sigma**2, size, rng)


@dataclass(frozen=True)
class UHerding(WorkingSetStrategy):
    """`MaxHerding` with each item weighted by its uncertainty, which is one minus its margin.

    From Bae, Oliveira and Sutherland (2025).
    If there are calibration items, the probabilities are temperature-scaled on them first.

    Args:
        sigma: the kernel's length scale. "auto" is the smallest distance between labelled items that are not
            near-duplicates.
        working_set: a larger pool is cut to a uniform sample of this many items.

    Example:
        >>> import cpal
        >>> points = [[0.0], [0.5], [1.0], [9.0]]
        >>> outputs = [[0.9, 0.1], [0.9, 0.1], [0.9, 0.1], [0.5, 0.5]]
        >>> cpal.select("uherding", 2, embeddings=points, outputs=outputs).tolist()
        [3, 1]
    """

    sigma: float | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.sigma == "auto" or self.sigma > 0, f"sigma must be 'auto' or above 0, got {self.sigma}.")

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        width = _smallest_squared_distance(pool.labelled_embeddings) if self.sigma == "auto" else self.sigma**2
        uncertainty = 1 - margin(_temperature_scaled(pool))
        return _gaussian_coverage(pool, uncertainty, width, size, rng)


@dataclass(frozen=True)
class ProbCover(WorkingSetStrategy):
    """Always take the item whose ball holds the most items that no labelled or picked item's ball holds yet.

    From Yehuda et al. (2022). Whenever all items are covered, cpal halves
    the radius and goes on.

    Args:
        delta: the balls' radius. "auto" is the largest at which 95% of them lie within one k-means cluster, with a
            cluster for each class.
        working_set: a larger pool is cut to a uniform sample of this many items.

    Example:
        >>> import cpal
        >>> points = [[0.0], [1.0], [2.0], [9.0]]
        >>> cpal.select("probcover", 2, embeddings=points, delta=1.5).tolist()
        [1, 3]
    """

    delta: float | Literal["auto"] = "auto"
    needs_model = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.delta == "auto" or self.delta > 0, f"delta must be 'auto' or above 0, got {self.delta}.")

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        classes = pool.outputs.shape[1]
        radius = pure_radius(pool.all_embeddings, classes, rng) if self.delta == "auto" else self.delta
        points = pool.embeddings
        picks = pool.ids[:0]
        while len(picks) < size:
            is_remaining = torch.ones_like(pool.ids, dtype=torch.bool).index_fill_(0, picks, False)
            remaining = is_remaining.nonzero()[:, 0]
            centres = torch.cat([pool.labelled_embeddings, points[picks]])
            weights = points.new_ones(len(remaining))
            steps = greedy_facility_location(points[remaining], weights, centres, _ball_kernel(radius), rng)
            if radius > TINY_RADIUS:
                steps = takewhile(_covers_a_new_item, steps)
            picks = torch.cat([picks, remaining[_first_picks(steps, size - len(picks))]])
            radius = radius / 2
        return pool.ids[picks]


def pure_radius(points: Tensor, classes: int, rng: torch.Generator) -> float:
    """The largest radius at which 95% of the balls around (n, d) points are pure: they hold one k-means cluster."""
    points = points[evenly_spaced_rows(len(points), CLUSTERED_SAMPLE, points.device)]
    _, clusters = kmeans(points, min(classes, len(points)), rng, max_steps=20)
    rows = evenly_spaced_rows(len(points), WIDTH_SAMPLE, points.device)
    distances = torch.cdist(points[rows], points).masked_fill_(clusters[rows, None] == clusters, torch.inf)
    to_other_cluster = distances.amin(1).clamp(max=1e6)  # finite, even if there is only one cluster
    radius = to_other_cluster.quantile(IMPURE_SHARE, interpolation="lower")
    return max(1, int(radius / RADIUS_STEP)) * RADIUS_STEP


def _ball_kernel(radius: float) -> Kernel:
    """1 within the radius, and 0 beyond it."""
    return lambda distances: distances.le_(radius**2)


def _covers_a_new_item(step: tuple[int, float]) -> bool:
    _, newly_covered = step
    return newly_covered > 0.5  # a whole number, up to rounding


def _gaussian_coverage(pool: Pool, weights: Tensor, width: float, size: int, rng: torch.Generator) -> Tensor:
    """The ids that greedily cover the pool, whose items have (m,) weights, by `exp(-squared distance / width)`."""

    def kernel(distances: Tensor) -> Tensor:
        return distances.div_(-width).clamp_(NEGLIGIBLE_EXPONENT, 0).exp_()

    steps = greedy_facility_location(
        pool.embeddings, weights, pool.labelled_embeddings, kernel, rng, pool.sampled_fraction
    )
    return pool.ids[_first_picks(steps, size)]


def _first_picks(steps: Iterable[tuple[int, float]], size: int) -> list[int]:
    """The rows of at most `size` steps of `greedy_facility_location`."""
    return [row for row, _ in progress(islice(steps, size), "Choosing", total=size)]


def _smallest_squared_distance(points: Tensor) -> float:
    """Among (n, d) points, or 1 if no two differ. Near-duplicates do not count: one pair would shrink the kernel."""
    if not len(points):
        return 1.0
    sample = points[evenly_spaced_rows(len(points), WIDTH_SAMPLE, points.device)]
    to_nearest = nearest_distances(squared_distances(sample), 1)
    to_nearest = to_nearest[to_nearest > 0]
    if not len(to_nearest):
        return 1.0
    is_distinct = to_nearest >= to_nearest.median() / NEAR_DUPLICATE_RATIO
    return float(to_nearest[is_distinct].min())


def _temperature_scaled(pool: Pool) -> Tensor:
    """(m, classes) probabilities at the temperature of least expected calibration error on the calibration items."""
    if not pool.calibration:
        return pool.probabilities
    outputs, labels = pool.calibration
    logits = pool.as_probabilities(outputs).clamp(min=1e-300).log()
    temperatures = torch.arange(10, 200).to(logits) / 10  # from 1 to 19.9
    confidence = torch.stack([(logits / temperature).softmax(1).amax(1) for temperature in temperatures])
    is_correct = logits.argmax(1) == labels
    overconfidence = confidence - is_correct.double()
    bins = (confidence * CONFIDENCE_BINS).long()  # a confidence of exactly 1 gets one more bin
    bin_errors = [overconfidence.masked_fill(bins != index, 0).sum(1).abs() for index in range(CONFIDENCE_BINS + 1)]
    best = temperatures[torch.stack(bin_errors).sum(0).argmin()]
    return (pool.probabilities.clamp(min=1e-300).log() / best).softmax(1)
