"""One section of the report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path

import pandas as pd

from cpal.experiment.intervals import Intervals
from cpal.experiment.manifest import Manifest
from cpal.experiment.report.names import Variant, spelt_out, unmarked, variants_of, with_settings
from cpal.experiment.report.standings import Standings
from cpal.experiment.report.words import numeric_order
from cpal.experiment.run_files import RunFiles


@dataclass(frozen=True, eq=False)
class Study:
    """Results that may be paired, in which every arm has every seed and budget. An arm is a strategy at one setting.

    Args:
        title: its heading in the report.
        manifest: the `run.json` of its first job.
        folders: the files of each of its jobs, cut down to its own rows.
        results: the rows of all their `results.csv`, with each seed of each arm counted once.
        key: a short hash that no other section has, for the names of its files.
        setup: equal for sections that differ only in their arms, seeds or budgets.
        notes: sentences that say where its arms of one name come from.
        short_names: each arm's name without the settings that are at their defaults, which is the same in any section.
        differences: all that sets it apart from the other sections on its data and learner, if the title has only some.
        started: when its first job did, if that is recorded.
    """

    title: str
    manifest: Manifest
    folders: dict[Path, RunFiles]
    results: pd.DataFrame
    key: str = ""
    setup: str = ""
    notes: list[str] = field(default_factory=list)
    short_names: dict[str, str] = field(default_factory=dict)
    differences: list[str] = field(default_factory=list)
    started: datetime | None = None

    @staticmethod
    def of_job(title: str, manifest: Manifest, results: pd.DataFrame) -> Study:
        """For what a job shows when it ends, under the names that its report has."""
        return Study(title, manifest, {}, results).renamed(list(variants_of(manifest, results)))

    def renamed(self, variants: Sequence[Variant]) -> Study:
        """With each arm named by all settings in which the variants of its strategy differ."""
        settings = spelt_out(variants)
        results = with_settings(self.results, settings)
        return replace(
            self,
            results=results,
            folders={folder: _renamed_files(files, settings) for folder, files in self.folders.items()},
            short_names=dict(zip(results["arm"], self.results["arm"], strict=True)),
        )

    def short_name(self, arm: str) -> str:
        return self.short_names.get(arm, arm)

    def at_defaults(self, strategy: str) -> pd.DataFrame:
        """The results of a strategy at its default settings. Empty if it was not ranked at those."""
        return self.fixed[self.fixed["arm"].map(self.short_name) == strategy]

    @property
    def intervals(self) -> Intervals:
        return Intervals.of(self.manifest)

    @cached_property
    def standings(self) -> Standings:
        return Standings.of(self.results, self.intervals)

    @property
    def seeds(self) -> int:
        return self.results["seed"].nunique()

    @property
    def precision(self) -> str:
        """For captions: the seeds, and what follows a mean."""
        return f"{self.seeds} seeds, with 95% intervals" if self.seeds > 1 else "1 seed"

    @property
    def fixed(self) -> pd.DataFrame:
        """The results of the settings that were fixed beforehand, as opposed to those of a `grid`."""
        return self.results[~self.results["in_grid"]]

    @property
    def main_arm(self) -> str:
        """The arm whose prediction sets are shown: the jobs' own strategy, at its defaults if it ran there.

        Of several versions or settings it is the best, and of tied versions the newest.
        """
        strategy = self.fixed["strategy"].iloc[0]
        arms = self.fixed.loc[self.fixed["strategy"] == strategy, "arm"].unique()
        at_defaults = [arm for arm in arms if unmarked(self.short_name(arm)) == strategy]
        newest_first = sorted(at_defaults or arms, key=numeric_order, reverse=True)
        return min(newest_first, key=lambda arm: self.standings.ranks[arm])

    @cached_property
    def grids(self) -> dict[str, pd.DataFrame]:
        """CPAL-LR's results that differ only in eta and lambda, by their other settings. The largest comes first."""
        rows = self.results.query("strategy == 'cpal_lr' and acquired > 0")
        others = rows["setting"].str.replace(r"\b(eta|eta_scale|lam)=\S+ ?", "", regex=True).str.strip()
        grids = {str(setting): cells for setting, cells in rows.groupby(others) if cells["arm"].nunique() > 1}
        return dict(sorted(grids.items(), key=lambda grid: -len(grid[1])))

    @property
    def grid_cells(self) -> pd.DataFrame:
        """The results of all its grids, from a `grid` or from a sweep."""
        return pd.concat([self.results[:0], *self.grids.values()])

    def table(self, name: str, keys: list[str]) -> pd.DataFrame:
        """One CSV file of all its jobs, with one row for each value of the key columns."""
        tables = [files.tables[name] for files in self.folders.values() if name in files.tables]
        if not tables:
            return pd.DataFrame()
        return pd.concat(tables, ignore_index=True).drop_duplicates(keys)


def main_studies(studies: list[Study]) -> list[Study]:
    """The first of each setup, so that results which appear in several sections count once."""
    firsts: dict[str, Study] = {}
    for study in studies:
        firsts.setdefault(study.setup, study)
    return list(firsts.values())


def _renamed_files(files: RunFiles, settings: dict[str, str]) -> RunFiles:
    return RunFiles({name: with_settings(table, settings) for name, table in files.tables.items()})
