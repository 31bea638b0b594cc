"""What a learner is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from cpal.conformal.outputs import Kind
from cpal.numerics.kernels import evenly
from cpal.numerics.scaling import SAMPLE, Scaling, scalings


@dataclass(frozen=True, eq=False)
class Fit:
    """One model to train from fresh weights."""

    ids: Tensor
    """(n,) the rows of the inputs that have labels."""
    labels: Tensor
    seed: int
    """The source of all this model's randomness."""
    pool: Tensor | None = None
    """The rows that may be learned from without their labels. Never calibration or test items."""

    @property
    def known(self) -> Tensor:
        """Sorted rows for work that needs no labels."""
        return self.ids if self.pool is None else self.pool


@dataclass(frozen=True, eq=False)
class Prediction:
    """What a model says about some items, on any device."""

    outputs: Tensor
    """(m, classes) probabilities or decision values, with a column for every class, seen or not."""
    embeddings: Tensor | None = None
    """(m, d), or None if the inputs are their own embeddings."""
    kind: Kind | None = None
    """ "probabilities", or "logits" for decision values too. By default, probabilities if every row sums to 1."""

    def to(self, device: torch.device) -> "Prediction":
        embeddings = None if self.embeddings is None else self.embeddings.to(device)
        return Prediction(self.outputs.to(device), embeddings, self.kind)


class Model(Protocol):
    """A trained classifier. One that can be saved also has `state()`."""

    def predict(self, inputs: Tensor) -> Prediction: ...


@dataclass(frozen=True)
class Untaught:
    """The model of no labels: every class is as likely as any other."""

    classes: int
    scaling: Scaling | None = None
    """Gives a table's embeddings, so that its widest column does not choose the first batch alone."""

    @staticmethod
    def of(learner: "Learner", inputs: Tensor, classes: int, fit: Fit) -> "Untaught":
        """It sees the inputs as the learner will."""
        if not getattr(learner, "scales_columns", False) or not len(fit.known):
            return Untaught(classes)
        sample = fit.known[evenly(len(fit.known), SAMPLE, fit.known.device)]
        return Untaught(classes, scalings(as_vectors(inputs[sample]))[0])

    def predict(self, inputs: Tensor) -> Prediction:
        outputs = torch.full((len(inputs), self.classes), 1 / self.classes, dtype=torch.float64)
        embeddings = self.scaling(as_vectors(inputs).to(self.scaling.bounds.centre.device)) if self.scaling else None
        return Prediction(outputs, embeddings, "probabilities")


class Learner(Protocol):
    """Its constructor's arguments are its settings.

    Every fit has at least one label. A learner may also have `check(inputs)`, which runs before any
    training and raises `InputError`, and `scales_columns = True` if strategies should see a table scaled
    before the first label too.
    """

    def fit(self, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterable[Model]:
        """One model for each fit, in order. Yield each when it is ready, so that it is stored at once."""
        ...


def as_vectors(inputs: Tensor) -> Tensor:
    """(m, d) floats of at least single precision: features as they are, and pixels in [0, 1]."""
    vectors = inputs.reshape(len(inputs), inputs.shape[1:].numel())
    if inputs.dtype == torch.uint8:
        return vectors / 255
    return vectors if inputs.dtype == torch.float64 else vectors.float()
