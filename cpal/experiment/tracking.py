"""Log a finished job to Weights & Biases: one run for each strategy and setting."""

import os
from typing import Any

import pandas as pd

from cpal.errors import require
from cpal.experiment.folder import RunFolder
from cpal.experiment.plan import Plan
from cpal.experiment.settings import WandbSettings
from cpal.experiment.tables import arm_names, read_csv

METRICS = {
    "test": ["accuracy", "balanced_accuracy", "val_e", "epsilon", "sin_p", "avg_c", "empty"],
    "select": ["eta", "residual", "unweighted", "select_seconds"],
}
NO_MACHINE_DETAILS: dict[str, Any] = {
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "disable_git": True,
    "host": "none",
}


def _wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb


def check_login(settings: WandbSettings) -> None:
    """W&B would otherwise wait at a prompt, after all the training."""
    if settings.mode == "online":
        logged_in = _wandb().login(prompt=False, verify=False)
        require(logged_in, "wandb.mode=online needs a login. Run `wandb login`, or set WANDB_API_KEY.")


def log_to_wandb(plan: Plan, folder: RunFolder, results: pd.DataFrame) -> None:
    """Each row is a mean over seeds. Runs that this folder has already logged are skipped."""
    settings = plan.settings.wandb
    if settings.mode == "disabled":
        return
    picks = read_csv(folder.path / "picks.csv").query("seed == seed.min() and acquired == acquired.max()")
    for arm, rows in results.groupby(arm_names(results), sort=False):
        mark = f"{settings.mode} {settings.entity}/{settings.project} {arm}"
        if mark not in folder.manifest["logged"]:
            _log_arm(plan, folder, str(arm), rows, picks[arm_names(picks) == arm])
            folder.update(logged=[*folder.manifest["logged"], mark])


def _log_arm(plan: Plan, folder: RunFolder, arm: str, rows: pd.DataFrame, picks: pd.DataFrame) -> None:
    wandb, settings, first = _wandb(), plan.settings.wandb, rows.iloc[0]
    config = _without_paths(plan.settings.model_dump(exclude={"wandb", "strategy", "baselines", "grid", "cache_gb"}))
    config |= {"data_name": plan.data.name, "strategy": first["strategy"], "setting": first["setting"]}
    config |= rows[["eta", "eta_scale", "lam"]].median().dropna().to_dict()
    with wandb.init(
        project=settings.project,
        entity=settings.entity,
        group=settings.group or plan.title,
        name=f"{plan.title}, {arm}",
        mode=settings.mode,
        dir=folder.path,
        config=config,
        save_code=False,
        reinit="create_new",
        settings=wandb.Settings(console="off", silent=True, **({} if settings.machine_details else NO_MACHINE_DETAILS)),
    ) as run:
        run.define_metric("labels")
        for section in METRICS:
            run.define_metric(f"{section}/*", step_metric="labels")
        names = {key: f"{section}/{key}" for section, keys in METRICS.items() for key in keys}
        for labels, means in rows.groupby("labels")[list(names)].mean().rename(columns=names).iterrows():
            run.log({"labels": labels, **means.dropna().to_dict()})
        table = wandb.Table(dataframe=picks[["rank", "id", "label"]])
        if settings.images and plan.data.image_format:
            row_of = {item: row for row, item in enumerate(plan.data.ids)}
            table.add_column("image", [wandb.Image(plan.data.inputs[row_of[item]]) for item in picks["id"]])
        run.summary["picks"] = table


def _without_paths(value: Any) -> Any:
    """Paths tell of the machine and its user."""
    if isinstance(value, dict):
        return {key: _without_paths(each) for key, each in value.items() if key != "root"}
    if isinstance(value, list):
        return [_without_paths(each) for each in value]
    return "(a path)" if isinstance(value, str) and ("/" in value or "\\" in value) else value
