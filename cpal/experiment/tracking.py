"""Log a finished job to Weights & Biases: one run for each strategy and setting."""

import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from cpal.experiment.folder import RunFolder
from cpal.experiment.plan import Plan
from cpal.experiment.run_files import RunFiles
from cpal.experiment.settings import OPERATIONAL
from cpal.experiment.wandb_runs import LONGEST_NAME, effective_mode, encodable, import_wandb, open_run, without_paths
from cpal.store import digest

METRICS = {
    "test": ["accuracy", "balanced_accuracy", "coverage", "set_size", "val_e", "epsilon", "sin_p", "avg_c", "empty"],
    "validation": ["validation_accuracy"],
    "select": ["eta", "residual", "unweighted", "select_seconds"],
}
"""The columns of `results.csv` that are logged, by their section in W&B."""


def log_to_wandb(plan: Plan, folder: RunFolder, files: RunFiles, sweep: str | None) -> None:
    """Log each arm's means over seeds as one run. However often a job is started, no row is logged twice."""
    settings = plan.settings.wandb
    mode = effective_mode(settings)
    if mode == "disabled":
        return
    group = settings.group or encodable(sweep or plan.title)[:LONGEST_NAME]
    picks = files.tables["picks.csv"].query("seed == seed.min() and acquired == acquired.max()")
    for arm, rows in files.tables["results.csv"].groupby("arm", sort=False):
        run_id = digest(folder.manifest["token"], arm)[:16]
        destination = f"{mode} {settings.entity}/{settings.project}/{run_id}"
        if destination not in folder.manifest["logged"]:
            with _open_run(plan, folder.path, rows, run_id, group) as run:
                _log_curves(run, rows)
                run.summary["picks"] = _picks_table(plan, picks[picks["arm"] == arm])
            folder.update(logged=[*folder.manifest["logged"], destination])


def _open_run(plan: Plan, path: Path, rows: pd.DataFrame, run_id: str, group: str) -> Any:
    """Start the W&B run for one arm's rows of the results."""
    settings = plan.settings.wandb
    first = rows.iloc[0]
    config = without_paths(plan.settings.model_dump(exclude={"strategy", "baselines", "grid", *OPERATIONAL}))
    config |= {"study": encodable(plan.title), "strategy": first["strategy"], "setting": first["setting"]}
    config |= rows[["eta", "eta_scale", "lam"]].median().dropna().to_dict()
    mode = effective_mode(settings)
    if mode == "offline":  # an offline run cannot be resumed, so a half-written one is replaced
        for unfinished in (path / "wandb").glob(f"offline-run-*-{run_id}"):
            shutil.rmtree(unfinished)
    name = f"{plan.title}, {first['arm']}"
    return open_run(settings, path, name, group, config, run_id)


def _log_curves(run: Any, rows: pd.DataFrame) -> None:
    run.define_metric("labels")
    names = {}
    for section, columns in METRICS.items():
        run.define_metric(f"{section}/*", step_metric="labels")
        for column in columns:  # select_seconds becomes select/seconds
            names[column] = section + "/" + column.removeprefix(f"{section}_")
    means = rows.groupby("labels")[list(names)].mean().rename(columns=names)
    for labels, values in means.iloc[run.step :].iterrows():  # a resumed run has the first rows
        run.log({"labels": labels, **values.dropna().to_dict()})


def _picks_table(plan: Plan, picks: pd.DataFrame) -> Any:
    wandb = import_wandb()
    table = wandb.Table(dataframe=picks[["rank", "id", "label"]])
    if plan.settings.wandb.images and plan.data.image_format:
        row_of = {encodable(item): row for row, item in enumerate(plan.data.ids)}
        table.add_column("image", [wandb.Image(plan.data.inputs[row_of[item]]) for item in picks["id"]])
    return table
