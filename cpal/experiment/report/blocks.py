"""Cut the results of a setup into complete blocks, so that no mean mixes seeds that another lacks."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from cpal.experiment.report.jobs import Job
from cpal.experiment.run_files import KEY_DECIMALS


class Series(NamedTuple):
    """Something that is measured for each seed and budget.

    Args:
        kind: "result" for any arm, "ranked" if it was fixed beforehand, or "sets" for a line of `sets.csv`.
        arm: whose it is.
        at: the sets' gamma and epsilon.
    """

    kind: str
    arm: str
    at: tuple[float, ...] = ()


Cells = dict[Series, set[tuple[int, int]]]
"""For each series, the seeds and budgets that it has."""


class Block(NamedTuple):
    """Series that all have all of these seeds and budgets."""

    series: frozenset[Series]
    seeds: frozenset[int]
    budgets: frozenset[int]

    def arms(self, kind: str) -> set[str]:
        return {series.arm for series in self.series if series.kind == kind}

    @property
    def weight(self) -> tuple[bool, int, int]:
        """The greatest is the main one. Seeds count most, so that a broad pilot does not displace a thorough job."""
        arms = len(self.arms("ranked"))
        return arms > 1, (len(self.seeds) - 1) ** 2 * len(self.budgets), arms * len(self.budgets)

    def is_within(self, other: Block) -> bool:
        return (
            self != other
            and self.series <= other.series
            and self.seeds <= other.seeds
            and self.budgets <= other.budgets
        )

    def rows_of(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        """Its own rows of one of a job's tables, with those of the initial model."""
        keep = table["seed"].isin(self.seeds)
        if "arm" in table:
            keep &= table["acquired"].isin({0, *self.budgets}) & table["arm"].isin(self.arms("result"))
        if name == "sets.csv":
            keep &= np.array([series in self.series for series in _set_series(table)], dtype=bool)
        return table[keep]


def blocks_of(jobs: list[Job]) -> list[Block]:
    """For what each job compared, the largest block that the jobs fill together. The weightiest comes first.

    So jobs that add seeds or arms merge, while one that has fewer seeds for a new arm gets a block of its own.
    """
    own_cells = [_cells(job) for job in jobs]
    cells: Cells = defaultdict(set)
    for own in own_cells:
        for series, found in own.items():
            cells[series] |= found
    starts = {block for own in own_cells for block in _own_blocks(own)}
    grown = {_grown(block, cells) for block in starts}
    # Arms that two blocks share have the seeds of both, and a verdict on them should rest on all of those.
    shared = {first._replace(series=first.series & second.series) for first, second in permutations(grown, 2)}
    grown |= {_grown(block, cells) for block in shared if len(block.arms("ranked")) > 1}
    blocks = [block for block in grown if block.arms("ranked") and not any(map(block.is_within, grown))]
    blocks.sort(key=lambda block: (sorted(block.seeds), sorted(block.budgets)))
    return sorted(blocks, key=lambda block: block.weight, reverse=True)


def _set_series(sets: pd.DataFrame) -> list[Series]:
    rows = sets[["arm", "gamma", "epsilon"]].round(KEY_DECIMALS).itertuples(index=False)
    return [Series("sets", arm, (gamma, epsilon)) for arm, gamma, epsilon in rows]


def _cells(job: Job) -> Cells:
    fixed = job.results[~job.results["in_grid"]]
    tables = [
        (job.results, [Series("result", arm) for arm in job.results["arm"]]),
        (fixed, [Series("ranked", arm) for arm in fixed["arm"]]),
    ]
    if "sets.csv" in job.tables:
        tables.append((job.tables["sets.csv"], _set_series(job.tables["sets.csv"])))
    cells: Cells = defaultdict(set)
    for table, all_series in tables:
        for series, seed, budget in zip(all_series, table["seed"].tolist(), table["acquired"].tolist(), strict=True):
            if budget > 0:
                cells[series].add((seed, budget))
    return cells


def _own_blocks(cells: Cells) -> Iterator[Block]:
    """Blocks that cover one job's results: a single one, unless rows were deleted."""
    for found in {frozenset(found) for found in cells.values()}:
        budgets_of = defaultdict(set)
        for seed, budget in found:
            budgets_of[seed].add(budget)
        for budgets in {frozenset(budgets) for budgets in budgets_of.values()}:
            seeds = frozenset(seed for seed, own in budgets_of.items() if own == budgets)
            yield _complete_at(seeds, budgets, cells)


def _complete_at(seeds: frozenset[int], budgets: frozenset[int], cells: Cells) -> Block:
    wanted = set(product(seeds, budgets))
    return Block(frozenset(series for series, found in cells.items() if wanted <= found), seeds, budgets)


def _grown(block: Block, cells: Cells) -> Block:
    """With every seed, then every budget, and then every series that keeps it complete."""
    shared = set.intersection(*(cells[series] for series in block.series))
    seeds = frozenset(seed for seed, _ in shared if all((seed, budget) in shared for budget in block.budgets))
    budgets = frozenset(budget for _, budget in shared if all((seed, budget) in shared for seed in seeds))
    return _complete_at(seeds, budgets, cells)
