"""Put a job's metrics in order: one stream of rows for each strategy and seed."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cpal.errors import InputError
from cpal.experiment.arms import Arm
from cpal.experiment.plan import Plan
from cpal.experiment.tracking.rows import mean_and_spread
from cpal.learners.journal import STEP, Journal, Row
from cpal.writing import atomic

MOST_SEEDS = 10
"""With more, each strategy has one stream for all its seeds."""
MOST_LIVE = 100
"""Each run keeps a file open, of which a Mac allows 256. Any further ones are logged when the job ends."""


class Stream:
    """The rows of one run on a dashboard: for each budget in turn, its model's training and then its results.

    Models train side by side, so what comes early waits for its turn. Steps are counted on from fit to fit.

    Args:
        arm: its strategy.
        seeds: with several, the results are their mean and spread, and the training is the first one's.
        budgets: the items acquired at each point of the curve.
    """

    def __init__(self, arm: Arm, seeds: range, budgets: Sequence[int]) -> None:
        self.arm = arm
        self.seeds = seeds
        self.rows: list[Row] = []
        self._waiting = list(budgets)
        self._journals: dict[int, Journal] = {}
        self._training: dict[int, list[Row]] = {}
        self._results: dict[int, list[Row]] = defaultdict(list)
        self._rows_taken = 0
        self._earlier_steps = 0.0

    @property
    def name(self) -> str:
        return f"seed {self.seeds[0]}" if len(self.seeds) == 1 else f"seeds {self.seeds[0]} to {self.seeds[-1]}"

    def expect(self, seed: int, acquired: int, journal: Journal) -> None:
        """Say where a model's training will show."""
        if seed == self.seeds[0]:
            self._journals[acquired] = journal

    def add(self, seed: int, acquired: int, result: Row, training: list[Row]) -> None:
        """A model is ready. One from the cache has written no journal, and brings its training with it."""
        self._results[acquired].append(result)
        if seed == self.seeds[0]:
            self._training[acquired] = training
            self._journals.pop(acquired, None)

    def advance(self) -> None:
        """Append to `rows` all whose turn has come."""
        while self._waiting:
            acquired = self._waiting[0]
            journal = self._journals.get(acquired)
            training = journal.read() if journal else self._training.get(acquired, [])
            self.rows += [row | {STEP: int(row[STEP] + self._earlier_steps)} for row in training[self._rows_taken :]]
            self._rows_taken = max(self._rows_taken, len(training))
            if len(self._results[acquired]) < len(self.seeds):
                return
            results = self._results.pop(acquired)
            self.rows.append(results[0] if len(results) == 1 else mean_and_spread(results))
            self._earlier_steps += training[-1][STEP] if training else 0
            self._rows_taken = 0
            del self._training[acquired], self._waiting[0]


def streams_of(plan: Plan) -> list[Stream]:
    seeds = range(plan.settings.seed, plan.settings.seed + plan.settings.trials)
    parts = [seeds] if len(seeds) > MOST_SEEDS else [range(seed, seed + 1) for seed in seeds]
    return [Stream(arm, part, [0, *plan.budgets]) for arm in plan.arms for part in parts]


def write_streams(streams: Sequence[Stream], path: Path) -> None:
    """A line of JSON for each."""
    with atomic(path) as scratch, scratch.open("w", encoding="ascii") as file:
        for stream in streams:
            print(json.dumps({"arm": stream.arm.label, "seeds": list(stream.seeds), "rows": stream.rows}), file=file)


def read_streams(streams: Sequence[Stream], path: Path) -> None:
    """Give each its rows back."""
    try:
        for stream, line in zip(streams, path.read_bytes().splitlines(), strict=True):
            stream.rows = list(json.loads(line)["rows"])
    except FileNotFoundError, ValueError, LookupError, TypeError:
        raise InputError(
            f"{path} is missing or damaged, so this job cannot be logged to W&B. Delete its results.csv to run it "
            "again, or set wandb.mode=disabled."
        ) from None
