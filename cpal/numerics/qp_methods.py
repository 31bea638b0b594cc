"""Methods for a box-constrained quadratic programme, from the cheapest to the most robust."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

TOLERANCE = 1e-9
TINY = 1e-300
PATIENCE = 3
"""Newton's method is cycling once so many steps in a row fail to settle more variables."""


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
        return (w @ self.hessian).addcmul_(self.diagonal, w)

    def gradient(self, w: Tensor) -> Tensor:
        return self.times(w).sub_(self.linear)

    def residual(self, w: Tensor) -> Tensor:
        return projected_residual(w, self.gradient(w) / self.scale)


def projected_gradient(problems: Problem, steps: int = 60) -> Tensor:
    """Accelerated steps on all problems at once. They only find which bounds hold, so single precision will do."""
    size = problems.hessian.diagonal(dim1=1, dim2=2).amax() + problems.diagonal.amax() + TINY
    extreme = not 1e-12 < size < 1e12
    rough = (
        problems if extreme else Problem(problems.hessian.float(), problems.linear.float(), problems.diagonal.float())
    )
    row_sums = torch.linalg.vector_norm(rough.hessian, 1, dim=-1)
    # The diagonal matrix of absolute row sums dominates the Hessian, so these steps never overshoot.
    step = 1 / (row_sums[:, None] + rough.diagonal).clamp_(min=torch.finfo(row_sums.dtype).tiny)
    w = ahead = (rough.linear * step).clamp_(0, 1)
    for age in range(steps):
        moved = torch.addcmul(ahead, step, rough.gradient(ahead), value=-1).clamp_(0, 1)
        w, ahead = moved, torch.lerp(w, moved, 1 + age / (age + 3))
    return w.double()


def newton(problem: Problem, w: Tensor, max_steps: int = 30) -> Tensor:
    """Guess which bounds hold, minimise over the other variables, and correct the guess.

    This is semismooth Newton. It takes a handful of steps but can cycle, so its answer must be checked.
    """
    curvature = (problem.hessian.diagonal() + problem.diagonal).clamp(min=TINY)
    shift = 1e-13 * curvature.max()  # keeps a singular Hessian solvable
    gradient, iterative = problem.gradient(w), True
    was_free, fewest_changes, patience = None, len(w), PATIENCE
    for _ in range(max_steps):
        if projected_residual(w, gradient / problem.scale) <= TOLERANCE / 2 and 0 <= w.min() <= w.max() <= 1:
            break
        trial = w - gradient / curvature
        is_free = (trial > 0) & (trial < 1)
        if was_free is not None:
            changes = int((is_free != was_free).sum())
            fewest_changes, patience = (
                (changes, PATIENCE) if changes < fewest_changes else (fewest_changes, patience - 1)
            )
            if not patience:
                break
        was_free = is_free
        w = torch.where(is_free, w, trial.clamp(0, 1))
        gradient, free = problem.gradient(w), is_free.nonzero()[:, 0]
        move = None
        if iterative and len(free) > max(len(w) // 2, 300):
            move = _conjugate_gradients(problem, -gradient, is_free / curvature)
            iterative = move is not None
        if move is None:
            block = problem.hessian.index_select(0, free).index_select(1, free)
            solve = _factorise(block, problem.diagonal[free] + shift)
            move = torch.zeros_like(w).index_copy_(0, free, solve(-gradient[free]))
        w = w + move
        gradient = problem.gradient(w)
    return w.nan_to_num().clamp(0, 1)


def _conjugate_gradients(problem: Problem, target: Tensor, weights: Tensor) -> Tensor | None:
    """Solve for the variables of non-zero preconditioning weight; None if a factorisation would be quicker."""
    move, left = torch.zeros_like(target), target * (weights > 0)
    direction = weights * left
    energy = float(left @ direction)
    goal = max(1e-8 * energy, float((TOLERANCE / 4 * problem.scale) ** 2 * weights[weights > 0].min()))
    for _ in range(max(50, len(target) // 20)):  # about the cost of a factorisation
        if energy <= goal:
            return move
        product = problem.times(direction)
        length = energy / max(float(direction @ product), TINY)
        move.add_(direction, alpha=length)
        left.sub_(product, alpha=length)
        scaled = weights * left
        before, energy = energy, float(left @ scaled)
        direction = scaled.add_(direction, alpha=energy / before)
    return None


def eliminate_and_solve(problem: Problem, w: Tensor, max_rounds: int = 6) -> Tensor:
    """Let `interior_point` work on the troublesome variables alone.

    Those that lie well inside the box are taken as unbounded and eliminated. Any of them that then
    leaves the box joins the others, and the last round keeps them all.
    """
    hessian, linear = (problem.hessian + problem.diagonal.diag()) / problem.scale, problem.linear / problem.scale
    hessian.diagonal().add_(1e-14 * hessian.diagonal().max())
    # Variables that are strongly coupled to another are the ones that swing.
    inside = (w > 0) & (w < 1) & (hessian.abs().sum(1) < 1.8 * hessian.diagonal())
    for _ in range(max_rounds):
        easy, hard = inside.nonzero()[:, 0], (~inside).nonzero()[:, 0]
        rows = hessian[easy]
        factor = torch.linalg.cholesky(rows[:, easy].mT)
        coupling, pull = torch.linalg.solve_triangular(
            factor, torch.cat([rows[:, hard], linear[easy, None]], 1), upper=False
        ).split([len(hard), 1], 1)
        w = torch.empty_like(w)
        w[hard] = interior_point(hessian[hard][:, hard] - coupling.T @ coupling, linear[hard] - coupling.T @ pull[:, 0])
        w[easy] = torch.linalg.solve_triangular(factor.mT, pull - coupling @ w[hard, None], upper=True)[:, 0]
        outside = (w < 0) | (w > 1)
        if not outside.any():
            return w
        inside &= ~outside
    return interior_point(hessian, linear)


def interior_point(hessian: Tensor, linear: Tensor, max_steps: int = 60) -> Tensor:
    """Mehrotra's predictor and corrector: slow, but indifferent to conditioning. `linear` is of order 1."""
    signs = linear.new_tensor([[1.0], [-1.0]])
    slack = linear.new_full((2, len(linear)), 0.5)  # distances to the lower and the upper bound
    dual = (signs * (hessian @ slack[0] - linear)).clamp(min=0) + 0.1

    def step(target: Tensor | float) -> tuple[Tensor, Tensor]:
        """Towards slack * dual = target, as far as both stay positive."""
        slack_move = signs * solve((signs * target / slack).sum(0) - gradient)
        dual_move = (target - dual * slack_move) / slack - dual
        length = 0.995 / torch.maximum(-slack_move / slack, -dual_move / dual).max().clamp(min=0.995)
        return length * slack_move, length * dual_move

    for _ in range(max_steps if len(linear) else 0):
        gradient = hessian @ slack[0] - linear
        if projected_residual(slack[0], gradient) <= TOLERANCE / 4:
            break
        solve = _factorise(hessian.clone(), (dual / slack).sum(0))
        gap, (slack_move, dual_move) = (slack * dual).mean(), step(0.0)
        centring = (((slack + slack_move) * (dual + dual_move)).mean() / gap) ** 3
        slack_move, dual_move = step(centring * gap - slack_move * dual_move)
        slack, dual = slack + slack_move, dual + dual_move
    return slack[0].clamp(0, 1)


def _factorise(matrix: Tensor, shift: Tensor) -> Callable[[Tensor], Tensor]:
    """Solves with matrix + diag(shift), or gives zeros if that is not positive definite. Changes the matrix."""
    matrix.diagonal().add_(shift)
    factor, failed = torch.linalg.cholesky_ex(matrix.mT)  # the transpose is already in LAPACK's layout

    def solve(vector: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(factor, vector[:, None], upper=False)
        return torch.linalg.solve_triangular(factor.mT, half, upper=True)[:, 0]

    return torch.zeros_like if failed else solve
