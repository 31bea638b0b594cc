"""Strategies that ask what a label would do to the model's last layer."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require_positive
from cpal.numerics.kmeans import spread_draws
from cpal.numerics.tensors import rank
from cpal.progress import progress
from cpal.strategies.bounded import Bounded, Pairwise
from cpal.strategies.pool import Pool


@dataclass(frozen=True)
class Badge(Pairwise):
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
class Bait(Bounded):
    """Minimise `tr(M^-1 F)` of Fisher matrices (Ash et al., 2021), in the binary form of Huseljic et al. (2024)."""

    lam: float = 0.01
    """The ridge, as a share of a feature's mean square."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "lam")

    def narrow(self, pool: Pool, count: int, rng: torch.Generator) -> Tensor:
        return rank(_variances(pool.probabilities), rng=rng)[:count]

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        order = torch.randperm(len(pool), generator=rng).to(pool.ids.device)  # so that ties go by the seed
        design, picks = self.design(pool.subset(order), size), []
        taken = torch.zeros(len(pool), dtype=torch.bool, device=order.device)
        for _ in progress(range(min(2 * size, len(pool))), "Choosing"):
            picks.append(pick := int(design.falls(1).masked_fill_(taken, -torch.inf).argmax()))
            taken[pick] = True
            design.change(pick, 1)
        design, kept = design.of_rows(picks), taken[picks]
        for _ in range(len(picks) - size):
            kept[drop := int(design.falls(-1).masked_fill_(~kept, torch.inf).argmin())] = False
            design.change(drop, -1)
        return pool.ids[order[picks][kept]]

    def design(self, pool: Pool, size: int) -> "Design":
        known = pool.head(pool.labelled_features).double().softmax(1) if len(pool.labelled_features) else None
        variances = _variances(pool.probabilities if known is None else torch.cat([pool.probabilities, known]))
        points = pool.everything.double()
        ridge = self.lam * points.square().mean().clamp(min=1e-30)
        if points.shape[1] > len(points):  # only the span of the items matters
            points = torch.linalg.qr(points.T, mode="r")[1].T
        points = points * variances.sqrt()[:, None]
        vectors, labelled = (points / (len(pool.labelled_features) + size) ** 0.5).tensor_split([len(pool)])
        information = labelled.T @ labelled
        information.diagonal().add_(ridge)
        return Design(vectors, information.inverse(), points.T @ points / len(points))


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


def _variances(probabilities: Tensor) -> Tensor:
    top = probabilities.amax(1).clamp(max=1)
    return top * (1 - top)
