"""Gather jobs into studies: the results that may be paired and averaged."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cpal.errors import InputError, require
from cpal.experiment.folder import SUPERSEDED
from cpal.experiment.intervals import Intervals
from cpal.experiment.manifest import MANIFEST, Manifest, read_manifest, title_of
from cpal.experiment.run_files import RunFiles, read_run
from cpal.experiment.settings import FAILURE_FILE
from cpal.experiment.tables import RUN_KEYS


@dataclass(frozen=True, eq=False)
class Study:
    """The jobs that share a data set, a split and a learner. An arm is one strategy at one setting.

    Args:
        title: its heading in the report.
        manifest: the `run.json` of its first job.
        folders: the files of each of its jobs.
        results: the rows of all their `results.csv`, with each seed of each arm counted once.
    """

    title: str
    manifest: Manifest
    folders: dict[Path, RunFiles]
    results: pd.DataFrame

    @property
    def intervals(self) -> Intervals:
        return Intervals.of(self.manifest)

    @property
    def fixed(self) -> pd.DataFrame:
        """The results of the settings that were fixed beforehand, as opposed to those of a `grid`."""
        return self.results[~self.results["in_grid"]]

    @property
    def main_arm(self) -> str:
        """The arm that the others are compared with."""
        arms = self.fixed["arm"].tolist()
        return "cpal_lr" if "cpal_lr" in arms else arms[0]

    @property
    def grid_cells(self) -> pd.DataFrame:
        """CPAL-LR's results that differ from each other only in eta and lambda, from a `grid` or from a sweep."""
        rows = self.results.query("strategy == 'cpal_lr' and acquired > 0")
        if not len(rows):
            return rows
        other_settings = rows["setting"].str.replace(r"\b(eta|eta_scale|lam)=\S+", "", regex=True).str.strip()
        commonest = other_settings.mode().iloc[0]
        return rows[other_settings == commonest]

    def table(self, name: str, keys: list[str]) -> pd.DataFrame:
        """One CSV file of all its jobs, with one row for each value of the key columns."""
        return _merge_tables(self.folders, name, keys)


def collect(root: Path) -> tuple[list[Study], list[str]]:
    """The studies below a folder, and a sentence on each damaged file and each job that did not finish."""
    require(root.is_dir(), f"{root} is not a folder. Give the folder of a run or a sweep.")
    failures = {}
    for path in sorted(root.rglob(FAILURE_FILE)):
        failures[path.parent] = path.read_text(encoding="utf-8", errors="replace")

    manifests: dict[str, Manifest] = {}  # both by the study's key
    jobs: dict[str, dict[Path, RunFiles]] = defaultdict(dict)
    problems = []
    for folder in _job_folders(root):
        try:
            manifest = read_manifest(folder)
            if not manifest["finished"]:
                failures.setdefault(folder, "it was interrupted, or is still running")
                continue
            files = read_run(folder, manifest)
        except InputError as error:
            problems.append(f"Left out: {error}")
            continue
        problems += files.problems
        jobs[manifest["study"]][folder] = files
        manifests.setdefault(manifest["study"], manifest)
    problems += [f"{folder.relative_to(root)}: {cause}" for folder, cause in failures.items()]
    first_problem = problems[0] if problems else ""
    require(jobs, f"{root} holds no finished run of cpal.train. {first_problem}".strip())

    studies = []
    for key, title in zip(manifests, _titles(list(manifests.values())), strict=True):
        results = _merge_tables(jobs[key], "results.csv", RUN_KEYS)
        # An arm that any job fixed beforehand counts as fixed.
        results["in_grid"] = results.groupby("arm")["in_grid"].transform("all")
        studies.append(Study(title, manifests[key], jobs[key], results))
    return sorted(studies, key=lambda study: study.title), problems


def _job_folders(root: Path) -> list[Path]:
    """Every job's folder below the root. One that has lost its `run.json` is found by its picks."""
    folders = {path.parent for path in (*root.rglob(MANIFEST), *root.rglob("picks.csv"))}
    return sorted(folder for folder in folders if {SUPERSEDED, "wandb"}.isdisjoint(folder.relative_to(root).parts))


def _merge_tables(folders: dict[Path, RunFiles], name: str, keys: list[str]) -> pd.DataFrame:
    tables = [files.tables[name] for files in folders.values() if name in files.tables]
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, ignore_index=True)
    if "in_grid" in table:  # of two equal rows, keep the one that was fixed beforehand
        table = table.sort_values("in_grid", kind="stable")
    return table.drop_duplicates(keys)


def _titles(manifests: list[Manifest]) -> list[str]:
    """For each study its data, learner and kind of split, and whatever tells apart the studies that share those."""
    names = [title_of(manifest) for manifest in manifests]
    settings = [_distinguishing_settings(manifest) for manifest in manifests]
    titles = []
    times_used: Counter[str] = Counter()
    for name, own in zip(names, settings, strict=True):
        namesakes = [other for other_name, other in zip(names, settings, strict=True) if other_name == name]
        title = name
        for key, value in own.items():
            if any(other.get(key) != value for other in namesakes):
                title += f", {key}={value}"
        times_used[title] += 1
        if times_used[title] > 1:
            title += f" (other data or code, {times_used[title]})"
        titles.append(title)
    return titles


def _distinguishing_settings(manifest: Manifest) -> dict[str, Any]:
    """The settings in which two studies can differ, by dotted key."""
    settings = manifest["settings"]
    nested = {key: settings[key] for key in ("data", "features", "learner", "protocol")}
    nested |= {group: settings.get(group, {}) for group in ("model", "trainer", "callbacks")}
    nested |= manifest["sizes"]
    nested |= {key: settings["conformal"][key] for key in ("gamma", "epsilon", "smoothed")}
    if settings["protocol"] == "rounds":
        nested["budgets"] = settings["budgets"]
    flat = pd.json_normalize(nested).iloc[0].to_dict()
    return {str(key): value for key, value in flat.items() if key != "data.root"}
