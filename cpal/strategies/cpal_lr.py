"""CPAL-LR (Matiz and Barner, 2020): label the items that best explain the pool's uncertainty."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal

import torch
from torch import Tensor

from cpal.errors import require, require_positive
from cpal.numerics.box_qp import Solver, solve_box_qp
from cpal.numerics.kernels import auto_eta, gaussian_kernel, isolation, squared_distances
from cpal.numerics.memory import at_once
from cpal.numerics.modes import default_modes
from cpal.numerics.qp_problem import Problems
from cpal.numerics.qpth_backend import require_qpth
from cpal.numerics.tensors import Array, as_finite, rank, returned_to, row_blocks
from cpal.progress import progress, say_once
from cpal.strategies.base import Strategy
from cpal.strategies.large_pools import PAIRWISE_ITEMS
from cpal.strategies.neighbourhoods import Neighbourhoods
from cpal.strategies.pool import DENSE_LIMIT, Pool

WEIGHT_DECIMALS = 6
"""Weights that agree to this many places tie, so that solver noise does not order a batch."""
HESSIAN_BYTES = 2**30
"""On the CPU, the Hessians of a grid are solved together up to this much memory."""


@dataclass(frozen=True)
class Solution:
    """Eq. 6 at one setting."""

    weights: Tensor
    eta: float
    residual: float
    is_copy: Tensor


@dataclass(frozen=True)
class CpalLr(Strategy):
    """Pick the largest weights of `argmin ||Qw - y||^2 + lam ||Dw||^2` on [0, 1] (Eq. 6)."""

    eta: float | Literal["auto"] = "auto"
    """The kernel's width: the larger, the more a batch spreads out."""
    eta_scale: float = 1.0
    """Multiplies `eta`."""
    lam: float = 0.3
    """The penalty on isolated items."""
    k: int = 10
    """How many neighbours measure isolation."""
    solver: Solver = "newton"
    exact_up_to: int = PAIRWISE_ITEMS
    """In a larger pool, each item is weighed by Eq. 6 on its own nearest neighbours."""
    working_set: int = 20_000
    """How many of the least sure items are weighed then."""
    grid_settings = ("eta_scale", "lam")

    def __post_init__(self) -> None:
        positive = isinstance(self.eta, Real) and 0 < float(self.eta) < math.inf
        require(positive or self.eta == "auto", f"eta must be 'auto' or a number above 0, got {self.eta}.")
        require(0 < self.eta_scale < math.inf, f"eta_scale must be above 0, got {self.eta_scale}.")
        require(0 <= self.lam < math.inf, f"lam must be 0 or more, got {self.lam}.")
        require_positive(self, "k", "working_set")
        require(self.exact_up_to <= DENSE_LIMIT, f"exact_up_to must be at most {DENSE_LIMIT}, got {self.exact_up_to}.")
        if self.solver == "qpth":
            require_qpth()

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        solved = self.solution(pool)
        return pool.ids[rank(~solved.is_copy, solved.weights, pool.uncertainty, -pool.margin, rng=rng)[:size]]

    @classmethod
    def prepare_together(cls, pool: Pool, strategies: Sequence["CpalLr"]) -> None:
        """Solve a whole grid as one batch.

        Exact copies enter Eq. 6 once and get no weight of their own: they would split their original's
        weight evenly, and a batch would hold all of them or none.
        """
        known = _known_solutions(pool)
        families: dict[tuple[int, Solver, int | None], list[CpalLr]] = defaultdict(list)
        for cell in dict.fromkeys(strategies):
            if cell not in known:
                working_set = cell.working_set if len(pool) > cell.exact_up_to else None
                families[cell.k, cell.solver, working_set].append(cell)
        for (_, _, working_set), cells in families.items():
            if working_set is None:
                solutions = _solve_exactly(pool.distances, pool.uncertainty, pool.is_copy, cells)
            else:
                order = rank(pool.uncertainty, -pool.margin, rng=torch.Generator().manual_seed(0))
                solutions = _solve_locally(pool.embeddings, pool.uncertainty, order[:working_set], cells)
            for cell, solved in zip(cells, solutions, strict=True):
                known[cell] = replace(solved, weights=solved.weights.round(decimals=WEIGHT_DECIMALS))

    def diagnostics(self, pool: Pool, picks: Tensor) -> dict[str, float]:
        """The resolved `eta`, the solver's residual, and how many picks had no weight."""
        solved = self.solution(pool)
        unweighted = int((solved.weights[torch.isin(pool.ids, picks)] == 0).sum())
        return {"eta": solved.eta, "residual": solved.residual, "unweighted": unweighted}

    def width(self, auto: float) -> float:
        return (auto if self.eta == "auto" else self.eta) * self.eta_scale

    def solution(self, pool: Pool) -> Solution:
        self.prepare_together(pool, [self])
        return _known_solutions(pool)[self]


def _known_solutions(pool: Pool) -> dict[CpalLr, Solution]:
    return pool.cache.remember("solutions of Eq. 6", dict)


def regression_terms(distances: Tensor, uncertainty: Tensor, etas: Sequence[float]) -> tuple[Tensor, Tensor]:
    """The Hessians `QQ` (etas, 1, n, n) and linear terms `Qy` (etas, 1, n) of Eq. 6, without the penalty."""
    kernels = gaussian_kernel(distances, distances.new_tensor(etas)[:, None, None, None])
    hessians = torch.empty_like(kernels)
    for rows in progress(row_blocks(len(distances), 1, 1024), "Eq. 6"):  # symmetric, so half of the products will do
        band = kernels[..., rows, :] @ kernels[..., rows.start :]
        hessians[..., rows.start :, rows], hessians[..., rows, rows.start :] = band.mT, band
    return hessians, kernels @ uncertainty


def _solve_exactly(distances: Tensor, targets: Tensor, is_copy: Tensor, cells: Sequence[CpalLr]) -> list[Solution]:
    """Cells that share `k` and `solver`."""
    distinct = ~is_copy
    distances, uncertainty = distances if distinct.all() else distances[distinct][:, distinct], targets[distinct]
    auto = auto_eta(distances) if any(cell.eta == "auto" for cell in cells) else math.nan
    points = [(cell.width(auto), cell.lam) for cell in cells]
    etas, lams = (sorted(set(axis)) for axis in zip(*points, strict=True))
    penalty = distances.new_tensor(lams)[:, None] * isolation(distances, cells[0].k).square()
    # Beside its Hessian, a width needs its kernel and the solver's copy in single precision.
    together = at_once(distances.device, 3 * distances.nbytes, max(1, HESSIAN_BYTES // distances.nbytes), len(etas))
    solved = {}
    for first in range(0, len(etas), together):
        widths = etas[first : first + together]
        hessian, linear = regression_terms(distances, uncertainty, widths)
        weights = solve_box_qp(hessian, linear, diagonal=penalty, solver=cells[0].solver)
        residuals = Problems(hessian[:, 0], linear, penalty).residual(weights).tolist()
        weights = weights.new_zeros(*weights.shape[:2], len(targets)).masked_scatter_(distinct, weights)
        for i, eta in enumerate(widths):
            for j, lam in enumerate(lams):
                solved[eta, lam] = weights[i, j], eta, residuals[i][j]
    return [Solution(*solved[point], is_copy) for point in points]


def _solve_locally(points: Tensor, targets: Tensor, listed: Tensor, cells: Sequence[CpalLr]) -> list[Solution]:
    """Items that are not listed get no weight. The residual of the whole problem is unknown."""
    say_once(f"CPAL-LR is approximate here: it weighs {len(listed)} of the pool's items, each among its neighbours.")
    near = Neighbourhoods.of(points, listed, cells[0].k)
    etas = [cell.width(near.auto_eta) for cell in cells]
    weights = [near.weights(targets, eta, cell.lam) for eta, cell in zip(etas, cells, strict=True)]
    return [Solution(each, eta, math.nan, near.is_copy) for each, eta in zip(weights, etas, strict=True)]


@default_modes
def relevance(
    embeddings: Array,
    uncertainty: Array,
    eta: float | Literal["auto"] = "auto",
    lam: float = 0.3,
    k: int = 10,
    *,
    eta_scale: float = 1.0,
    solver: Solver = "newton",
) -> Tensor:
    """The weights of Eq. 6, on the embeddings as given. A batch is the items with the largest.

    Above 10,000 items they are approximate, and only the 20,000 least sure get any; see `CpalLr`.

    Args:
        embeddings: (n, d); they are not normalised here.
        uncertainty: (n,) in [0, 1], larger for less sure items.
        eta, lam, k, eta_scale, solver: see `CpalLr`.

    Returns:
        (n,) float64 weights in [0, 1].

    Example:
        >>> relevance([[0.0], [5.0], [9.0]], [0.25, 1.0, 0.5], eta=0.01, lam=0).tolist()
        [0.25, 1.0, 0.5]
    """
    setting = CpalLr(eta, eta_scale, lam, k, solver)
    points = as_finite(embeddings, "embeddings", 2)
    targets = as_finite(uncertainty, "uncertainty", 1).to(points.device, torch.float64)
    require(len(targets) == len(points), f"Got {len(points)} embeddings but {len(targets)} uncertainties.")
    if not len(points):
        return returned_to(embeddings, targets)
    if len(points) > setting.exact_up_to:
        listed = targets.argsort(descending=True, stable=True)[: setting.working_set]
        [solution] = _solve_locally((points - points.mean(0)).float(), targets, listed, [setting])
    else:
        no_copies = torch.zeros_like(targets, dtype=torch.bool)
        [solution] = _solve_exactly(squared_distances(points), targets, no_copies, [setting])
    return returned_to(embeddings, solution.weights)
