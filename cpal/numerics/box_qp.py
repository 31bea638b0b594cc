"""Solve quadratic programmes on the box [0, 1], and check every answer before it is returned."""

from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from cpal.errors import InputError, SolverError, require, suggest
from cpal.numerics.modes import default_modes
from cpal.numerics.qp_interior import solve_by_interior_point
from cpal.numerics.qp_newton import newton, projected_gradient
from cpal.numerics.qp_problem import Problems, projected_residual
from cpal.numerics.qpth_backend import solve_with_qpth
from cpal.numerics.tensors import Array, as_finite, as_tensor, to_device_of

Solver = Literal["newton", "qpth"]

SYMMETRY_TOLERANCE = 1e-5
"""The asymmetry that a Hessian may have from rounding, relative to its trace."""


@default_modes
def solve_box_qp(hessian: Array, linear: Array, *, diagonal: Array | None = None, solver: Solver = "newton") -> Tensor:
    """Minimise `w'(H + diag(diagonal))w / 2 - b'w` over `0 <= w <= 1`, for one problem or a batch.

    Leading dimensions are batch dimensions and broadcast. If the problems along the last batch dimension have
    one Hessian, they share its matrix products. So a grid is cheapest as `hessian` (etas, 1, n, n) with
    `diagonal` (lambdas, n).

    Args:
        hessian: (..., n, n) the matrix H, symmetric and positive semi-definite; it may be singular.
        linear: (..., n) the vector b.
        diagonal: (..., n) non-negative values added to the Hessian's diagonal. None adds nothing.
        solver: what finds the starting point for Newton's method: "newton" takes projected gradient steps, and
            "qpth" calls that package, which is installed separately.

    Returns:
        (..., n) the minimiser, in float64 on the Hessian's device. Its projected-gradient residual is at most 1e-9
        once the objective is divided by the largest magnitude in b.

    Raises:
        InputError: if the shapes do not fit, a value is not finite, or H is asymmetric or has a negative diagonal.
        SolverError: if no method reaches that residual.

    Example:
        >>> solve_box_qp(torch.eye(3), torch.tensor([0.5, 3.0, -1.0])).tolist()
        [0.5, 1.0, 0.0]

        One Hessian with two diagonals is a batch of two problems:

        >>> solve_box_qp(torch.eye(2), [1.0, 2.0], diagonal=[[1.0, 1.0], [3.0, 3.0]]).tolist()
        [[0.5, 1.0], [0.25, 0.5]]
    """
    require(solver in get_args(Solver), f"Unknown solver {solver!r}. {suggest(solver, get_args(Solver))}")
    matrix = as_tensor(hessian).double()
    b = as_finite(linear, "linear").to(matrix)
    added = torch.zeros_like(b) if diagonal is None else as_finite(diagonal, "diagonal").to(matrix)
    batch = _batch_shape(matrix, b, added)
    n = b.shape[-1]
    if batch.numel() == 0 or n == 0:
        return to_device_of(hessian, b.new_zeros(*batch, n))

    problems = _grouped_by_hessian(matrix, b, added, batch)
    _check_hessians(problems.hessian)
    start = solve_with_qpth(problems).nan_to_num() if solver == "qpth" else projected_gradient(problems)
    return to_device_of(hessian, _refine(problems, start).reshape(*batch, n))


def box_qp_residual(hessian: Tensor, linear: Tensor, w: Tensor) -> Tensor:
    """(...,) the largest move of a unit projected-gradient step from w; 0 only at the optimum."""
    gradient = (hessian @ w[..., None])[..., 0] - linear
    return projected_residual(w, gradient)


def _batch_shape(hessian: Tensor, linear: Tensor, diagonal: Tensor) -> torch.Size:
    shapes = f"got hessian {tuple(hessian.shape)} and linear {tuple(linear.shape)}"
    size = linear.shape[-1:]
    sizes_agree = linear.ndim > 0 and hessian.shape[-2:] == (*size, *size) and diagonal.shape[-1:] == size
    require(sizes_agree, f"The shapes must be (..., n, n) and (..., n); {shapes}.")
    try:
        return torch.Size(np.broadcast_shapes(hessian.shape[:-2], linear.shape[:-1], diagonal.shape[:-1]))
    except ValueError:
        raise InputError(f"The batch dimensions do not broadcast; {shapes}.") from None


def _grouped_by_hessian(hessian: Tensor, linear: Tensor, diagonal: Tensor, batch: torch.Size) -> Problems:
    """Flatten the batch. Its last dimension becomes a group if the Hessian broadcasts along it."""
    n = linear.shape[-1]
    if len(batch) > 0 and (hessian.ndim == 2 or hessian.shape[-3] == 1):
        group_size = batch[-1]
        hessian_batch = (*batch[:-1], 1)
    else:
        group_size = 1
        hessian_batch = tuple(batch)
    return Problems(
        hessian=hessian.expand(*hessian_batch, n, n).reshape(-1, n, n),
        linear=linear.expand(*batch, n).reshape(-1, group_size, n),
        diagonal=diagonal.expand(*batch, n).reshape(-1, group_size, n),
    )


def _check_hessians(hessians: Tensor) -> None:
    """Refuse NaN and asymmetry. Two products with one vector show both, for less than comparing all entries."""
    probe = torch.arange(1, hessians.shape[-1] + 1).to(hessians).sin()
    left = probe @ hessians
    right = hessians @ probe
    diagonals = hessians.diagonal(dim1=1, dim2=2)
    require(left.isfinite().all(), "hessian holds NaN or infinity; every value must be finite.")
    symmetric = (left - right).norm(dim=1) <= SYMMETRY_TOLERANCE * diagonals.abs().sum(1)
    require(symmetric.all() and (diagonals >= 0).all(), "hessian must be symmetric and positive semi-definite.")


def _refine(problems: Problems, start: Tensor) -> Tensor:
    """Bring every problem within the tolerance: by Newton's method, then interior points, then Newton's again."""
    w = newton(problems, start)
    unsolved = problems.unsolved(w)
    if not unsolved.any():
        return w
    w = torch.where(unsolved[..., None], start, w)
    w = solve_by_interior_point(problems, w, unsolved)
    unsolved = problems.unsolved(w)
    if unsolved.any():
        w = torch.where(unsolved[..., None], newton(problems, w), w)
    if problems.unsolved(w).any():
        raise SolverError(
            f"The quadratic programme did not converge (residual {problems.residual(w).max():.1e}). "
            "Its Hessian must be symmetric and positive semi-definite; in Eq. 6, raise lam or lower eta."
        )
    return w
