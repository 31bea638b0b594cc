"""Log a finished job to Weights & Biases: one run for each strategy and setting."""

import logging
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from cpal.errors import InputError, require
from cpal.experiment.folder import RunFolder
from cpal.experiment.plan import Plan
from cpal.experiment.run_files import RunFiles
from cpal.experiment.settings import OPERATIONAL, WandbSettings
from cpal.store import digest

log = logging.getLogger(__name__)

LONGEST_NAME = 128
"""The most characters that W&B takes in the name of a project, an entity or a group."""
ENVIRONMENT_LIMITS = {"offline": "offline", "dryrun": "offline", "disabled": "disabled"}
"""For each `WANDB_MODE` that keeps W&B off the network, the mode that it allows."""
METRICS = {
    "test": ["accuracy", "balanced_accuracy", "coverage", "set_size", "val_e", "epsilon", "sin_p", "avg_c", "empty"],
    "validation": ["validation_accuracy"],
    "select": ["eta", "residual", "unweighted", "select_seconds"],
}
"""The columns of `results.csv` that are logged, by their section in W&B."""
NO_MACHINE_DETAILS: dict[str, Any] = {
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "disable_git": True,
    "host": "none",
}


def import_wandb() -> Any:
    """Import W&B without its error reports, which would leave the machine even in offline mode."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb


def effective_mode(settings: WandbSettings) -> str:
    """`wandb.mode`, or `WANDB_MODE` if that allows less."""
    limit = _environment_limit()
    if limit is None or settings.mode == "disabled":
        return settings.mode
    return limit


def _environment_limit() -> str | None:
    return ENVIRONMENT_LIMITS.get(os.environ.get("WANDB_MODE", ""))


def check_wandb(settings: WandbSettings) -> None:
    """Refuse now what W&B would refuse once the job is done, as far as that is known without asking it."""
    mode = effective_mode(settings)
    if mode != settings.mode:
        log.info(f"W&B is {mode}, since WANDB_MODE says so.")
    if mode == "disabled":
        return
    for key, name in {"project": settings.project, "entity": settings.entity, "group": settings.group}.items():
        if name is not None:
            is_valid = name.strip() and name.isprintable() and len(name) <= LONGEST_NAME
            require(is_valid, f"wandb.{key} must have 1 to {LONGEST_NAME} printable characters, got {name!r}.")
    require(
        not re.search(r"[/\\#?%:\s]", settings.entity or ""),
        f"wandb.entity must be the name of one user or team, got {settings.entity!r}.",
    )
    wandb = import_wandb()
    try:
        wandb.Settings(project=settings.project)
    except wandb.Error as error:
        raise InputError(f"wandb.project: {error}.") from None
    for name in sorted(name for name in os.environ if name.startswith("WANDB_")):
        try:
            wandb.Settings().update_from_env_vars({name: os.environ[name]})
        except (wandb.Error, ValueError):  # W&B's own message would show the value, which may be a key
            raise InputError(f"W&B refuses the value of the variable {name}. Correct it, or unset it.") from None
    if mode == "online":
        require_login()


def require_login() -> None:
    """Raise `InputError` unless W&B may go online and has a login. Without one it would wait at a prompt."""
    if _environment_limit():
        raise InputError(f"WANDB_MODE={os.environ['WANDB_MODE']} keeps W&B from going online. Unset it first.")
    logged_in = import_wandb().login(prompt=False, verify=False)
    require(logged_in, "Going online needs a W&B login. Run `wandb login`, or set WANDB_API_KEY.")


def log_to_wandb(plan: Plan, folder: RunFolder, files: RunFiles, sweep: str | None) -> None:
    """Log each arm's means over seeds as one run. However often a job is started, no row is logged twice."""
    settings = plan.settings.wandb
    mode = effective_mode(settings)
    if mode == "disabled":
        return
    # W&B reads the command line even where it does not keep it, and fails on bytes that are no text.
    sys.argv[1:] = map(_encodable, sys.argv[1:])
    group = settings.group or _encodable(sweep or plan.title)[:LONGEST_NAME]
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
    wandb = import_wandb()
    settings = plan.settings.wandb
    first = rows.iloc[0]
    config = _without_paths(plan.settings.model_dump(exclude={"strategy", "baselines", "grid", *OPERATIONAL}))
    config |= {"study": _encodable(plan.title), "strategy": first["strategy"], "setting": first["setting"]}
    config |= rows[["eta", "eta_scale", "lam"]].median().dropna().to_dict()
    mode = effective_mode(settings)
    if mode == "offline":  # an offline run cannot be resumed, so a half-written one is replaced
        for unfinished in (path / "wandb").glob(f"offline-run-*-{run_id}"):
            shutil.rmtree(unfinished)
    privacy = {} if settings.machine_details else NO_MACHINE_DETAILS
    return wandb.init(
        project=settings.project,
        entity=settings.entity,
        group=group,
        name=_encodable(f"{plan.title}, {first['arm']}"),
        id=run_id,
        resume="allow" if mode == "online" else None,
        mode=mode,
        dir=path,
        config=config,
        save_code=False,
        reinit="create_new",
        settings=wandb.Settings(console="off", silent=True, **privacy),
    )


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
        row_of = {_encodable(item): row for row, item in enumerate(plan.data.ids)}
        table.add_column("image", [wandb.Image(plan.data.inputs[row_of[item]]) for item in picks["id"]])
    return table


def _encodable(name: str) -> str:
    """Escape any bytes of a file's name that are no text, as the CSV files do."""
    return name.encode(errors="backslashreplace").decode()


def _without_paths(value: Any) -> Any:
    """A config with its paths left out, since they tell of the machine and its user."""
    if isinstance(value, dict):
        return {key: _without_paths(each) for key, each in value.items() if key != "root"}
    if isinstance(value, list):
        return [_without_paths(each) for each in value]
    if isinstance(value, str) and ("/" in value or "\\" in value):
        return "(a path)"
    return value
