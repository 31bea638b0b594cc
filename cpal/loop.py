"""The two steps of a round: fit a model, then choose a batch."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require
from cpal.learners.base import Fit, Learner, Model, Prediction, as_vectors
from cpal.numerics.tensors import as_finite, as_tensor, generator
from cpal.strategies.cpal_lr import CpalLr, solve_together
from cpal.strategies.pool import Pool, Strategy


@dataclass(frozen=True, eq=False)
class Snapshot:
    """What one model says about a set of items: all that choosing and scoring need of it."""

    items: Tensor
    """Sorted row numbers."""
    prediction: Prediction

    def outputs(self, ids: Tensor) -> Tensor:
        return self.prediction.outputs[torch.searchsorted(self.items, ids)]

    def embeddings(self, ids: Tensor, inputs: Tensor) -> Tensor:
        """Of unit length, except that points in a plane keep their coordinates."""
        own = self.prediction.embeddings
        vectors = as_vectors(inputs[ids]) if own is None else own[torch.searchsorted(self.items, ids)]
        return torch.nn.functional.normalize(vectors) if vectors.shape[1] > 2 else vectors


@dataclass(frozen=True, eq=False)
class Batch:
    """Chosen row numbers, best first, and figures on how they were found."""

    ids: Tensor
    notes: dict[str, float]


def fit(
    learner: Learner, inputs: Tensor, classes: int, fits: Sequence[Fit], items: Sequence[Tensor]
) -> Iterator[tuple[Model, Snapshot]]:
    """Train each fit, and apply its model to that fit's `items`."""
    for model, rows in zip(learner.fit(inputs, classes, fits), items, strict=True):
        prediction, name = model.predict(inputs[rows]), type(model).__name__
        outputs = as_finite(prediction.outputs, f"The output of {name}", 2)
        require(outputs.shape == (len(rows), classes), f"{name} must give an output for each item and each class.")
        embeddings = None if prediction.embeddings is None else as_finite(prediction.embeddings, "embeddings", 2)
        yield model, Snapshot(rows, Prediction(outputs, embeddings))


def choose(pool: Pool, strategies: Sequence[Strategy], size: int, seed: int) -> list[Batch]:
    """One batch for each strategy. All start from the same random stream, and CPAL-LR's are solved together."""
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
