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
"""Of a project, an entity or a group."""
CEILINGS = {"offline": "offline", "dryrun": "offline", "disabled": "disabled"}
"""What each `WANDB_MODE` that keeps W&B off the network allows."""
METRICS = {
    "test": ["accuracy", "balanced_accuracy", "val_e", "epsilon", "sin_p", "avg_c", "empty"],
    "validation": ["validation_accuracy"],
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


def import_wandb() -> Any:
    """Without its error reports, which would leave the machine even in offline mode."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb


def mode_of(settings: WandbSettings) -> str:
    """`wandb.mode`, or `WANDB_MODE` if that allows less."""
    return "disabled" if settings.mode == "disabled" else _ceiling() or settings.mode


def _ceiling() -> str | None:
    return CEILINGS.get(os.environ.get("WANDB_MODE", ""))


def check_wandb(settings: WandbSettings) -> None:
    """Refuse now what W&B would refuse once the job is done, as far as that is known without asking it."""
    mode = mode_of(settings)
    if mode != settings.mode:
        log.info(f"W&B is {mode}, since WANDB_MODE says so.")
    if mode == "disabled":
        return
    for key, name in {"project": settings.project, "entity": settings.entity, "group": settings.group}.items():
        fits = name is None or (name.strip() and name.isprintable() and len(name) <= LONGEST_NAME)
        require(fits, f"wandb.{key} must have 1 to {LONGEST_NAME} printable characters, got {name!r}.")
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
        except (wandb.Error, ValueError):  # whose text would show the value, which may be a key
            raise InputError(f"W&B refuses the value of the variable {name}. Correct it, or unset it.") from None
    if mode == "online":
        require_login()


def require_login() -> None:
    """W&B would otherwise wait at a prompt."""
    require(not _ceiling(), f"WANDB_MODE={os.environ.get('WANDB_MODE')} keeps W&B from going online. Unset it first.")
    logged_in = import_wandb().login(prompt=False, verify=False)
    require(logged_in, "Going online needs a W&B login. Run `wandb login`, or set WANDB_API_KEY.")


def log_to_wandb(plan: Plan, folder: RunFolder, files: RunFiles, sweep: str | None) -> None:
    """Each row is a mean over seeds. However often a job is started, no row is logged twice."""
    settings = plan.settings.wandb
    mode = mode_of(settings)
    if mode == "disabled":
        return
    sys.argv[1:] = map(_encodable, sys.argv[1:])  # W&B reads them, even where it does not keep them
    group = settings.group or _encodable(sweep or plan.title)[:LONGEST_NAME]
    picks = files.tables["picks.csv"].query("seed == seed.min() and acquired == acquired.max()")
    for arm, rows in files.tables["results.csv"].groupby("arm", sort=False):
        run_id = digest(folder.manifest["token"], arm)[:16]
        mark = f"{mode} {settings.entity}/{settings.project}/{run_id}"
        if mark not in folder.manifest["logged"]:
            with _open_run(plan, folder.path, rows, run_id, group) as run:
                _log_curves(run, rows)
                run.summary["picks"] = _picks_table(plan, picks[picks["arm"] == arm])
            folder.update(logged=[*folder.manifest["logged"], mark])


def _open_run(plan: Plan, path: Path, rows: pd.DataFrame, run_id: str, group: str) -> Any:
    wandb, settings, first = import_wandb(), plan.settings.wandb, rows.iloc[0]
    config = _without_paths(plan.settings.model_dump(exclude={"strategy", "baselines", "grid", *OPERATIONAL}))
    config |= {"study": _encodable(plan.title), "strategy": first["strategy"], "setting": first["setting"]}
    config |= rows[["eta", "eta_scale", "lam"]].median().dropna().to_dict()
    mode = mode_of(settings)
    if mode == "offline":  # which cannot be resumed, so a half-written run is replaced
        for partial in (path / "wandb").glob(f"offline-run-*-{run_id}"):
            shutil.rmtree(partial)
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
        settings=wandb.Settings(console="off", silent=True, **({} if settings.machine_details else NO_MACHINE_DETAILS)),
    )


def _log_curves(run: Any, rows: pd.DataFrame) -> None:
    run.define_metric("labels")
    for section in METRICS:
        run.define_metric(f"{section}/*", step_metric="labels")
    names = {key: f"{section}/{key.removeprefix(section + '_')}" for section, keys in METRICS.items() for key in keys}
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
    """A file's name may hold bytes that are no text. They are spelt as in the CSV files."""
    return name.encode(errors="backslashreplace").decode()


def _without_paths(value: Any) -> Any:
    """Paths tell of the machine and its user."""
    if isinstance(value, dict):
        return {key: _without_paths(each) for key, each in value.items() if key != "root"}
    if isinstance(value, list):
        return [_without_paths(each) for each in value]
    return "(a path)" if isinstance(value, str) and ("/" in value or "\\" in value) else value
