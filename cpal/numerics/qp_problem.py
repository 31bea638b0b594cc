"""A batch of box-constrained quadratic programmes (box QPs), and what all solvers for them share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cpal.numerics.memory import block_size

TOLERANCE = 1e-9
"""A problem is solved once its residual is at most this."""


def projected_residual(w: Tensor, gradient: Tensor) -> Tensor:
    """(...,) the largest move of a unit projected-gradient step from (..., n) w; 0 only at the optimum."""
    stepped = (w - gradient).clamp_(0, 1)
    return (w - stepped).abs_().amax(-1)


@dataclass(frozen=True)
class Problems:
    """Box QPs in groups. A group shares a Hessian, and each of its problems has its own linear term and diagonal.

    A point `w` has the shape (groups, group size, n).
    """

    hessian: Tensor
    """(groups, n, n)"""
    linear: Tensor
    """(groups, group size, n)"""
    diagonal: Tensor
    """(groups, group size, n) what each problem adds to its group's Hessian."""

    def __getitem__(self, groups: slice) -> Problems:
        return Problems(self.hessian[groups], self.linear[groups], self.diagonal[groups])

    @cached_property
    def scale(self) -> Tensor:
        """(groups, group size, 1) the divisor that makes a residual independent of the objective's units."""
        largest = self.linear.abs().amax(-1, keepdim=True)
        return torch.where(largest > 0, largest, 1.0)

    def hessian_product(self, w: Tensor) -> Tensor:
        """`(H + diag(diagonal)) w` for each problem."""
        return (w @ self.hessian).addcmul_(self.diagonal, w)

    def gradient(self, w: Tensor) -> Tensor:
        return self.hessian_product(w).sub_(self.linear)

    def residual(self, w: Tensor) -> Tensor:
        return projected_residual(w, self.gradient(w) / self.scale)

    def unsolved(self, w: Tensor) -> Tensor:
        """(groups, group size) bool; NaN counts as unsolved."""
        return ~(self.residual(w) <= TOLERANCE)

    def submatrices(self, indices: Tensor, variables: Tensor) -> Tensor:
        """(k, m, m) the Hessians of some problems, diagonals added, on some of their variables.

        Args:
            indices: (k,) the problems, numbered through all groups.
            variables: (k, m) the variables of each.
        """
        _, group_size, n = self.linear.shape
        k, m = variables.shape
        groups = indices // group_size
        rows = groups[:, None] * n + variables
        whole_rows = self.hessian.flatten(0, 1).index_select(0, rows.flatten()).view(k, m, n)
        matrices = whole_rows.gather(2, variables[:, None].expand(k, m, m))
        added = self.diagonal.flatten(0, 1)[indices].gather(1, variables)
        matrices.diagonal(dim1=1, dim2=2).add_(added)
        return matrices

    def submatrix_batch_size(self, variables: int) -> int:
        """How many problems' `submatrices` to hold at a time, on this number of variables each."""
        values = variables * self.linear.shape[-1]
        bytes_each = 4 * 8 * values  # four float64 matrices
        return block_size(self.linear.device, bytes_each, cpu=max(1, 2**19 // values), gpu=2**15)


def cholesky_solver(matrices: Tensor, shift: Tensor) -> Callable[[Tensor], Tensor]:
    """A function that solves `(matrix + diag(shift)) x = vector` for (k, n) vectors and these (k, n, n) matrices.

    It gives zeros where a matrix is not positive definite. The shift is added in place.
    """
    matrices.diagonal(dim1=1, dim2=2).add_(shift)
    factors, failures = torch.linalg.cholesky_ex(matrices.mT)  # the transpose is already in LAPACK's layout

    def solve(vectors: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(factors, vectors[..., None], upper=False)
        solved = torch.linalg.solve_triangular(factors.mT, half, upper=True)[..., 0]
        return solved.masked_fill_(failures[:, None] != 0, 0)

    return solve
