"""Gather jobs into studies: the results that may be paired and averaged."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cpal.errors import require
from cpal.experiment.command_line import FAILURE
from cpal.experiment.folder import MANIFEST, SUPERSEDED, read_manifest
from cpal.experiment.tables import RUN_KEYS, arm_names, read_csv

Manifest = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Study:
    """One data set, split and learner, with each seed of each arm counted once."""

    title: str
    manifest: Manifest
    folders: list[Path]
    results: pd.DataFrame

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
    """The studies below a folder, and a line on each job that did not finish."""
    require(root.is_dir(), f"{root} is not a folder. Give the folder of a run or a sweep.")
    jobs: dict[str, dict[Path, Manifest]] = defaultdict(dict)
    failures = {path.parent: path.read_text(encoding="utf-8") for path in sorted(root.rglob(FAILURE))}
    for path in sorted(root.rglob(MANIFEST)):
        if {SUPERSEDED, "wandb"}.isdisjoint(path.relative_to(root).parts):
            manifest = read_manifest(path.parent)
            if manifest["finished"]:
                jobs[manifest["study"]][path.parent] = manifest
            else:
                failures.setdefault(path.parent, "it was interrupted, or is still running")
    unfinished = [f"{folder.relative_to(root)}: {cause}" for folder, cause in failures.items()]
    require(jobs, f"{root} holds no finished run of cpal.train. {' '.join(unfinished[:1])}".strip())

    manifests = [next(iter(members.values())) for members in jobs.values()]
    studies = []
    for members, manifest, title in zip(jobs.values(), manifests, _titles(manifests), strict=True):
        results = _merged(list(members), "results.csv", RUN_KEYS)
        results["in_grid"] = results.groupby("arm")["in_grid"].transform("all")
        studies.append(Study(title, manifest, list(members), results))
    return sorted(studies, key=lambda study: study.title), unfinished


def _merged(folders: list[Path], name: str, keys: list[str]) -> pd.DataFrame:
    tables = [read_csv(folder / name) for folder in folders if (folder / name).exists()]
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, ignore_index=True)
    if "in_grid" in table:
        table = table.sort_values("in_grid", kind="stable")
    table = table.drop_duplicates(keys)
    return table.assign(arm=arm_names(table)) if "strategy" in table else table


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
