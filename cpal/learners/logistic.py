"""A logistic head on fixed features."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cpal.errors import require_positive
from cpal.learners.base import Fit, Prediction, as_vectors
from cpal.numerics.views import View
from cpal.store import Record


@dataclass(frozen=True, eq=False)
class LogisticModel:
    """A class without labels has a bias of minus infinity, and so the probability 0."""

    view: View
    weight: Tensor
    bias: Tensor

    def predict(self, inputs: Tensor) -> Prediction:
        points = self.view(as_vectors(inputs))
        return Prediction(functional.linear(points.double(), self.weight, self.bias).softmax(1), points)

    def state(self) -> Record:
        return {"kind": "logistic", **asdict(self)}

    @staticmethod
    def restore(state: Record) -> "LogisticModel":
        return LogisticModel(View(**state["view"]), state["weight"], state["bias"])


@dataclass(frozen=True)
class Logistic:
    """Multinomial logistic regression on features that are centred on the pool and of unit length."""

    c: float = 100.0
    """The inverse of the L2 penalty, as in scikit-learn."""

    def __post_init__(self) -> None:
        require_positive(self, "c")

    def fit(self, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterator[LogisticModel]:
        for fit in fits:
            view = View.of(as_vectors(inputs[fit.known]))
            seen, labels = fit.labels.unique(return_inverse=True)
            weight, bias = self._solve(view(as_vectors(inputs[fit.ids])).double(), labels, len(seen))
            weight = weight.new_zeros(classes, weight.shape[1]).index_copy_(0, seen, weight)
            yield LogisticModel(view, weight, bias.new_full((classes,), -torch.inf).index_copy_(0, seen, bias))

    def _solve(self, points: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
        weight = points.new_zeros(classes, points.shape[1], requires_grad=True)
        bias = points.new_zeros(classes, requires_grad=True)
        solver = torch.optim.LBFGS(
            [weight, bias], max_iter=500, history_size=10, tolerance_grad=1e-6, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            solver.zero_grad()
            penalty = weight.square().sum() / (2 * self.c * len(points))
            value = functional.cross_entropy(functional.linear(points, weight, bias), labels) + penalty
            value.backward()
            return value.detach()

        solver.step(loss)
        return weight.detach(), bias.detach()
