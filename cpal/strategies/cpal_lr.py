"""CPAL-LR (Matiz and Barner, 2020): label the items that best explain the pool's uncertainty."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import torch
from torch import Tensor

from cpal.errors import require
from cpal.numerics.box_qp import Solver, solve_box_qp
from cpal.numerics.kernels import auto_eta, gaussian_kernel, isolation, squared_distances
from cpal.numerics.qp_methods import Problem
from cpal.numerics.qpth_backend import require_qpth
from cpal.numerics.tensors import Array, as_finite, rank
from cpal.strategies.pool import DenseStrategy, Pool

WEIGHT_DECIMALS = 6
"""Weights that agree to this many places tie, so that solver noise does not order a batch."""
HESSIAN_BYTES = 2**30
"""The Hessians of a grid are solved together up to this much memory."""


@dataclass(frozen=True)
class Solution:
    """Eq. 6 at one setting."""

    weights: Tensor
    eta: float
    residual: float
    seconds: float


@dataclass(frozen=True)
class CpalLr(DenseStrategy):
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

    def __post_init__(self) -> None:
        positive = isinstance(self.eta, Real) and 0 < float(self.eta) < math.inf
        require(positive or self.eta == "auto", f"eta must be 'auto' or a number above 0, got {self.eta}.")
        require(0 < self.eta_scale < math.inf, f"eta_scale must be above 0, got {self.eta_scale}.")
        require(0 <= self.lam < math.inf, f"lam must be 0 or more, got {self.lam}.")
        require(self.k >= 1, f"k must be 1 or more, got {self.k}.")
        if self.solver == "qpth":
            require_qpth()

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        weights = self.solution(pool).weights
        return pool.ids[rank(~pool.is_copy, weights, pool.uncertainty, -pool.margin, rng=rng)[:size]]

    def solution(self, pool: Pool) -> Solution:
        solve_together(pool, [self])
        return pool.memo[self]


def solve_together(pool: Pool, settings: Sequence[CpalLr]) -> None:
    """Solve a whole grid as one batch, and leave each solution with the pool.

    Exact copies enter Eq. 6 once and get no weight of their own: they would split their original's
    weight evenly, and a batch would hold all of them or none.
    """
    families: dict[tuple[int, Solver], list[CpalLr]] = defaultdict(list)
    for setting in settings:
        if setting not in pool.memo:
            families[setting.k, setting.solver].append(setting)
    distinct = ~pool.is_copy
    for cells in families.values():
        distances = pool.distances if distinct.all() else pool.distances[distinct][:, distinct]
        for cell, solved in zip(cells, _solve(distances, pool.uncertainty[distinct], cells), strict=True):
            weights = torch.zeros_like(pool.uncertainty)
            weights[distinct] = solved.weights.round(decimals=WEIGHT_DECIMALS)
            pool.memo[cell] = Solution(weights, solved.eta, solved.residual, solved.seconds)


def regression_terms(distances: Tensor, uncertainty: Tensor, etas: Sequence[float]) -> tuple[Tensor, Tensor]:
    """The Hessians `QQ` (etas, 1, n, n) and linear terms `Qy` (etas, 1, n) of Eq. 6, without the penalty."""
    kernels = gaussian_kernel(distances, distances.new_tensor(etas)[:, None, None, None])
    return kernels @ kernels, kernels @ uncertainty


def _solve(distances: Tensor, uncertainty: Tensor, cells: Sequence[CpalLr]) -> list[Solution]:
    """Cells that share `k` and `solver`."""
    started = time.perf_counter()
    auto = auto_eta(distances) if any(cell.eta == "auto" for cell in cells) else math.nan
    points = [((auto if cell.eta == "auto" else cell.eta) * cell.eta_scale, cell.lam) for cell in cells]
    etas, lams = (sorted(set(axis)) for axis in zip(*points, strict=True))
    penalty = distances.new_tensor(lams)[:, None] * isolation(distances, cells[0].k).square()
    at_once = max(1, HESSIAN_BYTES // distances.nbytes)
    solved = {}
    for first in range(0, len(etas), at_once):
        widths = etas[first : first + at_once]
        hessian, linear = regression_terms(distances, uncertainty, widths)
        weights = solve_box_qp(hessian, linear, diagonal=penalty, solver=cells[0].solver)
        residuals = Problem(hessian[:, 0], linear, penalty).residual(weights).tolist()
        for i, eta in enumerate(widths):
            solved.update({(eta, lam): (weights[i, j], eta, residuals[i][j]) for j, lam in enumerate(lams)})
    seconds = (time.perf_counter() - started) / len(cells)
    return [Solution(*solved[point], seconds) for point in points]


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
    setting.check(len(points))
    return _solve(squared_distances(points), targets, [setting])[0].weights if len(points) else targets
