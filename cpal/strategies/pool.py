"""What a strategy is, and what it may see."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from cpal.conformal.calibration import calibrate
from cpal.conformal.pvalues import uncertainty
from cpal.conformal.scores import margin
from cpal.errors import require
from cpal.numerics.kernels import gaussian_kernel, nearest, squared_distances

T = TypeVar("T")

DENSE_LIMIT = 20_000
"""The largest pool for a strategy that holds pool-by-pool matrices: 3.2 GB each."""


@dataclass(frozen=True, eq=False)
class Pool:
    """The unlabelled items as one model sees them. It never holds their labels."""

    ids: Tensor
    """(m,) row numbers in the data set."""
    outputs: Tensor
    """(m, classes) probabilities or decision values."""
    embeddings: Tensor
    """(m, d) the space in which distances are measured."""
    calibration_outputs: Tensor
    calibration_labels: Tensor
    gamma: float = 0.5
    memo: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute something once for all budgets and strategies that ask for it."""
        if key not in self.memo:
            self.memo[key] = compute()
        return self.memo[key]

    @cached_property
    def p_values(self) -> Tensor:
        """(m, classes)"""
        return calibrate(self.calibration_outputs, self.calibration_labels, self.gamma).p_values(self.outputs)

    @cached_property
    def uncertainty(self) -> Tensor:
        """(m,) conformal uncertainty in [0, 1], rounded so that equal levels compare equal."""
        return uncertainty(self.p_values).round(decimals=12)

    @cached_property
    def margin(self) -> Tensor:
        """(m,) the gap between the two largest outputs."""
        return margin(self.outputs.double())

    @cached_property
    def distances(self) -> Tensor:
        """(m, m) squared distances between the embeddings."""
        return squared_distances(self.embeddings)

    @cached_property
    def is_copy(self) -> Tensor:
        """(m,) whether an earlier item has the same embedding."""
        return (self.distances == 0).tril_(-1).any(1)

    @cached_property
    def kernel(self) -> Tensor:
        """(m, m) Gaussian similarities, as wide as the median squared distance to the tenth neighbour."""
        reach = nearest(self.distances, 10)[:, -1:]
        return gaussian_kernel(self.distances, reach[reach > 0].median() if reach.any() else 1.0)

    @cached_property
    def entropy(self) -> Tensor:
        """(m,) in [0, 1]. Decision values first get the softmax that best fits the calibration items."""
        p = self.outputs.double()
        if (p < 0).any() or ((p.sum(1) - 1).abs() > 1e-3).any():
            p = (p / _temperature(self.calibration_outputs.double(), self.calibration_labels)).softmax(1)
        return torch.special.entr(p).sum(1) / math.log(p.shape[1])


def _temperature(outputs: Tensor, labels: Tensor) -> Tensor:
    candidates = torch.logspace(-2, 1, 61).to(outputs) * outputs.std(1).mean().clamp(min=1e-12)
    losses = [torch.nn.functional.cross_entropy(outputs / each, labels) for each in candidates]
    return candidates[torch.stack(losses).argmin()]


class Strategy(Protocol):
    """A frozen dataclass whose fields are its settings.

    It may also have `check(pool_size)`, which runs before any training and raises `InputError`.
    """

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        """`min(size, len(pool))` distinct entries of `pool.ids`, best first."""
        ...


class DenseStrategy:
    """A strategy that holds pool-by-pool matrices."""

    def check(self, pool_size: int) -> None:
        require(
            pool_size <= DENSE_LIMIT,
            f"{type(self).__name__} takes a pool of at most {DENSE_LIMIT} items, got {pool_size}. Lower split.pool.",
        )
