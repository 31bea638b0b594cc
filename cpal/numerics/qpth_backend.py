"""qpth as a second back end for the box QP."""

from importlib.util import find_spec

import torch
from torch import Tensor

from cpal.errors import require
from cpal.numerics.qp_problem import Problems


def require_qpth() -> None:
    """Refuse early if qpth cannot be imported."""
    require(
        find_spec("qpth") and find_spec("cvxpy"),
        "solver=qpth needs qpth and cvxpy: run `pip install cvxpy` and `pip install --no-deps qpth==0.0.18`.",
    )


def qpth_minimum(hessian: Tensor, linear: Tensor) -> Tensor:
    """qpth's own answer to one float64 problem. It can be wrong without notice, so check it."""
    require_qpth()
    from qpth.qp import QPFunction

    # qpth's tolerances are absolute, and it refuses a singular Hessian.
    scale = hessian.diagonal().max().clamp(min=torch.finfo(hessian.dtype).tiny)
    identity = torch.eye(len(linear), dtype=hessian.dtype, device=hessian.device)
    constraints = torch.cat([identity, -identity])  # w <= 1 and -w <= 0
    bounds = torch.cat([torch.ones_like(linear), torch.zeros_like(linear)])
    no_equalities = linear.new_empty(0)
    regularised = hessian / scale + 1e-10 * identity
    solve = QPFunction(verbose=-1, check_Q_spd=False)
    solution = solve(regularised, -linear / scale, constraints, bounds, no_equalities, no_equalities)
    return solution[0].clamp(0, 1)


def solve_with_qpth(problems: Problems) -> Tensor:
    """(groups, group size, n) qpth's answers, one problem at a time, since it needs some twenty matrices for each."""
    solutions = []
    for hessian, linears, diagonals in zip(problems.hessian, problems.linear, problems.diagonal, strict=True):
        for linear, diagonal in zip(linears, diagonals, strict=True):
            solutions.append(qpth_minimum(hessian + diagonal.diag(), linear))
    return torch.stack(solutions).reshape(problems.linear.shape)
