"""Intervals over seeds that also count the noise of a finite test set."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cpal.experiment.manifest import Manifest, shares_test_items
from cpal.experiment.statistics import Estimate, estimate

NOTHING = Estimate(math.nan, math.nan, math.nan, 0)


@dataclass(frozen=True)
class Intervals:
    """Estimates from one study's test items.

    Seeds can agree by chance, so no variance is taken to be less than that of drawing the test items. If all seeds
    share those items, part of that noise is the same in each: their spread does not show it, nor their mean reduce it.
    """

    test_size: int
    shared_items: bool

    @staticmethod
    def of(manifest: Manifest) -> "Intervals":
        return Intervals(manifest["sizes"]["test"], shares_test_items(manifest))

    def share(self, values: ArrayLike) -> Estimate:
        """Of each seed's mean over the test items of something between 0 and 1, such as accuracy."""
        shares = pd.Series(np.asarray(values, dtype=float)).dropna().to_numpy()
        if not len(shares):
            return NOTHING
        noise = self._noise(shares * (1 - shares))
        return estimate(shares, noise, noise if self.shared_items else 0)

    def difference(self, first: pd.DataFrame, second: pd.DataFrame) -> Estimate:
        """Paired by seed, which is each table's index. They have the columns `accuracy` and `correct`."""
        first, second = first.align(second, join="inner", axis=0)
        if not len(first):
            return NOTHING
        if first["correct"].isna().any() or second["correct"].isna().any():
            return self._from_accuracies(first["accuracy"].to_numpy(), second["accuracy"].to_numpy())
        gaps = np.stack(first["correct"].tolist()).astype(float) - np.stack(second["correct"].tolist())
        return self._from_items(gaps)

    def _from_items(self, gaps: NDArray) -> Estimate:
        """`gaps` is (seeds, items), and 0 where both models are right or both wrong."""
        seeds = len(gaps)
        noise = self._noise(gaps.var(1))
        common = 0.0
        if self.shared_items and seeds > 1:
            # The variance over items of the seeds' mean is the common part, plus the rest over the number of seeds.
            common = max(0, (seeds * self._noise(gaps.mean(0).var()) - noise) / (seeds - 1))
        return estimate(gaps.mean(1), noise, common)

    def _from_accuracies(self, first: NDArray, second: NDArray) -> Estimate:
        """The models disagree on their difference at least, and on no more than if their errors were independent."""
        gaps = first - second
        least = self._noise(abs(gaps) * (1 - abs(gaps)))
        most = self._noise(first * (1 - first) + second * (1 - second))
        if self.shared_items:
            return estimate(gaps, least, most)
        seen = max(least, gaps.var(ddof=1)) if len(gaps) > 1 else least
        return estimate(gaps, least, max(0, most - seen) / len(gaps))

    def _noise(self, item_variance: ArrayLike) -> float:
        """The variance of one seed's mean. One more item each way, since seeing none does not rule them out."""
        return (float(np.mean(np.asarray(item_variance))) + 2 / self.test_size) / self.test_size
