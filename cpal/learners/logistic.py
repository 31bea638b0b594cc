"""A logistic head on fixed features."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cpal.errors import require_positive
from cpal.items import as_vectors
from cpal.learners.base import Fit, Learner, LoadContext, Model, UniformModel, column_scaling
from cpal.learners.mixture import MAX_LEAVE_ONE_OUT_LABELS, OTHER_SCALING_PENALTY, left_out_scores, mixture_weights
from cpal.learners.prediction import Prediction
from cpal.numerics.devices import check_device, float64_device, move_to_device
from cpal.numerics.feature_maps import FeatureMap
from cpal.numerics.kernels import evenly_spaced_rows
from cpal.numerics.modes import default_modes
from cpal.numerics.scaling import scalings
from cpal.numerics.tensors import row_blocks
from cpal.store import Record, digest


@dataclass(frozen=True, eq=False)
class LogisticModel(Model):
    """A class without labels has a bias of minus infinity, and so the probability 0."""

    feature_map: FeatureMap
    weight: Tensor
    bias: Tensor

    @default_modes
    def predict(self, inputs: Tensor) -> Prediction:
        """In blocks, and onto the inputs' device, since a GPU may lack the memory."""
        outputs = inputs.new_empty(len(inputs), len(self.bias), dtype=torch.float64)
        embeddings = inputs.new_empty(len(inputs), self.weight.shape[1], dtype=torch.float32)
        for rows in row_blocks(*embeddings.shape):
            points = self.feature_map(as_vectors(inputs[rows]).to(self.weight.device))
            embeddings[rows] = points
            outputs[rows] = functional.linear(points.double(), self.weight, self.bias).softmax(1)
        return Prediction(outputs, embeddings, "probabilities")

    def state(self) -> Record:
        """The feature map is stored under the key "view"."""
        return {"view": asdict(self.feature_map), "weight": self.weight, "bias": self.bias}


@dataclass(frozen=True)
class Logistic(Learner):
    """Multinomial logistic regression on features that are scaled and centred on the pool, and of unit length.

    Args:
        c: the inverse of the L2 penalty, as in scikit-learn.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Example:
        >>> fit = Fit(ids=torch.arange(3), labels=torch.tensor([0, 1, 1]), seed=0)
        >>> [model] = Logistic(device="cpu").fit(torch.eye(3), 2, [fit])
        >>> model.predict(torch.eye(3)).outputs.argmax(1).tolist()
        [0, 1, 1]
    """

    c: float = 100.0
    device: str = "auto"

    def __post_init__(self) -> None:
        require_positive(self, "c")
        check_device(self.device)

    @default_modes
    def fit(self, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterator[LogisticModel]:
        device = float64_device(self.device, inputs)
        for fit in fits:
            features = as_vectors(inputs[fit.ids]).to(device)
            seen_classes, labels = fit.labels.to(device).unique(return_inverse=True)
            feature_map = _best_feature_map(_feature_maps(inputs, fit, device), features, labels)
            weight, bias = self._solve(feature_map(features).double(), labels, len(seen_classes))
            weight = weight.new_zeros(classes, weight.shape[1]).index_copy_(0, seen_classes, weight)
            bias = bias.new_full((classes,), -torch.inf).index_copy_(0, seen_classes, bias)
            yield LogisticModel(feature_map, weight, bias)

    def untrained(self, inputs: Tensor, classes: int, fit: Fit) -> UniformModel:
        return UniformModel(classes, column_scaling(inputs, fit))

    @classmethod
    def restore(cls, state: Record, context: LoadContext) -> LogisticModel:
        state = move_to_device(state, float64_device(context.device))
        return LogisticModel(FeatureMap.restore(state["view"]), state["weight"], state["bias"])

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


def _feature_maps(inputs: Tensor, fit: Fit, device: torch.device) -> list[FeatureMap]:
    """One for each scaling, found once for all the rounds on a pool. Only they go to the device, not the pool."""
    features = as_vectors(inputs[fit.learnable_ids])

    def compute() -> list[FeatureMap]:
        feature_maps = [FeatureMap.of(features, scaling) for scaling in scalings(features)]
        return [FeatureMap.restore(move_to_device(asdict(each), device)) for each in feature_maps]

    return fit.cache.remember(digest("feature maps", features, device), compute)


def _best_feature_map(feature_maps: list[FeatureMap], features: Tensor, labels: Tensor) -> FeatureMap:
    """The one under which linear ridge regression best predicts a left-out label; in doubt, the first."""
    if len(feature_maps) == 1:
        return feature_maps[0]
    sample = evenly_spaced_rows(len(labels), MAX_LEAVE_ONE_OUT_LABELS, features.device)
    labels = labels[sample]
    targets = functional.one_hot(labels).double()
    points = [feature_map(features[sample]).double() for feature_map in feature_maps]
    left_out = torch.stack([left_out_scores(each @ each.T + 1, targets) for each in points])
    log_prior = targets.new_tensor([0] + [-OTHER_SCALING_PENALTY] * (len(feature_maps) - 1))
    return feature_maps[int(mixture_weights(left_out, labels, log_prior).argmax())]
