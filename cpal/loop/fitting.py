"""The first step of a round: train models, and run them."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

from torch import Tensor

from cpal.conformal.calibrator import UNLABELLED, Calibrator
from cpal.errors import require
from cpal.interfaces import with_defaults
from cpal.items import Items, TensorItems
from cpal.learners.base import Fit, HeldOut, Inputs, Learner, Model, Weights, run_model
from cpal.learners.prediction import Prediction
from cpal.memory_cache import MemoryCache
from cpal.strategies.model_kernel import ModelKernel


class Fitter:
    """A learner with the items that it learns from, and the cache that its fits share.

    Unless the learner reads lazily, the items are read here, once. Its `check` runs here too.
    """

    def __init__(self, learner: Learner, items: Items, classes: int) -> None:
        self.learner = learner
        self.classes = classes
        self.reads_lazily = with_defaults(learner, Learner).reads_lazily
        self.uses_held_out = with_defaults(learner, Learner).uses_held_out
        self.warm_start = with_defaults(learner, Learner).warm_start
        self.items = items if self.reads_lazily else TensorItems(items.read_all())
        self._cache = MemoryCache()
        with_defaults(learner, Learner).check(self.inputs())

    def with_classes(self, classes: int) -> Fitter:
        """The same for another number of classes. The two share their items and their cache."""
        fitter = copy.copy(self)
        fitter.classes = classes
        return fitter

    def inputs(self, ids: Tensor | None = None) -> Inputs:
        """Some rows, or all, as the learner and its models take them."""
        items = self.items if ids is None else self.items.subset(ids)
        return items if self.reads_lazily else items.read_all()

    def new_inputs(self, items: Items) -> Inputs:
        """The same for items from elsewhere. A tensor goes to the device of the learner's own."""
        return items if self.reads_lazily else items.read_all().to(self.items.read_all().device)

    def make_fit(
        self,
        ids: Tensor,
        labels: Tensor,
        seed: int,
        pool: Tensor,
        validation: Tensor | None = None,
        calibrator: Calibrator | None = None,
    ) -> Fit:
        """`labels` are those of every row. The learner gets those of `ids`, and held-out ones only if it says so."""
        fit = Fit(ids, labels[ids], seed, pool, self._cache)
        if not self.uses_held_out:
            return fit
        calibration = _held_out(calibrator.ids, labels) if calibrator and not calibrator.folds else None
        return replace(
            fit,
            validation=None if validation is None else _held_out(validation, labels),
            calibration=calibration if calibration and len(calibration.ids) else None,
            calibrator=calibrator,
        )

    def with_weights(self, weights: Weights) -> Model:
        return with_defaults(self.learner, Learner).with_weights(self.inputs(), self.classes, weights)

    def train(self, fits: Sequence[Fit]) -> Iterator[Model]:
        """One model for each fit, as it is ready. The learner's `fit` never sees one without labels."""
        inputs = self.inputs()
        with_labels = [fit for fit in fits if len(fit.ids)]
        trained = self.learner.fit(inputs, self.classes, with_labels) if with_labels else ()
        name = type(self.learner).__name__
        require(isinstance(trained, Iterable), f"{name}.fit must yield a model for each fit, or return a list of them.")
        models = iter(trained)
        for fit in fits:
            if not len(fit.ids):
                yield with_defaults(self.learner, Learner).untrained(inputs, self.classes, fit)
                continue
            model = next(models, None)
            require(hasattr(model, "predict"), f"{name}.fit must give one model for each fit, with a method predict.")
            yield cast(Model, model)

    def pool_kernel(self, fit: Fit, model: Model) -> ModelKernel | None:
        return with_defaults(self.learner, Learner).pool_kernel(self.inputs(), fit, model)

    def predict(self, model: Model, ids: Tensor | None = None) -> Prediction:
        """For some rows, or all."""
        return run_model(model, self.inputs(ids), self.classes)


def _held_out(ids: Tensor, labels: Tensor) -> HeldOut:
    """Those that have a label by now, in the order of their rows."""
    known = ids[labels[ids] != UNLABELLED].sort().values
    return HeldOut(known, labels[known])
