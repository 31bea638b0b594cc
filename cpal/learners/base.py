"""What a learner is: it turns each `Fit` into a `Model`, which gives a `Prediction`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import getattr_static
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from cpal.conformal.calibrator import Calibrator
from cpal.errors import require
from cpal.interfaces import with_defaults
from cpal.items import as_vectors
from cpal.learners.journal import Journal
from cpal.learners.prediction import Prediction, checked_prediction
from cpal.memory_cache import MemoryCache
from cpal.numerics.devices import CPU, Device, float64_device, move_to_device, on_device, resolve_device
from cpal.numerics.kernels import evenly_spaced_rows
from cpal.numerics.scaling import STATISTICS_ROWS, Scaling, scalings
from cpal.registry import is_plain
from cpal.store import Record
from cpal.strategies.model_kernel import ModelKernel

Inputs = Any
"""A tensor with a row for each item; or `cpal.items.Items`, for a learner that sets `reads_lazily`."""


Weights = dict[str, Tensor]
"""A network's `state_dict`, on the CPU."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Labelled rows that a model may be measured on while it trains, and never trains on."""

    ids: Tensor
    labels: Tensor


@dataclass(frozen=True, eq=False)
class Fit:
    """One model to train.

    Args:
        ids: (n,) the rows of the inputs that have labels.
        labels: (n,) their class indices.
        seed: the source of all this model's randomness.
        pool: the sorted rows whose inputs may be learned from: those that may be picked, and those that already
            were. Never calibration or test items.
        cache: keeps work that needs no labels from one fit to the next. It belongs to the job or `ActiveLearner`.
        validation: the validation items, for a learner that sets `uses_held_out`. In a job it is never None, and may
            be empty: a job counts every label, so no other validation data may be used.
        calibration: likewise the calibration items, if there are any that the model does not train on.
        calibrator: has the score of those items, and the sets' error rate.
        last_weights: gives the last round's `Model.weights`, for a learner that sets `warm_start`.
        name: in a job, such as "margin/seed-0/acquired-100".
        log_folder: in a job, for its loggers.
        checkpoint_folder: in a job, for what a killed fit goes on from. It is deleted when the job ends.
        journal: in a job, takes the loss and the learning rate for its dashboards.

    Example:
        >>> Fit(ids=torch.tensor([4, 7]), labels=torch.tensor([1, 0]), seed=0).learnable_ids.tolist()
        [4, 7]
    """

    ids: Tensor
    labels: Tensor
    seed: int
    pool: Tensor | None = None
    cache: MemoryCache = field(default_factory=MemoryCache)
    validation: HeldOut | None = None
    calibration: HeldOut | None = None
    calibrator: Calibrator | None = None
    last_weights: Callable[[], Weights | None] | None = None
    name: str = ""
    log_folder: Path | None = None
    checkpoint_folder: Path | None = None
    journal: Journal | None = None

    def start_weights(self) -> Weights | None:
        """What `last_weights` gives. None for a fresh start, as after a round without labels."""
        return self.last_weights() if self.last_weights else None

    @property
    def learnable_ids(self) -> Tensor:
        """The rows for work that needs no labels, such as scaling: `pool`, or else the labelled ones."""
        return self.ids if self.pool is None else self.pool


@dataclass(frozen=True)
class LoadContext:
    """What `Learner.restore` may need beside a model's own state.

    Args:
        input_shape: of one item of the data set.
        classes: their number.
        device: where the model is to predict; such as "cpu" or "cuda:1".
        network: the `network` that `load_model` was given.
        trusted: the `trusted` that `load_model` was given.
        learner: the `learner` that it was given, if that is an instance.
        datamodule: the `datamodule` that it was given.

    Example:
        >>> LoadContext(input_shape=(64,), classes=10).device
        'cpu'
    """

    input_shape: tuple[int, ...]
    classes: int
    device: Device = "cpu"
    network: Any = None
    trusted: Sequence[str] = ()
    learner: Any = None
    datamodule: Any = None


class Model:
    """A trained classifier. Only `predict` is required, and a class that has it need not inherit from this one.

    Attributes:
        chosen_by_calibration: whether its fit's calibration items had a part in choosing it, as by early stopping.

    Example:
        >>> class Signs(Model):
        ...     def predict(self, inputs):
        ...         return Prediction(torch.cat([-inputs, inputs], dim=1), kind="logits")
        >>> Signs().predict(torch.tensor([[2.0]])).outputs.tolist()
        [[-2.0, 2.0]]
    """

    chosen_by_calibration: bool = False

    def predict(self, inputs: Inputs) -> Prediction:
        """What the model says about some items.

        Args:
            inputs: like those that it was trained on, and on any device.
        """
        raise NotImplementedError

    def state(self) -> Record | None:
        """What its learner's `restore` needs: a dict of tensors and plain values. None if it cannot be saved."""
        return None

    def weights(self) -> Weights | None:
        """What its learner's `with_weights` needs, and what a warm start begins from. None if it offers neither."""
        return None

    def dropout_passes(self, inputs: Inputs, passes: int, seed: int) -> Tensor:
        """(passes, m, classes) logits with its dropout on. Only asked if its predictions say `has_dropout`.

        Args:
            inputs: as in `predict`.
            passes: how many.
            seed: decides the dropout masks.
        """
        raise NotImplementedError

    def agreed(self, picks: Tensor) -> Tensor:
        """The first process's picks, if several trained this model together. Their GPUs may round differently.

        Args:
            picks: this process's.
        """
        return picks


class Learner:
    """Trains models. Its constructor's arguments are its settings, and it keeps nothing from one fit to the next.

    Only `fit` is required, and a class that has it need not inherit from this one. The other members say what a
    learner needs and offers; cpal asks nothing else about it. If it is a dataclass whose `device` is "auto", that
    field gets the name of the job's or the `ActiveLearner`'s device, such as "cpu" or "cuda:0".

    Attributes:
        reads_lazily: whether `fit` and its models take `cpal.items.Items` in place of a tensor, and read only the
            rows that they need. A strategy may still give such a model a tensor.
        needs_float64: whether it computes in double precision, and so cannot use Apple's GPUs.
        uses_held_out: whether its fits get the validation and calibration items.
        takes_own_items: whether it reads a `Dataset`'s items as they are, and not as tensors of one shape.
        warm_start: whether its fits get the last round's weights.

    Example:
        >>> class Guesser(Learner):
        ...     def fit(self, inputs, classes, fits):
        ...         return [UniformModel(classes) for fit in fits]
        >>> [model] = Guesser().fit(torch.eye(3), 2, [Fit(torch.tensor([0]), torch.tensor([1]), seed=0)])
        >>> model.predict(torch.eye(3)[:1]).outputs.tolist()
        [[0.5, 0.5]]
    """

    reads_lazily: ClassVar[bool] = False
    needs_float64: ClassVar[bool] = True
    takes_own_items: ClassVar[bool] = False
    uses_held_out: bool = False
    warm_start: bool = False

    def fit(self, inputs: Inputs, classes: int, fits: Sequence[Fit]) -> Iterable[Model]:
        """Train one model for each fit. They come together so that a learner can train them side by side.

        Args:
            inputs: (items, ...) of the whole data set: features, or images as (items, channels, height, width).
                uint8 means pixels from 0 to 255. They must stay as they are.
            classes: how many there are. A fit may lack some, but has at least one label.
            fits: which rows each model trains on.

        Returns:
            The models, in order. Yield each when it is ready, so that a job stores it at once.
        """
        raise NotImplementedError

    def check(self, inputs: Inputs) -> None:
        """Raise `InputError`, before any training, if the inputs or the settings cannot be used.

        Args:
            inputs: as in `fit`.
        """

    def untrained(self, inputs: Inputs, classes: int, fit: Fit) -> Model:
        """The model before the first label. Its embeddings decide the first batch.

        Args:
            inputs: as in `fit`.
            classes: as in `fit`.
            fit: it has a pool, but no labels.
        """
        return UniformModel(classes)

    def pool_kernel(self, inputs: Inputs, fit: Fit, model: Model) -> ModelKernel | None:
        """The model's covariance between the items of `fit.pool`, if it has one. An `ActiveLearner` puts it in the
        prediction that `variance` chooses from.

        Args:
            inputs: as in `fit`.
            fit: the one that gave the model.
            model: from `fit` or `untrained`.
        """
        return None

    @classmethod
    def restore(cls, state: Record, context: LoadContext) -> Model:
        """Rebuild a saved model.

        Args:
            state: what `Model.state` gave, with its tensors on the CPU.
            context: what else is known.
        """
        raise NotImplementedError

    def with_weights(self, inputs: Inputs, classes: int, weights: Weights) -> Model:
        """A model of this job again, without training, for a strategy that reads it.

        Args:
            inputs: as in `fit`.
            classes: as in `fit`.
            weights: what `Model.weights` gave.
        """
        raise NotImplementedError

    def with_factories(self, factories: Mapping[str, Callable[[], Any]]) -> Learner:
        """The learner to use in a job, for one that must build a setting anew for each fit, such as a network.

        Args:
            factories: for each setting that has a `_target_` in the config, a function that builds it again.
        """
        return self


@dataclass(frozen=True)
class UniformModel(Model):
    """Every class is as likely as any other."""

    classes: int
    scaling: Scaling | None = None
    """Gives a table's embeddings, so that its widest column does not choose the first batch alone."""

    def predict(self, inputs: Inputs) -> Prediction:
        outputs = torch.full((len(inputs), self.classes), 1 / self.classes, dtype=torch.float64)
        embeddings = None
        if self.scaling:
            embeddings = self.scaling(as_vectors(inputs).to(self.scaling.bounds.centre.device))
        return Prediction(outputs, embeddings, "probabilities")


def learner_device(learner: object, setting: Device, inputs: Tensor | None = None) -> torch.device:
    """The device that a setting means for a learner, or for its class."""
    resolve = float64_device if with_defaults(learner, Learner).needs_float64 else resolve_device
    return resolve(setting, inputs)


def placed(learner: Learner, setting: Device, inputs: Tensor | None = None) -> Learner:
    """With its `device` field filled in, if it has one and has left it at "auto"."""
    is_open = getattr(learner, "device", None) == "auto"
    return on_device(learner, learner_device(learner, setting, inputs)) if is_open else learner


def require_restore(learner: type) -> None:
    """Raise `InputError` unless a class has a `restore` of its own."""
    restore = getattr_static(learner, "restore", None)
    is_own = restore is not None and restore is not getattr_static(Learner, "restore")
    require(is_own, f"{learner.__name__} needs a method restore(state, context) for its models to be loaded.")


def run_model(model: Model, inputs: Inputs, classes: int) -> Prediction:
    """The model's prediction, checked. No model is asked about no items."""
    model = model if len(inputs) else UniformModel(classes)
    return checked_prediction(model.predict(inputs), len(inputs), classes, type(model).__name__)


def saved_state(model: Model) -> Record:
    """The model's `state()`. Raises `InputError` unless it could be loaded again."""
    name = type(model).__name__
    state = with_defaults(model, Model).state()
    require(state is not None, f"{name} cannot be saved. Give it a method state(), and its learner restore().")
    require(
        isinstance(state, dict) and is_plain(state),
        f"{name}.state() must return a dict of tensors, numbers, strings and lists. Make arrays into tensors.",
    )
    return move_to_device(state, CPU)


def column_scaling(inputs: Tensor, fit: Fit) -> Scaling:
    """The likeliest scaling of a table's columns, from a sample of the pool."""
    rows = fit.learnable_ids
    sample = rows[evenly_spaced_rows(len(rows), STATISTICS_ROWS, rows.device)]
    return scalings(as_vectors(inputs[sample]))[0]
