"""The robust way to solve box QPs, for the cells in which Newton's steps cycle. It too works on a batch."""

import torch
from torch import Tensor

from cpal.numerics.qp_problem import TOLERANCE, Problems, factorise, projected_residual


def solve_robustly(problems: Problems, w: Tensor, wanted: Tensor) -> Tensor:
    """`w` with the wanted (groups, cells) solved afresh."""
    n = w.shape[-1]
    solutions = w.flatten(0, 1).clone()
    for cells in wanted.flatten().nonzero()[:, 0].split(problems.cells_at_once(n)):
        scale = problems.scale.flatten(0, 1)[cells]
        everything = torch.arange(n, device=w.device).expand(len(cells), n)
        hessians = problems.blocks(cells, everything).div_(scale[..., None])
        solutions[cells] = eliminate_and_solve(hessians, problems.linear.flatten(0, 1)[cells] / scale, solutions[cells])
    return solutions.view_as(w)


def eliminate_and_solve(hessians: Tensor, linear: Tensor, w: Tensor, max_rounds: int = 6) -> Tensor:
    """Let `interior_point` work on the troublesome variables alone. Changes the (k, n, n) Hessians.

    Variables that lie well inside the box are taken as unbounded and eliminated, equally many of each problem.
    Any of them that then leaves the box joins the others, and the last round keeps them all.
    """
    diagonals = hessians.diagonal(dim1=1, dim2=2)
    diagonals.add_(1e-14 * diagonals.amax(1, keepdim=True))
    # Variables that are strongly coupled to another are the ones that swing.
    inside = (w > 0) & (w < 1) & (torch.linalg.vector_norm(hessians, 1, dim=2) < 1.8 * diagonals)
    for _ in range(max_rounds):
        order = inside.byte().argsort(dim=1, descending=True, stable=True)
        ordered = hessians.take_along_dim(order[..., None], 1).take_along_dim(order[:, None], 2)
        solved = _solve_reduced(ordered, linear.gather(1, order), easy=int(inside.sum(1).min()))
        w = torch.empty_like(w).scatter_(1, order, solved)
        outside = (w < 0) | (w > 1)
        if not outside.any():
            return w
        inside &= ~outside
    return interior_point(hessians, linear)


def _solve_reduced(hessians: Tensor, linear: Tensor, easy: int) -> Tensor:
    """Without bounds on the first `easy` variables, whose block is diagonally dominant."""
    factors = torch.linalg.cholesky_ex(hessians[:, :easy, :easy].mT).L
    coupling = torch.linalg.solve_triangular(factors, hessians[:, :easy, easy:], upper=False)
    pull = torch.linalg.solve_triangular(factors, linear[:, :easy, None], upper=False)
    schur = hessians[:, easy:, easy:] - coupling.mT @ coupling
    hard = interior_point(schur, linear[:, easy:] - (coupling.mT @ pull)[..., 0])
    eliminated = torch.linalg.solve_triangular(factors.mT, pull - coupling @ hard[..., None], upper=True)[..., 0]
    return torch.cat([eliminated, hard], dim=1)


def interior_point(hessians: Tensor, linear: Tensor, max_steps: int = 60) -> Tensor:
    """Mehrotra's predictor and corrector: slow, but indifferent to conditioning. The (k, n) `linear` is of order 1."""

    def gradient_at(w: Tensor) -> Tensor:
        return (w[:, None] @ hessians)[:, 0] - linear

    def step(target: Tensor | float) -> tuple[Tensor, Tensor]:
        """Towards slack * dual = target, as far as both stay positive."""
        slack_move = signs * solve((signs * target / slack).sum(0) - gradient)
        dual_move = (target - dual * slack_move) / slack - dual
        steepest = torch.maximum(-slack_move / slack, -dual_move / dual).amax((0, 2), keepdim=True)
        length = 0.995 / steepest.clamp(min=0.995)
        return length * slack_move, length * dual_move

    signs = linear.new_tensor([1.0, -1.0])[:, None, None]
    slack = linear.new_full((2, *linear.shape), 0.5)  # distances to the lower and the upper bound
    dual = (signs * gradient_at(slack[0])).clamp(min=0) + 0.1
    for _ in range(max_steps if linear.numel() else 0):
        gradient = gradient_at(slack[0])
        running = projected_residual(slack[0], gradient)[:, None] > TOLERANCE / 4
        if not running.any():
            break
        solve = factorise(hessians.clone(), (dual / slack).sum(0))
        gap = (slack * dual).mean((0, 2), keepdim=True)
        slack_move, dual_move = step(0.0)
        centring = (((slack + slack_move) * (dual + dual_move)).mean((0, 2), keepdim=True) / gap) ** 3
        slack_move, dual_move = step(centring * gap - slack_move * dual_move)
        slack = torch.where(running, slack + slack_move, slack)
        dual = torch.where(running, dual + dual_move, dual)
    return slack[0].clamp(0, 1)
