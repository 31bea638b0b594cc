"""Divide a data set into initial, calibration, pool and test items."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from cpal.data.dataset import Data
from cpal.errors import require
from cpal.experiment.long_tail import long_tail_counts, proportional_counts
from cpal.experiment.settings import Settings, SplitSettings
from cpal.numerics.tensors import generator

PAPER_CALIBRATION = 199
LARGEST_AUTO_POOL = 5000
LARGEST_EVEN_RATIO = 1.5
"""Classes count as even while the largest has at most so many times the smallest's items."""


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
    """One trial's row numbers, and the labels that it is given. The parts are disjoint."""

    seed: int
    initial: Tensor
    calibration: Tensor
    pool: Tensor
    holdout: Tensor
    validation: Tensor
    test: Tensor
    labels: Tensor
    """Of every row of the data set, as the trial's annotator gives them. The test items' are always true."""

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
    test_set_aside = _test_size_set_aside(data, split)
    counts = _trainable_counts(data, split.imbalance, test_set_aside)
    initial = _initial_size(data, split, counts)
    left = int(counts.sum()) - initial

    calibration = max(1, min(PAPER_CALIBRATION, left // 5)) if conformal.size == "auto" else conformal.size
    require(calibration >= conformal.folds, f"{calibration} calibration items cannot fill {conformal.folds} folds.")
    holdout = calibration if conformal.holdout else 0
    left -= calibration + holdout + split.validation

    least_test = 0 if test_set_aside else _least_test_size(split, left)
    pool = _pool_size(split, left - least_test)
    source = f"The long tail of {data.name}" if split.imbalance > 1 else data.name
    causes = "split.imbalance, split.pool" if split.imbalance > 1 else "split.pool"
    require(
        pool + least_test <= left,
        f"{source} is too small: {int(counts.sum())} items cannot give {initial} initial, {calibration + holdout} "
        f"calibration, {split.validation} validation, {pool} pool and {least_test} test items. "
        f"Lower {causes}, split.initial_per_class or conformal.size.",
    )
    if test_set_aside:
        test = test_set_aside
    else:
        test = left - pool if split.test == "auto" else split.test
    return Sizes(initial, calibration, pool, holdout, split.validation, test)


def _test_size_set_aside(data: Data, split: SplitSettings) -> int:
    """How many test items are fixed before the other parts are drawn; 0 if they come from what those leave."""
    if data.is_test is not None:
        require(split.test == "auto", f"{data.name} has its own test split, so split.test must be auto.")
        return int(data.is_test.sum())
    if split.imbalance == 1:
        return 0
    items = len(data.labels)
    test = max(1, items // 3) if split.test == "auto" else split.test
    require(test < items, f"split.test={test} leaves none of the {items} items of {data.name}. Lower it.")
    return test


def _counts_before_thinning(data: Data, test_set_aside: int) -> Tensor:
    """(classes,) how many items each class has besides the test items that are set aside."""
    counts = data.labels[_trainable(data)].bincount(minlength=len(data.classes))
    if data.is_test is not None:
        return counts
    return proportional_counts(counts, len(data.labels) - test_set_aside)


def _trainable_counts(data: Data, imbalance: float, test_set_aside: int) -> Tensor:
    """(classes,) how many items of each class the parts are drawn from. It is the same for every seed."""
    counts = _counts_before_thinning(data, test_set_aside)
    if imbalance == 1:
        return counts
    smallest = data.classes[int(counts.argmin())]
    require(
        counts.min() > 0,
        f"The class {smallest!r} has no training items for a long tail. Add some, or set split.imbalance=1.",
    )
    thinned = long_tail_counts(counts, imbalance)
    require(
        thinned.min() > 0,
        f"split.imbalance={imbalance:g} leaves the smallest class of {data.name} no item: "
        f"the classes have {counts.min()} to {counts.max()} training items. Lower it.",
    )
    return thinned


def _initial_size(data: Data, split: SplitSettings, class_counts: Tensor) -> int:
    classes = len(data.classes)
    initial = split.initial_per_class * classes if split.initial is None else split.initial
    if not split.stratified:
        return initial
    per_class = math.ceil(initial / classes)
    smallest = int(class_counts.argmin())
    remedy = "lower split.imbalance" if split.imbalance > 1 else "add items"
    require(
        class_counts[smallest] >= per_class,
        f"The class {data.classes[smallest]!r} has {class_counts[smallest]} training item(s), but the initial set "
        f"needs {per_class} of each. Lower split.initial_per_class, set split.stratified=false, or {remedy}.",
    )
    return initial


def _least_test_size(split: SplitSettings, left: int) -> int:
    """How many of the `left` items must be kept from the pool."""
    if split.test != "auto":
        return split.test
    return max(1, left // 3) if split.pool in ("auto", "all") else 1


def _pool_size(split: SplitSettings, available: int) -> int:
    if split.pool == "all":
        return max(1, available)
    if split.pool == "auto":
        return max(1, min(LARGEST_AUTO_POOL, available))
    return split.pool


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


def has_uneven_classes(data: Data, split: SplitSettings) -> bool:
    """Whether plain accuracy could hide how the small classes fare."""
    counts = data.labels.unique(return_counts=True)[1]
    return split.imbalance > 1 or bool(counts.max() > LARGEST_EVEN_RATIO * counts.min())


def draw_split(data: Data, split: SplitSettings, sizes: Sizes, seed: int) -> Split:
    """One trial's parts. After a long tail is cut and the initial items are taken, each is uniform among the rest."""
    rows = _trainable(data)
    rows = rows[torch.randperm(len(rows), generator=generator(seed, "split"))]
    test = None if data.is_test is None else data.is_test.nonzero()[:, 0]
    if split.imbalance > 1:
        labels = data.labels[rows]
        rank = _rank_in_class(labels)
        if test is None:
            test = rows[rank >= _counts_before_thinning(data, sizes.test)[labels]]
        rows = rows[rank < _trainable_counts(data, split.imbalance, sizes.test)[labels]]
        # Shuffled again: the small classes have kept only their first rows.
        rows = rows[torch.randperm(len(rows), generator=generator(seed, "split the long tail"))]

    order = _rank_in_class(data.labels[rows]).argsort(stable=True) if split.stratified else torch.arange(len(rows))
    is_initial = torch.zeros_like(rows, dtype=torch.bool)
    is_initial[order[: sizes.initial]] = True
    # Shuffled again: the first of the remaining rows would otherwise favour the large classes.
    rest = rows[~is_initial]
    rest = rest[torch.randperm(len(rest), generator=generator(seed, "split the rest"))]
    ends = accumulate([sizes.calibration, sizes.pool, sizes.holdout, sizes.validation])
    calibration, pool, holdout, validation, left = rest.tensor_split(list(ends))
    if test is None:
        test = left[: sizes.test]
    given = _given_labels(data, split.label_noise, test, seed)
    return Split(seed, rows[is_initial], calibration, pool, holdout, validation, test, given)


def _rank_in_class(labels: Tensor) -> Tensor:
    """For each label, how many of its class come before it.

    >>> _rank_in_class(torch.tensor([1, 0, 1, 1, 0])).tolist()
    [0, 0, 1, 2, 1]
    """
    grouped, places = labels.sort(stable=True)
    rank = torch.empty_like(places)
    rank[places] = torch.arange(len(labels)) - torch.searchsorted(grouped, grouped)
    return rank


def _given_labels(data: Data, noise: float, test: Tensor, seed: int) -> Tensor:
    """Every row's label, which outside the test items is another class with probability `noise`."""
    if not noise:
        return data.labels
    classes = len(data.classes)
    # Drawn for all rows, so that an item's label does not depend on the part that it falls in.
    rng = generator(seed, "label noise")
    is_wrong = torch.rand(len(data.labels), generator=rng, dtype=torch.float64) < noise
    shifts = torch.randint(1, classes, data.labels.shape, generator=rng)
    is_wrong[test] = False
    return torch.where(is_wrong, (data.labels + shifts) % classes, data.labels)


def _trainable(data: Data) -> Tensor:
    return torch.arange(len(data.labels)) if data.is_test is None else (~data.is_test).nonzero()[:, 0]
