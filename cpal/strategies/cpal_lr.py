"""CPAL-LR: label the items that best explain the pool's uncertainty. Equation numbers are those of its paper."""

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
from cpal.numerics.memory import block_size
from cpal.numerics.modes import default_modes
from cpal.numerics.qp_problem import Problems
from cpal.numerics.qpth_backend import require_qpth
from cpal.numerics.tensors import Array, argsort_descending, as_finite, row_blocks, to_device_of
from cpal.progress import progress, warn_once
from cpal.strategies.large_pools import MAX_PAIRWISE_ITEMS
from cpal.strategies.neighbourhoods import Neighbourhoods
from cpal.strategies.pool import DENSE_LIMIT, Pool, Strategy

WEIGHT_DECIMALS = 6
"""Weights that agree to this many places tie, so that solver noise does not order a batch."""
HESSIAN_BYTES = 2**30
"""On the CPU, the Hessians of a grid are solved together up to this much memory."""
HESSIAN_BLOCK_ROWS = 1024
"""The number of a Hessian's rows that one matrix product gives."""


@dataclass(frozen=True)
class Solution:
    """The solution of Eq. 6 for one `CpalLr`."""

    weights: Tensor
    """(m,) in [0, 1]."""
    eta: float
    """The kernel's width as a number, with `eta_scale` applied."""
    residual: float
    """The solver's projected-gradient residual; NaN for an approximate solution."""
    is_copy: Tensor
    """(m,) whether an item repeats another's embedding, and so was left out."""


@dataclass(frozen=True)
class CpalLr(Strategy):
    """Pick the items with the largest weights `w = argmin ||Qw - y||^2 + lam ||Dw||^2` on [0, 1] (Eq. 6).

    y is the items' conformal uncertainty, Q a Gaussian kernel between them, and D says how isolated each one is. So
    similar items share their weight, and outliers get little. From Matiz and Barner (2020).

    Args:
        eta: the width of the kernel `exp(-squared distance / eta)`: the larger, the more a batch spreads out. With
            "auto", the kernel's median row sums to 0.1 without its diagonal entry.
        eta_scale: multiplies `eta`, so that a sweep can vary an automatic width.
        lam: the penalty on isolated items.
        k: an item's isolation is its summed squared distance to this many nearest neighbours.
        solver: "newton", or "qpth", which needs that package.
        exact_up_to: in a larger pool, each item's weight comes from Eq. 6 on its own nearest neighbours alone.
        working_set: in such a pool, only this many of the most uncertain items get a weight.

    Example:
        >>> import cpal
        >>> points = [[0.0], [0.1], [9.0], [9.1]]
        >>> outputs = [[0.5, 0.5], [0.6, 0.4], [0.7, 0.3], [0.9, 0.1]]
        >>> cpal.select("cpal_lr", 2, embeddings=points, outputs=outputs, eta=1.0, lam=0).tolist()
        [0, 2]
    """

    eta: float | Literal["auto"] = "auto"
    eta_scale: float = 1.0
    lam: float = 0.3
    k: int = 10
    solver: Solver = "newton"
    exact_up_to: int = MAX_PAIRWISE_ITEMS
    working_set: int = 20_000
    grid_settings = ("eta_scale", "lam")

    def __post_init__(self) -> None:
        is_positive = isinstance(self.eta, Real) and 0 < float(self.eta) < math.inf
        require(is_positive or self.eta == "auto", f"eta must be 'auto' or a number above 0, got {self.eta}.")
        require(0 < self.eta_scale < math.inf, f"eta_scale must be above 0, got {self.eta_scale}.")
        require(0 <= self.lam < math.inf, f"lam must be 0 or more, got {self.lam}.")
        require_positive(self, "k", "working_set")
        require(self.exact_up_to <= DENSE_LIMIT, f"exact_up_to must be at most {DENSE_LIMIT}, got {self.exact_up_to}.")
        if self.solver == "qpth":
            require_qpth()

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        solution = self.solution(pool)
        order = argsort_descending(~solution.is_copy, solution.weights, pool.uncertainty, -pool.margin, rng=rng)
        return pool.ids[order[:size]]

    @classmethod
    def prepare_together(cls, pool: Pool, strategies: Sequence[CpalLr]) -> None:
        """Solve Eq. 6 for a whole grid of settings at once.

        Exact copies enter Eq. 6 once and get no weight of their own: they would split their original's
        weight evenly, and a batch would hold all of them or none.
        """
        cached = _cached_solutions(pool)
        # Within a group, only the kernel's width and the penalty differ.
        groups: dict[tuple[int, Solver, int | None], list[CpalLr]] = defaultdict(list)
        for strategy in dict.fromkeys(strategies):
            if strategy not in cached:
                working_set = strategy.working_set if len(pool) > strategy.exact_up_to else None
                groups[strategy.k, strategy.solver, working_set].append(strategy)
        for (_, _, working_set), group in groups.items():
            if working_set is None:
                solutions = _solve_exactly(pool.embeddings, pool.uncertainty, group, leave_out_copies=True)
            else:
                order = argsort_descending(pool.uncertainty, -pool.margin, rng=torch.Generator().manual_seed(0))
                solutions = _solve_locally(pool.embeddings, pool.uncertainty, order[:working_set], group)
            for strategy, solution in zip(group, solutions, strict=True):
                cached[strategy] = replace(solution, weights=solution.weights.round(decimals=WEIGHT_DECIMALS))

    def diagnostics(self, pool: Pool, picks: Tensor) -> dict[str, float]:
        """The kernel's width as a number, the solver's residual, and how many picks had no weight."""
        solution = self.solution(pool)
        picked_weights = solution.weights[torch.isin(pool.ids, picks)]
        return {"eta": solution.eta, "residual": solution.residual, "unweighted": int((picked_weights == 0).sum())}

    def solution(self, pool: Pool) -> Solution:
        """Solve Eq. 6, unless the pool's cache has the answer.

        Args:
            pool: as in `select`.
        """
        self.prepare_together(pool, [self])
        return _cached_solutions(pool)[self]


def _cached_solutions(pool: Pool) -> dict[CpalLr, Solution]:
    return pool.cache.remember("solutions of Eq. 6", dict)


def _kernel_width(strategy: CpalLr, automatic: float) -> float:
    eta = automatic if strategy.eta == "auto" else strategy.eta
    return eta * strategy.eta_scale


def regression_terms(
    distances: Tensor, uncertainty: Tensor, etas: Sequence[float], overwrite: bool = False
) -> tuple[Tensor, Tensor]:
    """The Hessians `QQ` (etas, 1, n, n) and linear terms `Qy` (etas, 1, n) of Eq. 6, without the penalty.

    With `overwrite`, a single Hessian takes the place of the distances, so that only one large matrix is held.
    """
    distances = distances[None, None]
    out = distances if overwrite and len(etas) == 1 else None
    matrices = gaussian_kernel(distances, distances.new_tensor(etas)[:, None, None, None], out)
    linear = matrices @ uncertainty
    # Both are symmetric, so a Hessian's upper rows need no earlier row of its kernel, and can replace them.
    blocks = list(row_blocks(len(uncertainty), 1, HESSIAN_BLOCK_ROWS))
    for rows in progress(blocks, "Eq. 6"):
        matrices[..., rows, rows.start :] = matrices[..., rows, :] @ matrices[..., rows.start :, :].mT
    for rows in blocks[1:]:
        matrices[..., rows, : rows.start] = matrices[..., : rows.start, rows].mT.clone()
    return matrices, linear


def _solve_exactly(
    points: Tensor, uncertainty: Tensor, strategies: Sequence[CpalLr], leave_out_copies: bool
) -> list[Solution]:
    """For (m, d) points, a solution for each of some strategies that share `k` and `solver`."""
    distances = squared_distances(points)
    is_copy = torch.zeros_like(uncertainty, dtype=torch.bool)
    if leave_out_copies:
        is_copy = (distances == 0).tril_(-1).any(1)  # of an earlier item
    is_distinct = ~is_copy
    if not is_distinct.all():
        kept = is_distinct.nonzero()[:, 0]
        distances = distances[kept[:, None], kept]
    uncertainty = uncertainty[is_distinct]
    needs_automatic = any(strategy.eta == "auto" for strategy in strategies)
    automatic = auto_eta(distances) if needs_automatic else math.nan
    settings = [(_kernel_width(strategy, automatic), strategy.lam) for strategy in strategies]
    all_etas = sorted({eta for eta, _ in settings})
    lams = sorted({lam for _, lam in settings})
    penalty = distances.new_tensor(lams)[:, None] * isolation(distances, strategies[0].k).square()

    # Beside its Hessian, each width needs the solver's copy in single precision, and room to factorise a part.
    bytes_per_eta = 3 * distances.nbytes
    etas_on_a_cpu = max(1, HESSIAN_BYTES // distances.nbytes)
    together = block_size(distances.device, bytes_per_eta, etas_on_a_cpu, len(all_etas))
    solutions = {}
    for first in range(0, len(all_etas), together):
        etas = all_etas[first : first + together]
        hessian, linear = regression_terms(distances, uncertainty, etas, overwrite=etas[-1] == all_etas[-1])
        distinct_weights = solve_box_qp(hessian, linear, diagonal=penalty, solver=strategies[0].solver)
        residuals = Problems(hessian[:, 0], linear, penalty).residual(distinct_weights).tolist()
        weights = distinct_weights.new_zeros(len(etas), len(lams), len(is_copy))
        weights.masked_scatter_(is_distinct, distinct_weights)
        for i, eta in enumerate(etas):
            for j, lam in enumerate(lams):
                solutions[eta, lam] = Solution(weights[i, j], eta, residuals[i][j], is_copy)
    return [solutions[setting] for setting in settings]


def _solve_locally(
    points: Tensor, uncertainty: Tensor, candidates: Tensor, strategies: Sequence[CpalLr]
) -> list[Solution]:
    """Approximate solutions for strategies that share `k`. Of the (m, d) points, only the candidates get a weight."""
    count = len(candidates)
    warn_once(f"CPAL-LR is approximate here: it weighs {count} of the pool's items, each among its neighbours.")
    neighbourhoods = Neighbourhoods.of(points, candidates, strategies[0].k)
    solutions = []
    for strategy in strategies:
        eta = _kernel_width(strategy, neighbourhoods.auto_eta)
        weights = neighbourhoods.weights(uncertainty, eta, strategy.lam)
        solutions.append(Solution(weights, eta, residual=math.nan, is_copy=neighbourhoods.is_copy))
    return solutions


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
    """CPAL-LR's weights `w = argmin ||Qw - y||^2 + lam ||Dw||^2` on [0, 1]. A batch is the items with the largest.

    This is Eq. 6 of Matiz and Barner (2020): y is the uncertainty, Q a Gaussian kernel, and D says how isolated each
    item is. Above 10,000 items the weights are approximate, and only the 20,000 most uncertain items get any.

    Args:
        embeddings: (n, d); they are not normalised here.
        uncertainty: (n,) in [0, 1], larger for more uncertain items.
        eta: the width of the kernel `exp(-squared distance / eta)`: the larger, the more a batch spreads out. With
            "auto", the kernel's median row sums to 0.1 without its diagonal entry.
        lam: the penalty on isolated items.
        k: an item's isolation is its summed squared distance to this many nearest neighbours.
        eta_scale: multiplies `eta`, an automatic one too.
        solver: "newton", or "qpth", which needs that package.

    Returns:
        (n,) float64 weights in [0, 1].

    Example:
        >>> relevance([[0.0], [5.0], [9.0]], [0.25, 1.0, 0.5], eta=0.01, lam=0).tolist()
        [0.25, 1.0, 0.5]
    """
    strategy = CpalLr(eta, eta_scale, lam, k, solver)
    points = as_finite(embeddings, "embeddings", 2)
    targets = as_finite(uncertainty, "uncertainty", 1).to(points.device, torch.float64)
    require(len(targets) == len(points), f"Got {len(points)} embeddings but {len(targets)} uncertainties.")
    if not len(points):
        return to_device_of(embeddings, targets)
    if len(points) > strategy.exact_up_to:
        candidates = targets.argsort(descending=True, stable=True)[: strategy.working_set]
        centred = (points - points.mean(0)).float()
        [solution] = _solve_locally(centred, targets, candidates, [strategy])
    else:
        [solution] = _solve_exactly(points, targets, [strategy], leave_out_copies=False)
    return to_device_of(embeddings, solution.weights)
