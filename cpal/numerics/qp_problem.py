"""A batch of box-constrained quadratic programmes, and what all methods for them share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cpal.numerics.memory import at_once

TOLERANCE = 1e-9
TINY = 1e-300


def projected_residual(w: Tensor, gradient: Tensor) -> Tensor:
    """The largest move of a unit projected-gradient step."""
    return (w - (w - gradient).clamp_(0, 1)).abs_().amax(-1)


@dataclass(frozen=True)
class Problems:
    """Groups of cells. A group shares a Hessian, to which each of its cells adds a diagonal."""

    hessian: Tensor
    """(groups, n, n)"""
    linear: Tensor
    """(groups, cells, n)"""
    diagonal: Tensor
    """(groups, cells, n)"""

    def __getitem__(self, groups: slice) -> "Problems":
        return Problems(self.hessian[groups], self.linear[groups], self.diagonal[groups])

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

    def unsolved(self, w: Tensor) -> Tensor:
        """(groups, cells) bool; NaN counts as unsolved."""
        return ~(self.residual(w) <= TOLERANCE)

    def blocks(self, cells: Tensor, variables: Tensor) -> Tensor:
        """(k, m, m) the Hessians of (k,) cells, numbered through all groups, on (k, m) of their variables."""
        _, cells_in_a_group, n = self.linear.shape
        k, m = variables.shape
        rows = (cells // cells_in_a_group)[:, None] * n + variables
        bands = self.hessian.flatten(0, 1).index_select(0, rows.flatten()).view(k, m, n)
        blocks = bands.gather(2, variables[:, None].expand(k, m, m))
        blocks.diagonal(dim1=1, dim2=2).add_(self.diagonal.flatten(0, 1)[cells].gather(1, variables))
        return blocks

    def cells_at_once(self, variables: int) -> int:
        """How many cells' matrices to hold, on so many variables each."""
        values = variables * self.linear.shape[-1]
        return at_once(self.linear.device, 4 * 8 * values, cpu=max(1, 2**19 // values), gpu=2**15)


def factorise(matrices: Tensor, shift: Tensor) -> Callable[[Tensor], Tensor]:
    """Solves with each matrix + diag(shift), or gives zeros where that is not positive definite. Changes them."""
    matrices.diagonal(dim1=1, dim2=2).add_(shift)
    factors, failures = torch.linalg.cholesky_ex(matrices.mT)  # the transpose is already in LAPACK's layout

    def solve(vectors: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(factors, vectors[..., None], upper=False)
        solved = torch.linalg.solve_triangular(factors.mT, half, upper=True)[..., 0]
        return solved.masked_fill_(failures[:, None] != 0, 0)

    return solve
