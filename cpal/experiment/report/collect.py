"""Gather jobs into studies: the results that may be paired and averaged."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cpal.errors import InputError, require
from cpal.experiment.command_line import FAILURE
from cpal.experiment.folder import SUPERSEDED
from cpal.experiment.intervals import Intervals
from cpal.experiment.manifest import MANIFEST, Manifest, read_manifest
from cpal.experiment.run_files import RunFiles, read_run
from cpal.experiment.tables import RUN_KEYS


@dataclass(frozen=True, eq=False)
class Study:
    """One data set, split and learner, with each seed of each arm counted once."""

    title: str
    manifest: Manifest
    folders: dict[Path, RunFiles]
    results: pd.DataFrame

    @property
    def intervals(self) -> Intervals:
        return Intervals.of(self.manifest)

    @property
    def fixed(self) -> pd.DataFrame:
        """The rows of settings that were fixed beforehand."""
        return self.results[~self.results["in_grid"]]

    @property
    def main(self) -> str:
        """The arm that the others are compared with."""
        arms = self.fixed["arm"].tolist()
        return "cpal_lr" if "cpal_lr" in arms else arms[0]

    @property
    def cells(self) -> pd.DataFrame:
        """CPAL-LR's rows that differ from each other only in eta and lambda."""
        rows = self.results.query("strategy == 'cpal_lr' and acquired > 0")
        others = rows["setting"].str.replace(r"\b(eta|eta_scale|lam)=\S+", "", regex=True).str.strip()
        return rows[others == others.mode().iloc[0]] if len(rows) else rows

    def table(self, name: str, keys: list[str]) -> pd.DataFrame:
        return _merged(self.folders, name, keys)


def collect(root: Path) -> tuple[list[Study], list[str]]:
    """The studies below a folder, and a line on each job that did not finish and each file that is left out."""
    require(root.is_dir(), f"{root} is not a folder. Give the folder of a run or a sweep.")
    failures = {path.parent: path.read_text(encoding="utf-8", errors="replace") for path in sorted(root.rglob(FAILURE))}
    manifests: dict[str, Manifest] = {}
    jobs: dict[str, dict[Path, RunFiles]] = defaultdict(dict)
    damage = []
    for folder in _job_folders(root):
        try:
            manifest = read_manifest(folder)
            if not manifest["finished"]:
                failures.setdefault(folder, "it was interrupted, or is still running")
                continue
            files = read_run(folder, manifest)
        except InputError as error:
            damage.append(f"Left out: {error}")
            continue
        damage += files.faults
        jobs[manifest["study"]][folder] = files
        manifests.setdefault(manifest["study"], manifest)
    problems = [*damage, *(f"{folder.relative_to(root)}: {cause}" for folder, cause in failures.items())]
    require(jobs, f"{root} holds no finished run of cpal.train. {' '.join(problems[:1])}".strip())

    studies = []
    for key, title in zip(manifests, _titles(list(manifests.values())), strict=True):
        results = _merged(jobs[key], "results.csv", RUN_KEYS)
        results["in_grid"] = results.groupby("arm")["in_grid"].transform("all")
        studies.append(Study(title, manifests[key], jobs[key], results))
    return sorted(studies, key=lambda study: study.title), problems


def _job_folders(root: Path) -> list[Path]:
    """Those that have lost their manifest too."""
    folders = {path.parent for name in (MANIFEST, "picks.csv") for path in root.rglob(name)}
    return sorted(each for each in folders if {SUPERSEDED, "wandb"}.isdisjoint(each.relative_to(root).parts))


def _merged(folders: dict[Path, RunFiles], name: str, keys: list[str]) -> pd.DataFrame:
    tables = [files.tables[name] for files in folders.values() if name in files.tables]
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, ignore_index=True)
    if "in_grid" in table:
        table = table.sort_values("in_grid", kind="stable")
    return table.drop_duplicates(keys)


def _titles(manifests: list[Manifest]) -> list[str]:
    """The data and the learner, and whatever tells apart the studies that share those."""
    titles: list[str] = []
    for manifest in manifests:
        name = manifest["data"], manifest["learner"]
        own, peers = _traits(manifest), [_traits(each) for each in manifests if (each["data"], each["learner"]) == name]
        differing = [f"{key}={value}" for key, value in own.items() if any(peer.get(key) != value for peer in peers)]
        title = ", ".join([*name, *differing])
        twins = sum(each.partition(" (")[0] == title for each in titles)
        titles.append(f"{title} (other data or code, {twins + 1})" if twins else title)
    return titles


def _traits(manifest: Manifest) -> dict[str, Any]:
    settings = manifest["settings"]
    traits = {key: settings[key] for key in ("data", "features", "learner", "protocol")} | manifest["sizes"]
    traits |= {key: settings["conformal"][key] for key in ("gamma", "epsilon", "smoothed")}
    traits |= {"budgets": settings["budgets"]} if settings["protocol"] == "rounds" else {}
    flat = pd.json_normalize(traits).iloc[0].to_dict()
    return {str(key): value for key, value in flat.items() if key != "data.root"}
