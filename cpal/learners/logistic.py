"""A logistic head on fixed features."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from cpal.errors import require_positive
from cpal.learners.base import Fit, Prediction, as_vectors
from cpal.learners.mixture import JUDGING_LABELS, RIVAL_HANDICAP, left_out_scores, mixture_weights
from cpal.numerics.devices import check_device, float64_device, moved
from cpal.numerics.feature_maps import FeatureMap
from cpal.numerics.kernels import evenly
from cpal.numerics.modes import default_modes
from cpal.numerics.scaling import scalings
from cpal.numerics.tensors import row_blocks
from cpal.store import Record, digest


@dataclass(frozen=True, eq=False)
class LogisticModel:
    """A class without labels has a bias of minus infinity, and so the probability 0."""

    view: FeatureMap
    weight: Tensor
    bias: Tensor

    @default_modes
    def predict(self, inputs: Tensor) -> Prediction:
        """In blocks, and onto the inputs' device, since a GPU may lack the room."""
        outputs = inputs.new_empty(len(inputs), len(self.bias), dtype=torch.float64)
        embeddings = inputs.new_empty(len(inputs), self.weight.shape[1], dtype=torch.float32)
        for rows in row_blocks(*embeddings.shape):
            embeddings[rows] = points = self.view(as_vectors(inputs[rows]).to(self.weight.device))
            outputs[rows] = functional.linear(points.double(), self.weight, self.bias).softmax(1)
        return Prediction(outputs, embeddings, "probabilities")

    def state(self) -> Record:
        return {"kind": "logistic", **asdict(self)}

    @staticmethod
    def restore(state: Record) -> "LogisticModel":
        return LogisticModel(FeatureMap.restore(state["view"]), state["weight"], state["bias"])


@dataclass(frozen=True)
class Logistic:
    """Multinomial logistic regression on features that are scaled and centred on the pool, and of unit length."""

    c: float = 100.0
    """The inverse of the L2 penalty, as in scikit-learn."""
    device: str = "auto"
    _views: dict[str, list[FeatureMap]] = field(default_factory=dict, init=False, repr=False, compare=False)
    scales_columns = True

    def __post_init__(self) -> None:
        require_positive(self, "c")
        check_device(self.device)

    @default_modes
    def fit(self, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterator[LogisticModel]:
        device = float64_device(self.device, inputs)
        for fit in fits:
            features = as_vectors(inputs[fit.ids]).to(device)
            seen, labels = fit.labels.to(device).unique(return_inverse=True)
            view = _best_view(self._views_of(as_vectors(inputs[fit.known]), device), features, labels)
            weight, bias = self._solve(view(features).double(), labels, len(seen))
            weight = weight.new_zeros(classes, weight.shape[1]).index_copy_(0, seen, weight)
            yield LogisticModel(view, weight, bias.new_full((classes,), -torch.inf).index_copy_(0, seen, bias))

    def _views_of(self, pool: Tensor, device: torch.device) -> list[FeatureMap]:
        """One for each scaling, found once for all the rounds on a pool, which stays where it is."""
        if (key := digest(pool, device)) not in self._views:
            views = [FeatureMap.of(pool, scaling) for scaling in scalings(pool)]
            self._views[key] = [FeatureMap.restore(moved(asdict(view), device)) for view in views]
        return self._views[key]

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


def _best_view(views: list[FeatureMap], features: Tensor, labels: Tensor) -> FeatureMap:
    """The view in which linear ridge regression best predicts a left-out label; in doubt, the first."""
    if len(views) == 1:
        return views[0]
    judges = evenly(len(labels), JUDGING_LABELS, features.device)
    labels = labels[judges]
    targets = functional.one_hot(labels).double()
    points = [view(features[judges]).double() for view in views]
    left_out = torch.stack([left_out_scores(each @ each.T + 1, targets) for each in points])
    log_prior = targets.new_tensor([0] + [-RIVAL_HANDICAP] * (len(views) - 1))
    return views[int(mixture_weights(left_out, labels, log_prior).argmax())]
