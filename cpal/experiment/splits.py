"""Divide a data set into initial, calibration, pool and test items."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from cpal.data.dataset import Data
from cpal.errors import require
from cpal.experiment.settings import Settings, SplitSettings
from cpal.numerics.tensors import generator

PAPER_CALIBRATION = 199
LARGEST_AUTO_POOL = 5000


@dataclass(frozen=True)
class Sizes:
    """How many items each part gets."""

    initial: int
    calibration: int
    pool: int
    holdout: int
    validation: int
    test: int

    @property
    def labelled(self) -> int:
        """The labels that a person gives before the first batch."""
        return self.initial + self.calibration + self.holdout + self.validation


@dataclass(frozen=True, eq=False)
class Split:
    """One trial's row numbers. The parts are disjoint."""

    seed: int
    initial: Tensor
    calibration: Tensor
    pool: Tensor
    holdout: Tensor
    validation: Tensor
    test: Tensor

    @property
    def parts(self) -> tuple[Tensor, ...]:
        return self.initial, self.calibration, self.pool, self.holdout, self.validation, self.test

    @cached_property
    def ids(self) -> Tensor:
        """All its rows, sorted."""
        return torch.cat(self.parts).sort().values


def plan_sizes(data: Data, settings: Settings) -> Sizes:
    """Resolve each "auto", and refuse sizes that the data cannot fill."""
    split = settings.split
    conformal = settings.conformal
    counts = data.labels[_trainable(data)].bincount(minlength=len(data.classes))
    initial = _initial_size(data, split, counts)
    left = int(counts.sum()) - initial

    calibration = max(1, min(PAPER_CALIBRATION, left // 5)) if conformal.size == "auto" else conformal.size
    require(calibration >= conformal.folds, f"{calibration} calibration items cannot fill {conformal.folds} folds.")
    holdout = calibration if conformal.holdout else 0
    left -= calibration + holdout + split.validation

    least_test = _least_test_size(data, split, left)
    pool = max(1, min(LARGEST_AUTO_POOL, left - least_test)) if split.pool == "auto" else split.pool
    require(
        pool + least_test <= left,
        f"{data.name} is too small: {int(counts.sum())} items cannot give {initial} initial, {calibration + holdout} "
        f"calibration, {split.validation} validation, {pool} pool and {least_test} test items. "
        "Lower split.pool, split.initial_per_class or conformal.size.",
    )
    if data.is_test is not None:
        test = int(data.is_test.sum())
    else:
        test = left - pool if split.test == "auto" else split.test
    return Sizes(initial, calibration, pool, holdout, split.validation, test)


def _initial_size(data: Data, split: SplitSettings, class_counts: Tensor) -> int:
    classes = len(data.classes)
    initial = split.initial_per_class * classes if split.initial is None else split.initial
    per_class = math.ceil(initial / classes)
    smallest = int(class_counts.argmin())
    require(
        class_counts[smallest] >= per_class,
        f"The class {data.classes[smallest]!r} has {class_counts[smallest]} training item(s), but the initial set "
        f"needs {per_class} of each. Lower split.initial_per_class, or add items.",
    )
    return initial


def _least_test_size(data: Data, split: SplitSettings, left: int) -> int:
    """How many of the `left` items must be kept from the pool."""
    if data.is_test is not None:
        require(split.test == "auto", f"{data.name} has its own test split, so split.test must be auto.")
        return 0
    if split.test != "auto":
        return split.test
    return max(1, left // 3) if split.pool == "auto" else 1


def plan_budgets(settings: Settings, classes: int, pool: int) -> list[int]:
    """The numbers of items to acquire, in rising order."""
    if settings.budgets == "auto":
        largest = min(8 * max(classes, 10), pool // 2)
        return sorted({max(1, largest // parts) for parts in (4, 2, 1)})
    require(
        max(settings.budgets) <= pool,
        f"The budget {max(settings.budgets)} is beyond the pool of {pool} items. Lower budgets, or raise split.pool.",
    )
    return sorted(settings.budgets)


def draw_split(data: Data, sizes: Sizes, seed: int) -> Split:
    """The initial items are spread evenly over the classes; every other part is uniform among the rest."""
    rows = _trainable(data)
    rows = rows[torch.randperm(len(rows), generator=generator(seed, "split"))]
    grouped, places = data.labels[rows].sort(stable=True)
    rank_in_class = torch.empty_like(rows)
    rank_in_class[places] = torch.arange(len(rows)) - torch.searchsorted(grouped, grouped)
    is_initial = torch.zeros_like(rows, dtype=torch.bool)
    is_initial[rank_in_class.argsort(stable=True)[: sizes.initial]] = True
    # Shuffled again: the first of the remaining rows would otherwise favour the large classes.
    rest = rows[~is_initial]
    rest = rest[torch.randperm(len(rest), generator=generator(seed, "split the rest"))]
    ends = accumulate([sizes.calibration, sizes.pool, sizes.holdout, sizes.validation])
    calibration, pool, holdout, validation, left = rest.tensor_split(list(ends))
    test = left[: sizes.test] if data.is_test is None else data.is_test.nonzero()[:, 0]
    return Split(seed, rows[is_initial], calibration, pool, holdout, validation, test)


def _trainable(data: Data) -> Tensor:
    return torch.arange(len(data.labels)) if data.is_test is None else (~data.is_test).nonzero()[:, 0]
