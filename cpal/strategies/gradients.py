"""Strategies that ask what a label would do to the model's last layer."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require_positive
from cpal.numerics.feature_maps import principal_axes
from cpal.numerics.kernels import evenly
from cpal.numerics.kmeans import spread_draws
from cpal.numerics.tensors import rank, row_blocks
from cpal.progress import progress
from cpal.strategies.large_pools import PairwiseStrategy, WorkingSetStrategy
from cpal.strategies.pool import Pool

WIDEST = 2048
"""BAIT takes wider embeddings by so many principal axes."""


@dataclass(frozen=True)
class Badge(PairwiseStrategy):
    """k-means++ seeding among the last layer's gradients, which are never built (Ash et al., 2020)."""

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        gradients = Gradients.of(pool)
        start = torch.zeros_like(gradients.norms).index_fill_(0, rank(gradients.norms, rng=rng)[:1], 1)
        return pool.ids[spread_draws(gradients.distances_to, start, min(size, len(pool)), rng)]


@dataclass(frozen=True, eq=False)
class Gradients:
    """Each item's gradient is the outer product of its row of `errors` and of `features`."""

    errors: Tensor
    features: Tensor
    norms: Tensor
    """Squared."""

    @staticmethod
    def of(pool: Pool) -> "Gradients":
        top = pool.probabilities.argmax(1, keepdim=True)
        errors = (-pool.probabilities).scatter_(1, top, 1, reduce="add").to(pool.features)
        errors = errors.masked_fill_(errors.abs() < 1e-15, 0)  # their products would be denormal, and slow
        return Gradients(errors, pool.features, (errors.norm(dim=1) * pool.features.norm(dim=1)).square())

    def distances_to(self, row: int) -> Tensor:
        products = (self.errors @ self.errors[row]).mul_(self.features @ self.features[row])
        return (self.norms + self.norms[row]).sub_(products, alpha=2)


@dataclass(frozen=True)
class Bait(WorkingSetStrategy):
    """Minimise `tr(M^-1 F)` of Fisher matrices (Ash et al., 2021), in the binary form of Huseljic et al. (2024)."""

    lam: float = 0.01
    """The ridge, as a share of a feature's mean square."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "lam")

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        vectors, inverse, fisher = self._terms(pool, size := min(size, len(pool)))
        order = torch.randperm(len(pool), generator=rng).to(pool.ids.device)  # so that ties go by the seed
        if count := self.working_set_size(pool, size):
            blocks = progress(row_blocks(*vectors.shape), "Shortlisting")
            falls = [Design(vectors[rows], inverse.float(), fisher.float()).falls(1) for rows in blocks]
            order = rank(torch.cat(falls), rng=rng)[:count]
        design, picks = Design(vectors[order].double(), inverse, fisher), []
        taken = torch.zeros_like(order, dtype=torch.bool)
        for _ in progress(range(min(2 * size, len(order))), "Choosing"):
            picks.append(pick := int(design.falls(1).masked_fill_(taken, -torch.inf).argmax()))
            taken[pick] = True
            design.change(pick, 1)
        design, kept = design.of_rows(picks), taken[picks]
        for _ in range(len(picks) - size):
            kept[drop := int(design.falls(-1).masked_fill_(~kept, torch.inf).argmin())] = False
            design.change(drop, -1)
        return pool.ids[order[picks][kept]]

    def _terms(self, pool: Pool, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """The vectors whose outer products would enter M, the inverse of M, and F."""
        points, share = pool.all_embeddings, 1 / (len(pool.labelled_features) + size)
        ridge = self.lam * points.norm().square().clamp(min=1e-12) / points.numel()
        if points.shape[1] > WIDEST:
            points = points @ principal_axes(points[evenly(len(points), WIDEST, points.device)], WIDEST)[1]
        top = torch.cat([pool.probabilities.amax(1), pool.head(pool.labelled_features).softmax(1).amax(1)])
        vectors = points * (share * top * (1 - top)).clamp(min=1e-20).sqrt().to(points)[:, None]
        labelled = vectors[len(pool) :].double()
        information = labelled.T @ labelled
        information.diagonal().add_(ridge)
        fisher = torch.zeros_like(information)
        for rows in row_blocks(*vectors.shape):
            fisher += vectors[rows].T @ vectors[rows]
        return vectors[: len(pool)], information.inverse(), fisher / (share * len(points))


class Design:
    """`tr(M^-1 F)` as the outer products of some vectors enter M (sign 1) or leave it (sign -1)."""

    def __init__(self, vectors: Tensor, inverse: Tensor, fisher: Tensor) -> None:
        self.vectors, self.inverse, self.fisher = vectors, inverse, fisher
        solved = vectors @ inverse
        self.leverage, self.benefit = (solved * vectors).sum(1), (solved @ fisher).mul_(solved).sum(1)

    def of_rows(self, rows: list[int]) -> "Design":
        return Design(self.vectors[rows], self.inverse, self.fisher)

    def falls(self, sign: int) -> Tensor:
        """By how much the trace would fall as each vector enters, or rise as it leaves."""
        return self.benefit / (1 + sign * self.leverage)

    def change(self, row: int, sign: int) -> None:
        solved = self.inverse @ self.vectors[row]
        step, pulled = sign / (1 + sign * self.leverage[row]), self.fisher @ solved
        overlap, cross = torch.stack([solved, self.inverse @ pulled]) @ self.vectors.T
        self.benefit = self.benefit - step * overlap * (2 * cross - step * overlap * (solved @ pulled))
        self.leverage = self.leverage - step * overlap.square()
        self.inverse = torch.addr(self.inverse, solved * step, solved, alpha=-1)
