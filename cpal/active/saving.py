"""The file of a saved `ActiveLearner`: its items, labels and settings, and no model."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cpal.dataset_items import fixed_randomness
from cpal.errors import require
from cpal.items import Items
from cpal.numerics.devices import CPU
from cpal.numerics.kernels import evenly_spaced_rows
from cpal.registry import Description
from cpal.store import load_record, save_record

FORMAT = 2
LACKING_IN_FORMAT_1 = {"columns": None, "steer": False, "probe": None}
PROBE_ITEMS = 32
PROBE_TOLERANCE = 0.02
"""Of the largest value. Another version of a decoder may give slightly other pixels."""
STORED_NAMES = {"labels": "_labels", "calibration_ids": "_held", "has_started": "_started"}
"""The file's keys, where they differ from the fields."""


@dataclass(frozen=True, eq=False)
class SavedActiveLearner:
    features: Tensor | None
    """None for items that are read lazily."""
    probe: Tensor | None
    """A few of those, to know them again by; see `probe_of`."""
    columns: list[str] | None
    classes: list[Any]
    seed: int
    folds: int
    steer: bool
    learner: Description | None
    """None for one that must be passed again, as for the strategy."""
    strategy: Description | None
    labels: Tensor
    calibration_ids: Tensor
    has_started: bool

    def write(self, path: str | Path) -> None:
        record = {STORED_NAMES.get(name, name): value for name, value in vars(self).items()}
        save_record({"active_learner": FORMAT, **record}, Path(path).expanduser())

    def require_same_items(self, items: Items, path: str | Path) -> None:
        """Labels go by row number, so they would be wrong for other items, or the same ones in another order."""
        require(len(items) == len(self.labels), f"{path} has {len(self.labels)} items, but features has {len(items)}.")
        if self.probe is not None:
            found = _read_probe(items)
            tolerance = PROBE_TOLERANCE * float(self.probe.abs().max())
            require(
                found.shape == self.probe.shape and torch.allclose(found, self.probe, rtol=0, atol=tolerance),
                f"features has other items than {path} was saved with, or has them in another order. Pass the same "
                "Dataset. To change its transform, teach the loaded labels to a new ActiveLearner.",
            )

    @staticmethod
    def read(path: str | Path) -> "SavedActiveLearner":
        record = load_record(Path(path).expanduser()) or {}
        require("format" not in record, f"{path} holds a model, not an ActiveLearner. Use cpal.load_model.")
        require("active_learner" in record, f"{path} is missing, or is not a saved ActiveLearner.")
        require(record["active_learner"] <= FORMAT, f"{path} was saved by a newer cpal. Upgrade cpal.")
        record = LACKING_IN_FORMAT_1 | record
        names = [field.name for field in fields(SavedActiveLearner)]
        return SavedActiveLearner(**{name: record[STORED_NAMES.get(name, name)] for name in names})


def probe_of(items: Items) -> Tensor | None:
    """A few items as vectors. None if they differ at each reading, through a generator other than the global ones."""
    probe = _read_probe(items)
    return probe if torch.equal(probe, _read_probe(items)) else None


def _read_probe(items: Items) -> Tensor:
    with fixed_randomness():
        return items.vectors(evenly_spaced_rows(len(items), PROBE_ITEMS, CPU)).float().cpu()
