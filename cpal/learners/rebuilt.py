"""Notice that a user's code has built another network than the one that was saved, though the weights fit it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.dataset_items.randomness import fixed_randomness
from cpal.errors import require
from cpal.items import Items
from cpal.learners.prediction import Prediction
from cpal.store import Record

GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
TOLERANCE = 0.01
"""Of the largest logit, for devices that round differently."""
TOKENS = 4
"""Values stay below this. A module may take them as whole numbers, which must vary and lie in any vocabulary."""
LEAST_PROBABILITY = 1e-300

Predict = Callable[[Tensor], Prediction]


@dataclass(frozen=True)
class Probe:
    """Two made-up items of a data set's form. Nothing of the real ones goes into a saved model."""

    shape: tuple[int, ...]
    dtype: str

    @staticmethod
    def of(items: Tensor | Items) -> Probe:
        return Probe(tuple(items.shape[1:]), str(items.dtype).removeprefix("torch."))

    @staticmethod
    def of_state(state: Record | None) -> Probe | None:
        return Probe(tuple(state["shape"]), state["dtype"]) if state else None

    def state(self, predict: Predict) -> Record | None:
        """None if the model cannot take such items, as one for texts cannot, or if its outputs are random."""
        try:
            logits = self._logits(predict, seed=0)
            is_fixed = _agree(logits, self._logits(predict, seed=1))
        except Exception:  # whatever the user's forward raises
            return None
        return {"shape": self.shape, "dtype": self.dtype, "logits": logits} if is_fixed else None

    def _logits(self, predict: Predict, seed: int) -> Tensor:
        values = (torch.arange(2 * math.prod(self.shape), dtype=torch.float64) * GOLDEN_RATIO % 1).view(2, *self.shape)
        dtype = getattr(torch, self.dtype)
        levels = 256 if dtype == torch.uint8 else TOKENS
        with fixed_randomness(seed):
            outputs = predict((values * levels).to(dtype)).outputs
        logits = outputs.clamp(min=LEAST_PROBABILITY).log()
        return logits - logits.mean(1, keepdim=True)


def require_same_network(state: Record | None, predict: Predict) -> None:
    """`state` is what `Probe.state` gave when the model was saved."""
    if state and (probe := Probe.of_state(state)):
        require(
            _agree(state["logits"], probe._logits(predict, seed=0)),
            "This network gives other outputs than the one that was saved. Build it with the same settings, as in "
            "network=functools.partial(MyClass, ...), and with the same code and transforms.",
        )


def _agree(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= TOLERANCE * first.abs().max() + 1e-6)
