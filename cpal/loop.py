"""The two steps of a round: train a model, then choose a batch."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.conformal.outputs import kind_of
from cpal.errors import InputError, require
from cpal.learners.base import Fit, Learner, Model, Prediction, Untaught, as_vectors
from cpal.numerics.tensors import as_finite, as_tensor, generator
from cpal.strategies.covering import MaxHerding
from cpal.strategies.cpal_lr import CpalLr, solve_together
from cpal.strategies.pool import Pool, Strategy


@dataclass(frozen=True, eq=False)
class Snapshot:
    """What one model says about a set of items: all that choosing and scoring need of it."""

    items: Tensor
    """Sorted row numbers."""
    prediction: Prediction
    folds: Sequence[Tensor] = ()
    """For cross-conformal calibration, the outputs of the models that each left out one fold."""

    def outputs(self, ids: Tensor, fold: int | None = None) -> Tensor:
        return (self.prediction.outputs if fold is None else self.folds[fold])[torch.searchsorted(self.items, ids)]

    def held_out(self, calibration: Tensor) -> Tensor:
        """The calibration items' outputs, each from a model that did not train on it."""
        if not self.folds:
            return self.outputs(calibration)
        return torch.cat([self.outputs(ids, k) for k, ids in enumerate(calibration.tensor_split(len(self.folds)))])

    def features(self, ids: Tensor, inputs: Tensor) -> Tensor:
        own = self.prediction.embeddings
        return as_vectors(inputs[ids]) if own is None else own[torch.searchsorted(self.items, ids)]


@dataclass(frozen=True, eq=False)
class Batch:
    """Chosen row numbers, best first, and figures on how they were found."""

    ids: Tensor
    notes: dict[str, float]


def train(learner: Learner, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterator[Model]:
    """One model for each fit. A learner never sees a fit without labels."""
    taught = [each for each in fits if len(each.ids)]
    models = iter(learner.fit(inputs, classes, taught) if taught else ())
    for each in fits:
        model = next(models, None) if len(each.ids) else Untaught.of(learner, inputs, classes, each)
        if model is None:
            raise InputError(f"{type(learner).__name__}.fit must give one model for each fit.")
        yield model


def predict(model: Model, inputs: Tensor, classes: int) -> Prediction:
    """The model's prediction, checked."""
    prediction, name = model.predict(inputs), type(model).__name__
    outputs = as_finite(prediction.outputs, f"The output of {name}", 2)
    require(outputs.shape == (len(inputs), classes), f"{name} must give an output for each item and each class.")
    embeddings = None if prediction.embeddings is None else as_finite(prediction.embeddings, "embeddings", 2)
    return Prediction(outputs, embeddings, prediction.kind or kind_of(outputs))


def check_size(strategy: Strategy, size: int) -> None:
    """Refuse at once a batch that is past a strategy's limit."""
    if hasattr(strategy, "check"):
        strategy.check(size)


def choose(pool: Pool, strategies: Sequence[Strategy], size: int, seed: int) -> list[Batch]:
    """One batch for each strategy. All start from the same random stream, and CPAL-LR's are solved together.

    While the model knows nothing, a strategy that needs one takes its batch by coverage.
    """
    if pool.cold:
        strategies = [MaxHerding() if getattr(each, "needs_model", True) else each for each in strategies]
    for strategy in strategies:
        check_size(strategy, min(size, len(pool)))
    if grid := [strategy for strategy in strategies if isinstance(strategy, CpalLr)]:
        solve_together(pool, grid)
    return [_choose_one(pool, strategy, size, seed) for strategy in strategies]


def _choose_one(pool: Pool, strategy: Strategy, size: int, seed: int) -> Batch:
    started = time.perf_counter()
    ids = as_tensor(strategy.select(pool, size, generator(seed, f"choose from {len(pool)}"))).to(pool.ids)
    notes = {"select_seconds": time.perf_counter() - started}
    picked = torch.isin(pool.ids, ids)
    valid = ids.shape == (int(picked.sum()),) == (min(size, len(pool)),)
    require(valid, f"{type(strategy).__name__}.select must return {size} distinct entries of pool.ids.")
    if isinstance(strategy, CpalLr):
        solution = strategy.solution(pool)
        notes["select_seconds"] += solution.seconds
        notes |= {"eta": solution.eta, "residual": solution.residual}
        notes["unweighted"] = int((solution.weights[picked] == 0).sum())
    return Batch(ids.cpu(), notes)
