"""Find the jobs below a folder, and read those that finished."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pandas as pd

from cpal.errors import InputError
from cpal.experiment.folder import SUPERSEDED
from cpal.experiment.manifest import MANIFEST, Manifest, read_manifest, start_of
from cpal.experiment.report.sweeps import unstarted_jobs
from cpal.experiment.report.words import listed
from cpal.experiment.run_files import read_run
from cpal.experiment.settings import FAILURE_FILE


@dataclass(frozen=True, eq=False)
class Job:
    """A finished job.

    Args:
        folder: where it is.
        name: that folder, from the report's root on.
        manifest: its `run.json`.
        tables: as in `RunFiles`.
    """

    folder: Path
    name: str
    manifest: Manifest
    tables: dict[str, pd.DataFrame]

    @property
    def results(self) -> pd.DataFrame:
        return self.tables["results.csv"]

    @property
    def arms(self) -> list[str]:
        return self.results["arm"].unique().tolist()


def first_start(jobs: list[Job]) -> datetime | None:
    """When the first of some jobs started. None unless all of them record that."""
    starts = [start for job in jobs if (start := start_of(job.manifest))]
    return min(starts) if len(starts) == len(jobs) else None


def read_jobs(root: Path, with_superseded: bool = False) -> tuple[list[Job], list[str]]:
    """The finished jobs, and a sentence on each damaged file and each job that did not finish."""
    failures = {}
    for path in sorted(root.rglob(FAILURE_FILE)):
        failures[path.parent] = path.read_text(encoding="utf-8", errors="replace")

    manifests = {}
    jobs = []
    problems = []
    superseded = superseded_folders(root)
    for folder in sorted([*job_folders(root), *(superseded if with_superseded else [])]):
        try:
            manifest = manifests[folder] = read_manifest(folder)
            if not manifest["finished"]:
                failures.setdefault(folder, "the job was interrupted, or is still running")
                continue
            files = read_run(folder, manifest)
        except InputError as error:
            problems.append(f"Left out: {error}")
            continue
        problems += files.problems
        jobs.append(Job(folder, _name(folder, root), manifest, files.tables))
    problems += [f'Folder "{_name(folder, root)}": {cause}' for folder, cause in failures.items()]
    for sweep, text in unstarted_jobs(root, manifests, failures):
        problems.append(f'Folder "{_name(sweep, root)}": {text}')
    if superseded and not with_superseded:
        names = listed([f'"{_name(folder, root)}"' for folder in superseded])
        problems.append(f"Results of earlier code or data are in {names}. `cpal report --superseded` compares them.")
    return jobs, problems


def _name(folder: Path, root: Path) -> str:
    return root.resolve().name if folder == root else folder.relative_to(root).as_posix()


def job_folders(root: Path) -> list[Path]:
    """Every job's folder below the root. One that has lost its `run.json` is found by its picks."""
    folders = {path.parent for path in (*root.rglob(MANIFEST), *root.rglob("picks.csv"))}
    return sorted(folder for folder in folders if {SUPERSEDED, "wandb"}.isdisjoint(folder.relative_to(root).parts))


def superseded_folders(root: Path) -> list[Path]:
    """Where jobs moved the finished results of other code or data. A damaged copy of the present ones is not listed."""
    found = []
    for job in job_folders(root):
        for folder in sorted(job.glob(f"{SUPERSEDED}/*")):
            with suppress(InputError):  # it may hold only a W&B run
                earlier = read_manifest(folder)
                if earlier["finished"] and earlier["origin"] != read_manifest(job)["origin"]:
                    found.append(folder)
    return found
