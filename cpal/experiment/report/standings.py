"""Rank strategies and test every pair. Each verdict of the report, and of a job's closing table, comes from here."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from cpal.experiment.intervals import Intervals, Outcomes, shows_balanced_accuracy
from cpal.experiment.statistics import ALPHA, ROUNDING, Estimate, Saving, holm, labels_saved

RANDOM = "random"


@dataclass(frozen=True, eq=False)
class Standings:
    """The arms of one comparison, judged by each seed's mean test accuracy over the budgets.

    Args:
        outcomes: each arm's, averaged over the budgets. All have the same seeds.
        intervals: how noisy the test items are.
        curves: the mean accuracy over seeds, with a row for each number of labels and a column for each arm.
        strategies: the strategy of which each arm is a setting.
        uneven_classes: whether plain accuracy may hide how the small classes fare.
        unranked: how many cells of a grid ran beside these arms.
    """

    outcomes: dict[str, Outcomes]
    intervals: Intervals
    curves: pd.DataFrame
    strategies: dict[str, str] = field(default_factory=dict)
    uneven_classes: bool = False
    unranked: int = 0

    @staticmethod
    def of(results: pd.DataFrame, intervals: Intervals) -> Standings:
        """From results in which every arm has every seed and budget. The initial model and a grid do not count."""
        rows = results[~results["in_grid"] & (results["acquired"] > 0)]
        outcomes = {str(arm): _mean_over_budgets(own) for arm, own in rows.groupby("arm", sort=False)}
        curves = rows.pivot_table(index="acquired", columns="arm", values="accuracy")
        curves.index = pd.Index(rows.groupby("acquired")["labels"].max())
        strategies = dict(zip(rows["arm"], rows["strategy"], strict=True))
        unranked = results.loc[results["in_grid"], "arm"].nunique()
        return Standings(outcomes, intervals, curves, strategies, shows_balanced_accuracy(results), unranked)

    @cached_property
    def means(self) -> dict[str, float]:
        return {arm: float(outcomes.accuracy.mean()) for arm, outcomes in self.outcomes.items()}

    @cached_property
    def ranks(self) -> dict[str, int]:
        """Each arm's place, the best first. Arms that tie share one."""
        means = self.means
        ranks = {arm: 1 + sum(other > mean + ROUNDING for other in means.values()) for arm, mean in means.items()}
        return dict(sorted(ranks.items(), key=lambda item: item[1]))

    @property
    def arms(self) -> list[str]:
        """The best first."""
        return list(self.ranks)

    @property
    def leader(self) -> str:
        return self.arms[0]

    @property
    def reference(self) -> str:
        """The arm that figures and tables subtract from the others: random, or else the leader."""
        return RANDOM if RANDOM in self.outcomes else self.leader

    @property
    def seeds(self) -> int:
        return len(self.outcomes[self.leader].accuracy)

    @property
    def next_level(self) -> float:
        """The level that Holm's method asks of the next pair to become significant."""
        undecided = sum(not p < ALPHA for p in self._adjusted.values())
        return ALPHA / max(undecided, 1)

    def accuracy(self, arm: str) -> Estimate:
        return self.intervals.proportion(self.outcomes[arm].accuracy)

    def gap(self, arm: str, other: str) -> Estimate:
        """The first arm minus the second, paired by seed."""
        if (arm, other) in self._gaps:
            return self._gaps[arm, other]
        opposite = self._gaps[other, arm]
        return replace(opposite, mean=-opposite.mean)

    def p_holm(self, arm: str, other: str) -> float:
        """Corrected over all pairs. NaN with one seed."""
        return self._adjusted[frozenset((arm, other))]

    def beats(self, arm: str, other: str) -> bool:
        """Whether the first arm is significantly better."""
        return self.ranks[arm] < self.ranks[other] and self.p_holm(arm, other) < ALPHA

    def saving(self, arm: str, other: str) -> Saving | None:
        """The labels that an arm saves over another, if it beats it and the curves tell."""
        if not self.beats(arm, other):
            return None
        return labels_saved(self.curves.index.to_numpy(), self.curves[arm].to_numpy(), self.curves[other].to_numpy())

    @cached_property
    def _gaps(self) -> dict[tuple[str, str], Estimate]:
        pairs = combinations(self.arms, 2)
        return {(arm, other): self.intervals.paired(self.outcomes[arm], self.outcomes[other]) for arm, other in pairs}

    @cached_property
    def _adjusted(self) -> dict[frozenset[str], float]:
        adjusted = holm([gap.p_value for gap in self._gaps.values()])
        return dict(zip(map(frozenset, self._gaps), adjusted.tolist(), strict=True))


def _mean_over_budgets(rows: pd.DataFrame) -> Outcomes:
    """Each item's outcomes are averaged too: a seed's models meet the same items, so their noise is not independent."""
    accuracy, correct = Outcomes.of(rows.sort_values("seed"))
    seeds = rows["seed"].nunique()
    if correct is not None:
        correct = np.mean(correct.reshape(seeds, -1, correct.shape[1]), axis=1)
    return Outcomes(accuracy.reshape(seeds, -1).mean(1), correct)
