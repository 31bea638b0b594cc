"""Show a job's round, its latest loss and the time left."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np
from tqdm import tqdm

from cpal.experiment.plan import Plan

log = logging.getLogger("cpal.experiment.job")

SECONDS_BETWEEN_LINES = 15
"""Where there is no terminal to redraw, as in a cluster's log. The time doubles up to `MOST_SECONDS`."""
MOST_SECONDS = 120


class Terminal:
    """Each budget is a round, and the initial models are round 0."""

    def __init__(self, plan: Plan) -> None:
        self.budgets = [0, *plan.budgets]
        self.labels = [plan.sizes.initial + budget for budget in self.budgets]
        self.results_each = plan.settings.trials * len(plan.arms)
        self.models_each = [plan.settings.trials, *[self.results_each] * len(plan.budgets)]
        self.loss: float | None = None
        self._results: Counter[int] = Counter()
        self._trained: Counter[int] = Counter()
        self._choices_left = self.results_each * (1 if plan.settings.protocol == "once" else len(plan.budgets))
        self._choices = 0
        self._choosing_seconds = 0.0
        self._seconds = [0.0] * len(self.budgets)
        self._last_event = self._last_line = time.monotonic()
        self._pause = SECONDS_BETWEEN_LINES
        total = self.results_each * len(self.budgets)
        self._bar = tqdm(total=total, bar_format="{percentage:3.0f}%|{bar:20}| {desc}", leave=False, disable=None)

    def add(self, acquired: Sequence[int], was_trained: bool) -> None:
        """One model is ready, and is the result of some points."""
        rounds = [self.budgets.index(each) for each in acquired]
        self._results.update(rounds)
        now = time.monotonic()
        if was_trained:
            self._trained[rounds[0]] += 1
            self._seconds[rounds[0]] += now - self._last_event
        self._last_event = now
        self._bar.update(len(rounds))

    def chose(self, points: int) -> None:
        """Some points' picks are made. That has its own pace, and may take longer than training."""
        now = time.monotonic()
        self._choosing_seconds += now - self._last_event
        self._choices += points
        self._choices_left -= points
        self._last_event = now

    def show(self) -> None:
        self._bar.set_description_str(self.status())
        if self._bar.disable and time.monotonic() - self._last_line >= self._pause:
            log.info(self.status())
            self._last_line = time.monotonic()
            self._pause = min(2 * self._pause, MOST_SECONDS)

    def status(self) -> str:
        last = len(self.budgets) - 1
        current = next((number for number in range(last) if self._results[number] < self.results_each), last)
        parts = [f"Round {current} of {last}"]
        if self.loss is not None:
            parts.append(f"loss {self.loss:.3g}")
        is_first_to_train = self.loss is not None and not self._trained  # stored models tell nothing of its pace
        if self._choices and not is_first_to_train:
            parts.append(f"about {_duration(self._seconds_left())} left")
        return ", ".join(parts)

    def close(self) -> None:
        self._bar.close()

    def _seconds_left(self) -> float:
        choosing = self._choosing_seconds / self._choices * self._choices_left
        training = self._training_seconds_left() if self._trained else 0
        return max(0, choosing + training - (time.monotonic() - self._last_event))

    def _training_seconds_left(self) -> float:
        measured = sorted(self._trained)
        each = seconds_by_labels(
            [self.labels[number] for number in measured],
            [self._seconds[number] for number in measured],
            [self._trained[number] for number in measured],
            self.labels,
        )
        shares_left = [1 - self._results[number] / self.results_each for number in range(len(self.budgets))]
        return float(each @ np.multiply(shares_left, self.models_each))


def seconds_by_labels(
    labels: Sequence[int], seconds: Sequence[float], models: Sequence[int], wanted: Sequence[int]
) -> np.ndarray:
    """The time of one model at the wanted numbers of labels, from that of some rounds. It may grow in proportion.

    >>> seconds_by_labels([100, 200], [10, 40], [5, 10], [400]).round(1).tolist()
    [8.0]
    """
    mean_labels = np.average(labels, weights=models)
    mean_seconds = sum(seconds) / sum(models)
    slope = 0.0
    if len(labels) > 1:
        slope = np.polyfit(labels, np.divide(seconds, models), 1, w=np.sqrt(models))[0]
        slope = float(np.clip(slope, 0, mean_seconds / mean_labels))
    return mean_seconds + slope * (np.asarray(wanted) - mean_labels)


def _duration(seconds: float) -> str:
    """
    >>> [_duration(each) for each in (0.2, 100, 7300)]
    ['1 s', '2 min', '2.0 h']
    """
    if seconds < 90:
        return f"{max(1, math.ceil(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
