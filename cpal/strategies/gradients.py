"""Strategies that ask what a label would do to the model's last layer."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require_positive
from cpal.numerics.feature_maps import principal_axes
from cpal.numerics.kernels import evenly_spaced_rows
from cpal.numerics.kmeans import kmeans_plus_plus_draws
from cpal.numerics.tensors import argsort_descending, row_blocks
from cpal.progress import progress
from cpal.strategies.large_pools import PairwiseStrategy, WorkingSetStrategy
from cpal.strategies.pool import Pool

MAX_DIMENSIONS = 2048
"""BAIT projects wider embeddings on this many principal axes."""
ADD = 1
REMOVE = -1


@dataclass(frozen=True)
class Badge(PairwiseStrategy):
    """k-means++ seeding among the gradients that the predicted labels would give the last layer.

    From Ash et al. (2020). The first pick
    has the largest gradient.

    Example:
        >>> import cpal
        >>> outputs = [[1.0, 0.0], [0.6, 0.4], [0.2, 0.8]]
        >>> cpal.select("badge", 1, embeddings=torch.eye(3), outputs=outputs).tolist()
        [1]
    """

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        gradients = GradientEmbeddings.of(pool)
        largest = argsort_descending(gradients.squared_norms, rng=rng)[:1]
        first_draw = torch.zeros_like(gradients.squared_norms).index_fill_(0, largest, 1)
        return pool.ids[kmeans_plus_plus_draws(gradients.distances_to, first_draw, min(size, len(pool)), rng)]


@dataclass(frozen=True, eq=False)
class GradientEmbeddings:
    """Each item's gradient is the outer product of its `errors` and its `features`, which is never built."""

    errors: Tensor
    """(m, classes) the one-hot predicted class, minus the probabilities."""
    features: Tensor
    """(m, d)"""
    squared_norms: Tensor
    """(m,) of the gradients."""

    @staticmethod
    def of(pool: Pool) -> GradientEmbeddings:
        predicted = pool.probabilities.argmax(1, keepdim=True)
        errors = (-pool.probabilities).scatter_(1, predicted, 1, reduce="add").to(pool.features)
        errors = errors.masked_fill_(errors.abs() < 1e-15, 0)  # their products would be denormal, and slow
        norms = errors.norm(dim=1) * pool.features.norm(dim=1)
        return GradientEmbeddings(errors, pool.features, norms.square())

    def distances_to(self, row: int) -> Tensor:
        """(m,) the squared distances from all gradients to one."""
        products = (self.errors @ self.errors[row]).mul_(self.features @ self.features[row])
        return (self.squared_norms + self.squared_norms[row]).sub_(products, alpha=2)


@dataclass(frozen=True)
class Bait(WorkingSetStrategy):
    """Minimise `tr(M^-1 F)`: M is the Fisher information of the labelled and picked items, and F that of all items.

    From Ash et al. (2021), with the binary
    approximation of Huseljic et al. (2024). It greedily adds twice as many items as it needs, and then removes half.

    Args:
        lam: the ridge that is added to M, as a share of a feature's mean square.
        working_set: a larger pool is cut to this many items: those that would lower the trace most on their own.

    Example:
        >>> import cpal
        >>> points = [[1.0, 0.0], [0.0, 1.0]]
        >>> outputs = [[0.5, 0.5], [0.5, 0.5]]
        >>> cpal.select("bait", 1, embeddings=points, outputs=outputs, labelled_embeddings=[[1.0, 0.0]]).tolist()
        [1]
    """

    lam: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "lam")

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        size = min(size, len(pool))
        vectors, inverse, fisher = self._fisher_terms(pool, size)
        candidates = torch.randperm(len(pool), generator=rng).to(pool.ids.device)  # so that ties go by the seed
        count = self.working_set_size(pool, size)
        if count is not None:
            candidates = argsort_descending(_gains_alone(vectors, inverse.float(), fisher.float()), rng=rng)[:count]

        objective = FisherTrace(vectors[candidates].double(), inverse, fisher)
        is_picked = torch.zeros_like(candidates, dtype=torch.bool)
        picks = []
        for _ in progress(range(min(2 * size, len(candidates))), "Choosing"):
            pick = int(objective.changes(ADD).masked_fill_(is_picked, -torch.inf).argmax())
            picks.append(pick)
            is_picked[pick] = True
            objective.update(pick, ADD)

        objective = objective.subset(picks)
        is_kept = is_picked[picks]
        for _ in range(len(picks) - size):
            least_useful = int(objective.changes(REMOVE).masked_fill_(~is_kept, torch.inf).argmin())
            is_kept[least_useful] = False
            objective.update(least_useful, REMOVE)
        return pool.ids[candidates[picks][is_kept]]

    def _fisher_terms(self, pool: Pool, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """The (m, d) vectors whose outer products the pool's items would add to M, the (d, d) inverse of M, and F."""
        points = pool.all_embeddings
        item_weight = 1 / (len(pool.labelled_features) + size)  # M is a mean over the labelled and picked items
        ridge = self.lam * points.norm().square().clamp(min=1e-12) / points.numel()
        if points.shape[1] > MAX_DIMENSIONS:
            _, axes = principal_axes(
                points[evenly_spaced_rows(len(points), MAX_DIMENSIONS, points.device)], MAX_DIMENSIONS
            )
            points = points @ axes
        labelled_confidence = pool.head(pool.labelled_features).softmax(1).amax(1)
        confidence = torch.cat([pool.probabilities.amax(1), labelled_confidence])
        scales = (item_weight * confidence * (1 - confidence)).clamp(min=1e-20).sqrt()
        vectors = points * scales.to(points)[:, None]

        labelled = vectors[len(pool) :].double()
        labelled_fisher = labelled.T @ labelled
        labelled_fisher.diagonal().add_(ridge)
        fisher = torch.zeros_like(labelled_fisher)
        for rows in row_blocks(*vectors.shape):
            fisher += vectors[rows].T @ vectors[rows]
        return vectors[: len(pool)], labelled_fisher.inverse(), fisher / (item_weight * len(points))


def _gains_alone(vectors: Tensor, inverse: Tensor, fisher: Tensor) -> Tensor:
    """(m,) by how much each item would lower BAIT's trace as the only pick."""
    blocks = progress(row_blocks(*vectors.shape), "Shortlisting")
    return torch.cat([FisherTrace(vectors[rows], inverse, fisher).changes(ADD) for rows in blocks])


class FisherTrace:
    """BAIT's objective `tr(M^-1 F)`, as the outer products `v v'` of some vectors are added to M or removed from it.

    Args:
        vectors: (m, d)
        inverse: (d, d) of M.
        fisher: (d, d) F.

    Attributes:
        leverage: (m,) `v' M^-1 v`
        sensitivity: (m,) `v' M^-1 F M^-1 v`
    """

    def __init__(self, vectors: Tensor, inverse: Tensor, fisher: Tensor) -> None:
        self.vectors = vectors
        self.inverse = inverse
        self.fisher = fisher
        solved = vectors @ inverse
        self.leverage = (solved * vectors).sum(1)
        self.sensitivity = (solved @ fisher).mul_(solved).sum(1)

    def subset(self, rows: list[int]) -> FisherTrace:
        """The same M and F, with only some of the vectors."""
        return FisherTrace(self.vectors[rows], self.inverse, self.fisher)

    def changes(self, sign: int) -> Tensor:
        """(m,) by how much the trace would fall with `ADD`, or rise with `REMOVE`, for each vector."""
        return self.sensitivity / (1 + sign * self.leverage)

    def update(self, row: int, sign: int) -> None:
        """`ADD` or `REMOVE` one vector u, by the Sherman-Morrison formula."""
        solved = self.inverse @ self.vectors[row]
        scale = sign / (1 + sign * self.leverage[row])
        fisher_solved = self.fisher @ solved
        # For each vector v: `v' M^-1 u` and `v' M^-1 F M^-1 u`.
        cross_leverage, cross_sensitivity = torch.stack([solved, self.inverse @ fisher_solved]) @ self.vectors.T
        scaled = scale * cross_leverage
        own_sensitivity = solved @ fisher_solved
        self.sensitivity = self.sensitivity - scaled * (2 * cross_sensitivity - scaled * own_sensitivity)
        self.leverage = self.leverage - scale * cross_leverage.square()
        self.inverse = torch.addr(self.inverse, solved * scale, solved, alpha=-1)
