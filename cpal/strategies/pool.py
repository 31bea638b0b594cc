"""What a strategy is, and what it may see."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from cpal.conformal.calibration import calibrate
from cpal.conformal.outputs import Kind, fit_temperature, kind_of
from cpal.conformal.pvalues import uncertainty
from cpal.conformal.scores import Score, margin
from cpal.errors import require
from cpal.numerics.kernels import evenly, gaussian_kernel, nearest, squared_distances
from cpal.numerics.neighbours import nearest_neighbours
from cpal.numerics.tensors import unit_length
from cpal.strategies.head import Head

T = TypeVar("T")

DENSE_LIMIT = 20_000
"""The most items that a user can ask an item-by-item matrix for: 3.2 GB."""


@dataclass(frozen=True, eq=False)
class Pool:
    """The unlabelled items as one model sees them. It never holds their labels."""

    ids: Tensor
    """(m,) row numbers in the data set."""
    outputs: Tensor
    """(m, classes) probabilities or decision values."""
    features: Tensor
    """(m, d) what the model's last layer takes."""
    labelled_features: Tensor
    """(n, d) the same for the items that have labels."""
    calibration: tuple[Tensor, Tensor] | None = None
    """The outputs and labels of held-out items."""
    score: Score = field(default_factory=Score)
    cold: bool = False
    """Whether there are too few labels for the outputs to mean anything."""
    own_head: Head | None = None
    passes: Tensor | None = None
    """(passes, m, classes) logits of the model's own stochastic passes."""
    normalise: bool = True
    share: float = 1.0
    """Of the whole pool, if this is a subset."""
    kind: Kind | None = None
    """Of the outputs, the held-out items' too. By default their values decide."""
    memo: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.kind is None:
            object.__setattr__(self, "kind", kind_of(self.outputs))

    def __len__(self) -> int:
        return len(self.ids)

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute something once for all budgets and strategies that ask for it."""
        if key not in self.memo:
            self.memo[key] = compute()
        return self.memo[key]

    def subset(self, positions: Tensor) -> "Pool":
        """The same view of some of the items."""
        parts: dict[str, Any] = {name: getattr(self, name)[positions] for name in ("ids", "outputs", "features")}
        parts["passes"] = None if self.passes is None else self.passes[:, positions]
        return replace(self, **parts, share=self.share * len(positions) / len(self), memo={})

    @cached_property
    def embeddings(self) -> Tensor:
        """(m, d) the space in which distances are measured."""
        return unit_length(self.features) if self.normalise else self.features

    @cached_property
    def labelled_embeddings(self) -> Tensor:
        return unit_length(self.labelled_features) if self.normalise else self.labelled_features

    @cached_property
    def everything(self) -> Tensor:
        """(m + n, d) the pool's embeddings, then the labelled items'."""
        return torch.cat([self.embeddings, self.labelled_embeddings])

    @cached_property
    def probabilities(self) -> Tensor:
        """(m, classes) float64. Decision values get the softmax that best fits the calibration items."""
        return self.as_probabilities(self.outputs)

    def as_probabilities(self, outputs: Tensor) -> Tensor:
        if self.kind == "probabilities":
            return outputs.double()
        scale = fit_temperature(self.calibration[0].double(), self.calibration[1]) if self.calibration else 1.0
        return (outputs.double() / scale).softmax(1)

    @cached_property
    def p_values(self) -> Tensor:
        """(m, classes). Without calibration items, each item's top class stands in for its label."""
        outputs, labels = self.calibration or (self.outputs, self.outputs.argmax(1))
        return calibrate(outputs, labels, self.score, kind=self.kind).p_values(self.outputs, self.kind)

    @cached_property
    def uncertainty(self) -> Tensor:
        """(m,) in [0, 1]: conformal, rounded so that equal levels compare equal, or else the margin's rank."""
        return uncertainty(self.p_values).round(decimals=12) if self.calibration else rank_share(-self.margin)

    @cached_property
    def margin(self) -> Tensor:
        """(m,) the gap between the two largest outputs."""
        return margin(self.outputs.double())

    @cached_property
    def entropy(self) -> Tensor:
        """(m,) in [0, 1]."""
        blocks = self.probabilities.split(2048)
        return torch.cat([torch.special.entr(block).sum(1) for block in blocks]) / math.log(self.outputs.shape[1])

    @cached_property
    def head(self) -> Head:
        """The model's last layer, or the linear map from features that best gives its probabilities."""
        rows = evenly(len(self), min(4096, 5 * self.features.shape[1] + 100), self.ids.device)
        return self.own_head or Head.fitted(self.features[rows], self.probabilities[rows])

    @cached_property
    def distances(self) -> Tensor:
        """(m, m) squared distances between the embeddings. Take a `subset` of a large pool first."""
        require(
            len(self) <= DENSE_LIMIT,
            f"Distances between all items need a pool or working_set of at most {DENSE_LIMIT}.",
        )
        return squared_distances(self.embeddings)

    @cached_property
    def is_copy(self) -> Tensor:
        """(m,) whether an earlier item has the same embedding."""
        return (self.distances == 0).tril_(-1).any(1)

    @cached_property
    def width(self) -> Tensor | float:
        """The median squared distance to the tenth neighbour, over at most 2048 items."""
        if len(self) <= 2048:
            reach = nearest(self.distances, 10)[:, -1:]
        else:
            sample = self.embeddings[evenly(len(self), 2048, self.ids.device)]
            reach = nearest_neighbours(sample, self.embeddings, 11)[0][:, -1:]
        return reach[reach > 1e-6].median() if (reach > 1e-6).any() else 1.0

    @cached_property
    def kernel(self) -> Tensor:
        """(m, m) Gaussian similarities of that width."""
        return gaussian_kernel(self.distances, self.width)


def rank_share(values: Tensor) -> Tensor:
    """(m,) the share of the values that are no larger, so 1 for the largest and equal for ties."""
    return torch.searchsorted(values.sort().values, values, right=True).double() / len(values)


class Strategy(Protocol):
    """A frozen dataclass whose fields are its settings.

    One that does not read the model's outputs sets `needs_model = False`; for any other, the first
    batch from no labels is chosen by coverage. It may also have `check(size)`, which runs before any
    training and raises `InputError`.
    """

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        """`min(size, len(pool))` distinct entries of `pool.ids`, best first."""
        ...
