"""Confidence intervals over seeds that also count the sampling noise of a finite test set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

from cpal.experiment.manifest import Manifest, shares_test_items
from cpal.experiment.statistics import ROUNDING, Estimate, Noise, estimate, fewest_seeds


class Outcomes(NamedTuple):
    """How a strategy fared in each seed.

    Args:
        accuracy: (seeds,).
        correct: (seeds, items) whether its model got each test item right, or which share of several models did.
            None if that is not known.
    """

    accuracy: NDArray
    correct: NDArray | None

    @staticmethod
    def of(rows: pd.DataFrame) -> Outcomes:
        """From the columns `accuracy` and `correct`."""
        is_known = rows["correct"].notna().all()
        return Outcomes(rows["accuracy"].to_numpy(), np.stack(rows["correct"].tolist()) if is_known else None)


@dataclass(frozen=True)
class Intervals:
    """Makes the estimates of one study.

    Seeds can agree by chance, so no variance is taken to be less than that of drawing the test items. If all seeds
    share those items, part of that noise is the same in each. Their spread does not show that part, and their mean
    does not reduce it, so it is added.

    Args:
        test_size: the number of test items.
        shared_items: whether all seeds are tested on the same items.
    """

    test_size: int
    shared_items: bool

    @staticmethod
    def of(manifest: Manifest) -> Intervals:
        return Intervals(manifest["sizes"]["test"], shares_test_items(manifest))

    def proportion(self, values: ArrayLike) -> Estimate:
        """Estimate a proportion of the test items, such as accuracy or coverage, from its (seeds,) values."""
        shares = np.asarray(values, dtype=float)
        shares = shares[~np.isnan(shares)]
        if not len(shares):
            return estimate([])
        variance = self._sampling_variance(shares * (1 - shares))
        return estimate(shares, min_variance=variance, extra_variance=variance if self.shared_items else 0)

    def set_size(self, rows: pd.DataFrame, classes: int) -> Estimate:
        """Estimate the mean set size, in classes, from each seed's `set_size`, `sin_p` and `empty`."""
        rows = rows.dropna(subset="set_size")
        if rows.empty:
            return estimate([])
        # The sizes are not stored. Their variance is largest if every set of several classes has two, or all.
        share_of_several = 1 - rows["sin_p"] - rows["empty"]
        size_from_several = rows["set_size"] - rows["sin_p"]
        mean_square = rows["sin_p"] + (classes + 2) * size_from_several - 2 * classes * share_of_several
        variance = self._sampling_variance((mean_square - rows["set_size"] ** 2).clip(lower=0))
        return estimate(rows["set_size"], min_variance=variance, extra_variance=variance if self.shared_items else 0)

    def set_metric(self, rows: pd.DataFrame, metric: str, classes: int) -> Estimate:
        """Estimate one of the paper's set metrics. AvgC is a mean size, and the others are proportions."""
        if metric != "avg_c":
            return self.proportion(rows[metric])
        size = self.set_size(rows, classes)
        return replace(size, mean=size.mean / classes, half_width=size.half_width / classes)

    def difference(self, first: pd.DataFrame, second: pd.DataFrame) -> Estimate:
        """Estimate the first accuracy minus the second, paired by seed.

        Both tables are indexed by seed, and have the columns `accuracy` and `correct`.
        """
        first, second = first.align(second, join="inner", axis=0)
        if not len(first):
            return estimate([])
        return self.paired(Outcomes.of(first), Outcomes.of(second))

    def paired(self, first: Outcomes, second: Outcomes) -> Estimate:
        """Estimate the first accuracy minus the second, on the same seeds."""
        if first.correct is None or second.correct is None:
            return self._difference_of_accuracies(first.accuracy, second.accuracy)
        return self._difference_by_item(np.subtract(first.correct, second.correct, dtype=float))

    def is_beyond_seeds(self, gap: Estimate, level: float) -> bool:
        """Whether no number of seeds would show a gap, since it lies within the noise that all seeds share."""
        shared_noise = -special.ndtri(level / 2) * math.sqrt(gap.noise.extra_variance)
        return self.shared_items and abs(gap.mean) <= ROUNDING + shared_noise

    def seeds_to_show(self, gap: Estimate, level: float) -> int | None:
        """How many seeds would show a gap at that level, if its size and noise are as observed. None if too many."""

        def noise_at(seeds: int) -> Noise:
            if self.shared_items:
                return gap.noise
            return gap.noise._replace(extra_variance=gap.noise.extra_variance * gap.n / seeds)

        return fewest_seeds(gap.mean, noise_at, level)

    def balanced_accuracy(self, rows: pd.DataFrame) -> Estimate:
        """Estimate the mean recall over classes, from each seed's `balanced_accuracy`, `correct` and `test_labels`."""
        if rows.empty:
            return estimate([])
        values = rows["balanced_accuracy"].to_numpy()
        if rows["correct"].isna().any():
            return self._as_if_all_classes_were_smallest(rows).proportion(values)
        variance = _balanced_variance(rows["correct"].tolist(), rows["test_labels"].tolist())
        return estimate(values, min_variance=variance, extra_variance=variance if self.shared_items else 0)

    def balanced_difference(self, first: pd.DataFrame, second: pd.DataFrame) -> Estimate:
        """Estimate the first balanced accuracy minus the second, paired by seed, by which both tables are indexed."""
        first = first.dropna(subset="balanced_accuracy")
        second = second.dropna(subset="balanced_accuracy")
        first, second = first.align(second, join="inner", axis=0)
        if not len(first):
            return estimate([])
        first_values = first["balanced_accuracy"].to_numpy()
        second_values = second["balanced_accuracy"].to_numpy()
        if first["correct"].isna().any() or second["correct"].isna().any():
            return self._as_if_all_classes_were_smallest(first)._difference_of_accuracies(first_values, second_values)
        differences = _item_differences(first, second)
        labels = first["test_labels"].tolist()
        variance = _balanced_variance(list(differences), labels)
        common = 0.0
        if self.shared_items:
            variance_of_mean = _balanced_variance([differences.mean(0)], labels[:1])
            common = _common_variance(variance, variance_of_mean, len(differences))
        return estimate(first_values - second_values, min_variance=variance, extra_variance=common)

    def _as_if_all_classes_were_smallest(self, rows: pd.DataFrame) -> Intervals:
        """For a test set on which plain accuracy varies at least as much as balanced accuracy does on the real one."""
        class_sizes = [np.unique(labels, return_counts=True)[1] for labels in rows["test_labels"]]
        return replace(self, test_size=min(len(sizes) * int(sizes.min()) for sizes in class_sizes))

    def _difference_by_item(self, differences: NDArray) -> Estimate:
        variance = self._sampling_variance(differences.var(1))
        common = 0.0
        if self.shared_items:
            variance_of_mean = self._sampling_variance(differences.mean(0).var())
            common = _common_variance(variance, variance_of_mean, len(differences))
        return estimate(differences.mean(1), min_variance=variance, extra_variance=common)

    def _difference_of_accuracies(self, first: NDArray, second: NDArray) -> Estimate:
        """From (seeds,) accuracies alone, which only bound how many items the two models disagree on."""
        differences = first - second
        # The variance is least if one model's errors include the other's, and taken to be most if they are independent.
        least = self._sampling_variance(abs(differences) * (1 - abs(differences)))
        most = self._sampling_variance(first * (1 - first) + second * (1 - second))
        if self.shared_items:
            return estimate(differences, min_variance=least, extra_variance=most)
        seeds = len(differences)
        counted = max(least, differences.var(ddof=1)) if seeds > 1 else least
        return estimate(differences, min_variance=least, extra_variance=max(0, most - counted) / seeds)

    def _sampling_variance(self, item_variance: ArrayLike) -> float:
        """The variance of one seed's mean over the test items, from the variance of a single item.

        It counts one more item of each outcome, since seeing none in a test set does not rule them out.
        """
        return (float(np.mean(np.asarray(item_variance))) + 2 / self.test_size) / self.test_size


def shows_balanced_accuracy(results: pd.DataFrame) -> bool:
    """Whether the rows have the test labels that its intervals need. A job keeps them if its classes are uneven."""
    return bool(results["test_labels"].notna().all())


def _item_differences(first: pd.DataFrame, second: pd.DataFrame) -> NDArray:
    """(seeds, items): 1 where only the first model is right, -1 where only the second is, and otherwise 0."""
    return np.stack(first["correct"].tolist()).astype(float) - np.stack(second["correct"].tolist())


def _common_variance(variance: float, variance_of_mean: float, seeds: int) -> float:
    """The part of one seed's variance that all share: `variance_of_mean = common + (variance - common) / seeds`."""
    if seeds == 1:
        return 0.0
    return max(0, (seeds * variance_of_mean - variance) / (seeds - 1))


def _balanced_variance(outcomes: Sequence[NDArray], labels: Sequence[NDArray]) -> float:
    """The variance of one seed's mean over classes, averaged over each seed's (items,) outcomes and labels."""
    return float(np.mean([_stratified_variance(*seed) for seed in zip(outcomes, labels, strict=True)]))


def _stratified_variance(outcomes: NDArray, labels: NDArray) -> float:
    """The sampling variance of the mean of the class means of (items,) outcomes.

    Like `Intervals._sampling_variance`, it counts two more items. They go to the smallest class, where they weigh most.
    """
    _, class_of, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.bincount(class_of, outcomes) / sizes
    # A class of one item has no spread of its own, so its distance from the other classes stands in.
    centres = np.where(sizes > 1, means, means.mean())
    variances = np.bincount(class_of, (outcomes - centres[class_of]) ** 2) / (sizes - 1).clip(min=1)
    # The two items count towards its size too, or a tiny class would get more variance than a recall can have.
    unseen = 2 / (sizes.min() + 2) ** 2
    return float((variances / sizes).sum() + unseen) / len(sizes) ** 2
