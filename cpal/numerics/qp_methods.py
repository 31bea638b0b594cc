"""Three methods for a box-constrained quadratic programme, from the cheapest to the most robust."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cpal.errors import require

TOLERANCE = 1e-9
STEPS_PER_CHECK = 10
TINY = 1e-300


def projected_residual(w: Tensor, gradient: Tensor) -> Tensor:
    """The largest move of a unit projected-gradient step."""
    return (w - (w - gradient).clamp_(0, 1)).abs_().amax(-1)


@dataclass(frozen=True)
class Problem:
    """One problem, (n, n) with (n,), or groups that share a Hessian, (groups, n, n) with (groups, cells, n)."""

    hessian: Tensor
    linear: Tensor
    diagonal: Tensor

    def one(self, group: int, cell: int) -> "Problem":
        return Problem(self.hessian[group], self.linear[group, cell], self.diagonal[group, cell])

    @cached_property
    def scale(self) -> Tensor:
        """Dividing by this makes the residual independent of the objective's units."""
        largest = self.linear.abs().amax(-1, keepdim=True)
        return torch.where(largest > 0, largest, 1.0)

    def times(self, w: Tensor) -> Tensor:
        return (w @ self.hessian.mT).addcmul_(self.diagonal, w)

    def gradient(self, w: Tensor) -> Tensor:
        return self.times(w).sub_(self.linear)

    def residual(self, w: Tensor) -> Tensor:
        return projected_residual(w, self.gradient(w) / self.scale)


def projected_gradient(problems: Problem, max_checks: int = 30) -> Tensor:
    """Accelerated steps on all problems at once, for as long as they beat Newton's method on cost."""
    row_sums = torch.linalg.vector_norm(problems.hessian, 1, dim=-1)
    require(row_sums.isfinite().all(), "hessian holds NaN or infinity; every value must be finite.")
    # The diagonal matrix of absolute row sums dominates the Hessian, so these steps never overshoot.
    step = 1 / (row_sums[:, None] + problems.diagonal).clamp_(min=TINY)
    w = ahead = (problems.linear * step).clamp_(0, 1)
    age = torch.zeros_like(problems.scale)
    previous = torch.full_like(problems.scale[..., 0], torch.inf)
    for check in range(max_checks):
        for _ in range(STEPS_PER_CHECK):
            gradient = problems.gradient(ahead)
            start, moved = ahead, torch.addcmul(ahead, step, gradient, value=-1).clamp_(0, 1)
            move = moved - w
            downhill = ((start - moved) * move).sum(-1, keepdim=True) <= 0
            age = (age + 1) * downhill  # momentum restarts once it points uphill
            w, ahead = moved, torch.addcmul(moved, age / (age + 3), move)
        residual = projected_residual(start, gradient / problems.scale)
        promising = (residual < previous / 4) | (check < 3)
        if not (promising & (residual > TOLERANCE / 2)).any():
            break
        previous = residual
    return w


def projected_newton(problem: Problem, w: Tensor, max_steps: int = 40) -> Tensor:
    """Damped Newton steps on the variables that no bound holds, each with a projected search."""
    lengths = 0.5 ** torch.arange(12, dtype=w.dtype, device=w.device)[:, None]
    floor = 1e-13 * (problem.hessian.diagonal() + problem.diagonal).max() + TINY
    damping = 1e-3
    for _ in range(max_steps):
        gradient = problem.gradient(w)
        residual = projected_residual(w, gradient / problem.scale)
        if residual <= TOLERANCE:
            break
        held = ((w <= 0) & (gradient > 0)) | ((w >= 1) & (gradient < 0))
        free = (~held).nonzero()[:, 0]
        curvature = problem.hessian.index_select(0, free).index_select(1, free)
        curvature.diagonal().add_(problem.diagonal[free])
        # Damping keeps a singular Hessian solvable, and fades with the residual.
        shift = floor + damping * residual * problem.scale
        direction = _solve_shifted(curvature, shift, -gradient[free])
        candidates = (w[free] + lengths * direction).clamp_(0, 1)
        moves = candidates - w[free]
        change = (torch.addmm(gradient[free], moves, curvature, alpha=0.5) * moves).sum(1)
        best = int(change.argmin())
        if change[best] < 0:
            w = w.index_copy(0, free, candidates[best])
        damping *= 0.3 if best == 0 and change[best] < 0 else 5
    return w


def interior_point(problem: Problem, max_steps: int = 80) -> Tensor:
    """A primal-dual path-following method: slow, but indifferent to conditioning."""
    hessian = (problem.hessian + problem.diagonal.diag()) / problem.scale
    linear = problem.linear / problem.scale
    floor = 1e-14 * hessian.diagonal().max()
    signs = linear.new_tensor([[1.0], [-1.0]])
    slack = linear.new_full((2, len(linear)), 0.5)  # distances to the lower and the upper bound
    dual = (signs * (hessian @ slack[0] - linear)).clamp(min=0) + 1
    for _ in range(max_steps):
        gradient = hessian @ slack[0] - linear
        if projected_residual(slack[0], gradient) <= TOLERANCE / 10:
            break
        target = 0.1 * (slack * dual).mean()
        pull = (signs * target / slack).sum(0) - gradient
        slack_move = signs * _solve_shifted(hessian, floor + (dual / slack).sum(0), pull)
        dual_move = (target - dual * slack_move) / slack - dual
        steepest = torch.maximum(-slack_move / slack, -dual_move / dual).max()
        length = 0.99 / steepest.clamp(min=0.99)
        slack, dual = slack + length * slack_move, dual + length * dual_move
    return (slack[0] - gradient * TOLERANCE).clamp(0, 1)


def _solve_shifted(matrix: Tensor, shift: Tensor, vector: Tensor) -> Tensor:
    """(matrix + diag(shift))^-1 vector, or zeros if that sum is not positive definite."""
    shifted = matrix.clone()
    shifted.diagonal().add_(shift)
    factor, failed = torch.linalg.cholesky_ex(shifted.mT)  # the transpose is already in LAPACK's layout
    if failed:
        return torch.zeros_like(vector)
    half = torch.linalg.solve_triangular(factor, vector[:, None], upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)[:, 0]
