"""Gather jobs into studies: the results that may be paired and averaged."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from cpal.errors import require
from cpal.experiment.report.blocks import Block, blocks_of
from cpal.experiment.report.jobs import Job, first_start, read_jobs
from cpal.experiment.report.names import variants_of
from cpal.experiment.report.study import Study
from cpal.experiment.report.titles import Title, block_title, name_of, setup_titles
from cpal.experiment.report.versions import by_setup, notes_on_versions, with_code_named, with_conflicts_named
from cpal.experiment.report.words import numeric_order
from cpal.experiment.run_files import RESULT_KEYS, RunFiles
from cpal.store import digest

KEY_LENGTH = 8


def collect(root: Path, with_superseded: bool = False) -> tuple[list[Study], list[str]]:
    """The studies below a folder, and a sentence on each damaged file and each job that did not finish."""
    require(root.is_dir(), f"{root} is not a folder. Give the folder of a run or a sweep.")
    jobs, problems = read_jobs(root, with_superseded)
    setups = by_setup(with_code_named(jobs))
    titles = dict(zip(setups, setup_titles([own[0].manifest for own in setups.values()]), strict=True))
    blocks = {}
    for setup in setups:
        setups[setup], conflicts = with_conflicts_named(setups[setup])
        problems += conflicts
        if found := blocks_of(setups[setup]):
            blocks[setup] = found
    require(blocks, f"{root} holds no finished run of cpal.train. {' '.join(problems[:3])}".strip())

    # Among namesakes the weightiest comes first, and equal ones in the order of their settings.
    order = sorted(blocks, key=lambda setup: numeric_order(titles[setup].text))
    order.sort(key=lambda setup: blocks[setup][0].weight, reverse=True)
    order.sort(key=lambda setup: numeric_order(name_of(setups[setup][0].manifest)))
    studies = [
        _study(block_title(titles[setup], block, blocks[setup]), setup, block, setups[setup])
        for setup in order
        for block in blocks[setup]
    ]
    return _with_lasting_keys(studies), problems


def _study(title: Title, setup: str, block: Block, jobs: list[Job]) -> Study:
    parts = [
        replace(job, tables={name: block.rows_of(name, rows) for name, rows in job.tables.items()}) for job in jobs
    ]
    parts = [part for part in parts if (part.results["acquired"] > 0).any()]
    study = Study(
        title=title.text,
        manifest=parts[0].manifest,
        folders={part.folder: RunFiles(part.tables) for part in parts},
        results=_merged_results(parts, block),
        key=digest(setup, sorted(block.seeds), sorted(block.budgets))[:KEY_LENGTH],
        setup=setup,
        notes=notes_on_versions(parts),
        differences=title.differences,
        started=first_start(parts),
    )
    return study.renamed([variant for part in parts for variant in variants_of(part.manifest, part.results)])


def _with_lasting_keys(studies: list[Study]) -> list[Study]:
    """The main section on some data, split and learner keeps its files' names when seeds or budgets are added."""
    firsts: dict[str, Study] = {}
    for study in studies:
        firsts.setdefault(study.manifest["study"][:KEY_LENGTH], study)
    lasting = {study: key for key, study in firsts.items()}
    return [replace(study, key=lasting.get(study, study.key)) for study in studies]


def _merged_results(jobs: list[Job], block: Block) -> pd.DataFrame:
    """Each result once, in the order of the arms."""
    rows = pd.concat([job.results for job in jobs], ignore_index=True)
    # Of two equal rows, keep the one that says more: a grid's has no sets, and a damaged job's no `correct`.
    rows = rows.assign(unknown=rows["correct"].isna()).sort_values(["in_grid", "unknown"], kind="stable")
    rows = rows.drop_duplicates(RESULT_KEYS).drop(columns="unknown")
    rows["in_grid"] = ~rows["arm"].isin(block.arms("ranked"))

    is_initial = rows["acquired"] == 0
    if is_initial.sum() < len(block.arms("result")) * len(block.seeds):  # some were deleted
        rows = rows[~is_initial]
    places = {arm: place for place, arm in enumerate(_arm_order(jobs))}
    rows = rows.assign(place=rows["arm"].map(places)).sort_values(["in_grid", "place", "seed", "acquired"])
    return rows.drop(columns="place").reset_index(drop=True)


def _arm_order(jobs: list[Job]) -> list[str]:
    """Strategies as the jobs list them, and the arms of each by the values of their settings."""
    places: dict[str, int] = {}
    arms = {}
    for job in jobs:
        strategies = job.results["strategy"].unique().tolist()
        for place, strategy in enumerate(strategies):
            places[strategy] = min(place, places.get(strategy, place))
        for variant in variants_of(job.manifest, job.results):
            # An arm's name leaves out the defaults, which have their place among the values too.
            settings = " ".join(f"{key}={value}" for key, value in variant.values.items())
            arms[variant.arm] = (variant.strategy, settings)
    return sorted(arms, key=lambda arm: (places[arms[arm][0]], arms[arm][0], numeric_order(f"{arms[arm][1]} {arm}")))
