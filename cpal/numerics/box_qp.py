"""Solve argmin w'Hw/2 - b'w on [0, 1], and never return an answer that has not been checked."""

from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from cpal.errors import InputError, SolverError, require, suggest
from cpal.numerics.modes import default_modes
from cpal.numerics.qp_interior import solve_robustly
from cpal.numerics.qp_newton import newton, projected_gradient
from cpal.numerics.qp_problem import Problems, projected_residual
from cpal.numerics.qpth_backend import solve_with_qpth
from cpal.numerics.tensors import Array, as_finite, as_tensor, returned_to

Solver = Literal["newton", "qpth"]


@default_modes
def solve_box_qp(hessian: Array, linear: Array, *, diagonal: Array | None = None, solver: Solver = "newton") -> Tensor:
    """Minimise `w'(H + diag(diagonal))w / 2 - b'w` over `0 <= w <= 1`.

    Leading dimensions are batch dimensions and broadcast. Problems along the last of them share each
    matrix product if they share a Hessian, so a grid is cheapest as `hessian` (etas, 1, n, n) with
    `diagonal` (lambdas, n).

    Args:
        hessian: (..., n, n) symmetric and positive semi-definite; it may be singular.
        linear: (..., n) the vector b.
        diagonal: (..., n) non-negative values added to the Hessian's diagonal.
        solver: "newton" is projected gradient with a Newton finish; "qpth" needs the extra of that name.

    Returns:
        (..., n) float64 on the Hessian's device, with a projected-gradient residual of at most 1e-9
        once the objective is divided by the largest magnitude in b.

    Raises:
        SolverError: if no method reaches that residual.

    Example:
        >>> solve_box_qp(torch.eye(3), torch.tensor([0.5, 3.0, -1.0])).tolist()
        [0.5, 1.0, 0.0]
    """
    require(solver in get_args(Solver), f"Unknown solver {solver!r}. {suggest(solver, get_args(Solver))}")
    matrix = as_tensor(hessian).double()
    b = as_finite(linear, "linear").to(matrix)
    extra = torch.zeros_like(b) if diagonal is None else as_finite(diagonal, "diagonal").to(matrix)
    batch, n = _batch_shape(matrix, b, extra), b.shape[-1]
    if not batch.numel() * n:
        return returned_to(hessian, b.new_zeros(*batch, n))
    shared = bool(batch) and matrix.shape[-3:-2] in ((), (1,))
    cells = batch[-1] if shared else 1
    matrix = matrix.expand(*((*batch[:-1], 1) if shared else batch), n, n).reshape(-1, n, n)
    b, extra = (each.expand(*batch, n).reshape(-1, cells, n) for each in (b, extra))
    problems = Problems(matrix, b, extra)
    _check_hessians(matrix)

    start = solve_with_qpth(problems).nan_to_num() if solver == "qpth" else projected_gradient(problems)
    return returned_to(hessian, _finish(problems, start).reshape(*batch, n))


def box_qp_residual(hessian: Tensor, linear: Tensor, w: Tensor) -> Tensor:
    """(...,) the largest move of a unit projected-gradient step from w; 0 only at the optimum."""
    return projected_residual(w, (hessian @ w[..., None])[..., 0] - linear)


def _batch_shape(hessian: Tensor, linear: Tensor, diagonal: Tensor) -> torch.Size:
    shapes = f"got hessian {tuple(hessian.shape)} and linear {tuple(linear.shape)}"
    square = linear.ndim and hessian.shape[-2:] == linear.shape[-1:] * 2 == diagonal.shape[-1:] * 2
    require(square, f"The shapes must be (..., n, n) and (..., n); {shapes}.")
    try:
        return torch.Size(np.broadcast_shapes(hessian.shape[:-2], linear.shape[:-1], diagonal.shape[:-1]))
    except ValueError:
        raise InputError(f"The batch dimensions do not broadcast; {shapes}.") from None


def _check_hessians(hessians: Tensor) -> None:
    """Two products with one vector show NaN and asymmetry, for less than a pass of comparisons would cost."""
    probe = torch.arange(1, hessians.shape[-1] + 1).to(hessians).sin()
    left, right, diagonals = probe @ hessians, hessians @ probe, hessians.diagonal(dim1=1, dim2=2)
    require(left.isfinite().all(), "hessian holds NaN or infinity; every value must be finite.")
    symmetric = (left - right).norm(dim=1) <= 1e-5 * diagonals.abs().sum(1)
    require(symmetric.all() and (diagonals >= 0).all(), "hessian must be symmetric and positive semi-definite.")


def _finish(problems: Problems, start: Tensor) -> Tensor:
    w = newton(problems, start)
    if not (unsolved := problems.unsolved(w)).any():
        return w
    w = solve_robustly(problems, torch.where(unsolved[..., None], start, w), unsolved)
    if (unsolved := problems.unsolved(w)).any():
        w = torch.where(unsolved[..., None], newton(problems, w), w)
    if problems.unsolved(w).any():
        raise SolverError(
            f"The quadratic programme did not converge (residual {problems.residual(w).max():.1e}). "
            "Its Hessian must be symmetric and positive semi-definite; in Eq. 6, raise lam or lower eta."
        )
    return w
