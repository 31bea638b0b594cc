"""The file of a saved `ActiveLearner`: its items, labels and settings. Models are trained again."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cpal.errors import require
from cpal.registry import Description
from cpal.store import Record, load_record, save_record

FORMAT = 2
LACKING_IN_FORMAT_1: Record = {
    "columns": None,
    "steer": False,
    "probe": None,
    "validation_ids": torch.empty(0, dtype=torch.long),
    "chosen_by_calibration": False,
    "warm_starts": {},
}
STORED_NAMES = {"labels": "_labels", "calibration_ids": "_held", "has_started": "_started"}
"""The file's keys, where they differ from the fields."""


@dataclass(frozen=True, eq=False)
class SavedActiveLearner:
    features: Tensor | None
    """None for items that are read lazily."""
    probe: Record | None
    """What such items are known again by; see `probe_of`."""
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
    validation_ids: Tensor
    has_started: bool
    chosen_by_calibration: bool
    warm_starts: Record
    """The weights that its next models begin from, for a learner with `warm_start`."""

    def write(self, path: str | Path) -> None:
        record = {STORED_NAMES.get(name, name): value for name, value in vars(self).items()}
        save_record({"active_learner": FORMAT, **record}, Path(path).expanduser())

    @staticmethod
    def read(path: str | Path) -> SavedActiveLearner:
        record = load_record(Path(path).expanduser()) or {}
        require("format" not in record, f"{path} holds a model, not an ActiveLearner. Use cpal.load_model.")
        require("active_learner" in record, f"{path} is missing, or is not a saved ActiveLearner.")
        require(record["active_learner"] <= FORMAT, f"{path} was saved by a newer cpal. Upgrade cpal.")
        record = LACKING_IN_FORMAT_1 | record
        names = [field.name for field in fields(SavedActiveLearner)]
        return SavedActiveLearner(**{name: record[STORED_NAMES.get(name, name)] for name in names})
