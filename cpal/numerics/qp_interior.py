"""A batched interior-point method for box QPs: the slow but robust fallback where Newton's steps cycle."""

import torch
from torch import Tensor

from cpal.numerics.qp_problem import TOLERANCE, Problems, cholesky_solver, projected_residual

MAX_COUPLING = 1.8
"""A variable is weakly coupled if the absolute sum of its Hessian's row is below this multiple of its diagonal."""
STEP_FRACTION = 0.995
"""How much of the way to the boundary a step may go."""


def solve_by_interior_point(problems: Problems, w: Tensor, wanted: Tensor) -> Tensor:
    """A copy of w in which the problems that the (groups, group size) mask marks are solved afresh."""
    n = w.shape[-1]
    solutions = w.flatten(0, 1).clone()
    for indices in wanted.flatten().nonzero()[:, 0].split(problems.submatrix_batch_size(n)):
        scale = problems.scale.flatten(0, 1)[indices]
        all_variables = torch.arange(n, device=w.device).expand(len(indices), n)
        hessians = problems.submatrices(indices, all_variables).div_(scale[..., None])
        linear = problems.linear.flatten(0, 1)[indices] / scale
        solutions[indices] = _eliminate_and_solve(hessians, linear, solutions[indices])
    return solutions.view_as(w)


def _eliminate_and_solve(hessians: Tensor, linear: Tensor, w: Tensor, max_rounds: int = 6) -> Tensor:
    """Shrink the problems before `_interior_point` solves them. Changes the (k, n, n) Hessians.

    Weakly coupled variables that lie inside the box at (k, n) w are taken as unbounded and eliminated, equally
    many of each problem. One that then leaves the box keeps its bounds in the next round. After the last round,
    none is eliminated.
    """
    diagonals = hessians.diagonal(dim1=1, dim2=2)
    diagonals.add_(1e-14 * diagonals.amax(1, keepdim=True))  # keeps a singular Hessian solvable
    is_weakly_coupled = torch.linalg.vector_norm(hessians, 1, dim=2) < MAX_COUPLING * diagonals
    is_unbounded = (w > 0) & (w < 1) & is_weakly_coupled
    for _ in range(max_rounds):
        order = is_unbounded.byte().argsort(dim=1, descending=True, stable=True)
        ordered = hessians.take_along_dim(order[..., None], 1).take_along_dim(order[:, None], 2)
        solved = _solve_reduced(ordered, linear.gather(1, order), unbounded=int(is_unbounded.sum(1).min()))
        w = torch.empty_like(w).scatter_(1, order, solved)
        is_outside = (w < 0) | (w > 1)
        if not is_outside.any():
            return w
        is_unbounded &= ~is_outside
    return _interior_point(hessians, linear)


def _solve_reduced(hessians: Tensor, linear: Tensor, unbounded: int) -> Tensor:
    """Solve by the Schur complement, with no bounds on the first variables, whose block is diagonally dominant."""
    head = slice(None, unbounded)
    tail = slice(unbounded, None)
    factors = torch.linalg.cholesky_ex(hessians[:, head, head].mT).L
    coupling = torch.linalg.solve_triangular(factors, hessians[:, head, tail], upper=False)
    head_linear = torch.linalg.solve_triangular(factors, linear[:, head, None], upper=False)
    schur = hessians[:, tail, tail] - coupling.mT @ coupling
    tail_linear = linear[:, tail] - (coupling.mT @ head_linear)[..., 0]
    tail_w = _interior_point(schur, tail_linear)
    head_w = torch.linalg.solve_triangular(factors.mT, head_linear - coupling @ tail_w[..., None], upper=True)
    return torch.cat([head_w[..., 0], tail_w], dim=1)


def _interior_point(hessians: Tensor, linear: Tensor, max_steps: int = 60) -> Tensor:
    """Mehrotra's predictor-corrector method, which bad conditioning does not harm. The (k, n) `linear` is of order 1.

    The slack variables are (2, k, n): the distances to the lower bound, which are w itself, and to the upper one.
    """
    if linear.numel() == 0:
        return torch.empty_like(linear)

    def gradient_at(w: Tensor) -> Tensor:
        return (w[:, None] @ hessians)[:, 0] - linear

    def step(target: Tensor | float) -> tuple[Tensor, Tensor]:
        """Newton's step towards `slack * dual = target`, shortened so that both stay positive."""
        slack_move = signs * solve((signs * target / slack).sum(0) - gradient)
        dual_move = (target - dual * slack_move) / slack - dual
        largest_decrease = torch.maximum(-slack_move / slack, -dual_move / dual).amax((0, 2), keepdim=True)
        length = STEP_FRACTION / largest_decrease.clamp(min=STEP_FRACTION)
        return length * slack_move, length * dual_move

    signs = linear.new_tensor([1.0, -1.0])[:, None, None]
    slack = linear.new_full((2, *linear.shape), 0.5)
    dual = (signs * gradient_at(slack[0])).clamp(min=0) + 0.1
    for _ in range(max_steps):
        gradient = gradient_at(slack[0])
        running = projected_residual(slack[0], gradient)[:, None] > TOLERANCE / 4
        if not running.any():
            break
        solve = cholesky_solver(hessians.clone(), (dual / slack).sum(0))
        gap = (slack * dual).mean((0, 2), keepdim=True)
        slack_move, dual_move = step(0.0)  # the predictor
        predicted_gap = ((slack + slack_move) * (dual + dual_move)).mean((0, 2), keepdim=True)
        centring = (predicted_gap / gap) ** 3
        slack_move, dual_move = step(centring * gap - slack_move * dual_move)  # the corrector
        slack = torch.where(running, slack + slack_move, slack)
        dual = torch.where(running, dual + dual_move, dual)
    return slack[0].clamp(0, 1)
