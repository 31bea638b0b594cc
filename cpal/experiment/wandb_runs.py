"""Open W&B runs that tell nothing of the machine, and stay on it unless they are asked to go online."""

import logging
import os
import re
import sys
from pathlib import Path
from typing import Any

from cpal.errors import CpalError, InputError, require
from cpal.experiment.settings import WandbSettings

log = logging.getLogger(__name__)

LONGEST_NAME = 128
"""The most characters that W&B takes in the name of a project, an entity or a group."""
ENVIRONMENT_LIMITS = {"offline": "offline", "dryrun": "offline", "disabled": "disabled"}
"""For each `WANDB_MODE` that keeps W&B off the network, the mode that it allows."""
NO_MACHINE_DETAILS: dict[str, Any] = {
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "disable_git": True,
    "host": "none",
}
FLUSH_EACH_SECOND: dict[str, Any] = {"x_transaction_log_flush_interval": 1}
"""So that an offline run can be watched. W&B would write its file every 15 seconds."""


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
    """Refuse now what W&B would refuse later, as far as that is known without asking it."""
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
        except wandb.Error, ValueError:  # W&B's own message would show the value, which may be a key
            raise InputError(f"W&B refuses the value of the variable {name}. Correct it, or unset it.") from None
    if mode == "online":
        require_login()


def require_login() -> None:
    """Raise `InputError` unless W&B may go online and has a login. Without one it would wait at a prompt."""
    if _environment_limit():
        raise InputError(f"WANDB_MODE={os.environ['WANDB_MODE']} keeps W&B from going online. Unset it first.")
    logged_in = import_wandb().login(prompt=False, verify=False)
    require(logged_in, "Going online needs a W&B login. Run `wandb login`, or set WANDB_API_KEY.")


def open_run(
    settings: WandbSettings, path: Path, *, name: str, group: str, job_type: str, config: dict[str, Any], run_id: str
) -> Any:
    """An online run goes on from what it has."""
    wandb = import_wandb()
    # W&B reads the command line even where it does not keep it, and fails on bytes that are no text.
    sys.argv[1:] = map(encodable, sys.argv[1:])
    mode = effective_mode(settings)
    privacy = {} if settings.machine_details else NO_MACHINE_DETAILS
    try:
        return wandb.init(
            project=settings.project,
            entity=settings.entity,
            group=group,
            job_type=job_type,
            name=encodable(name),
            id=run_id,
            resume="allow" if mode == "online" else None,
            mode=mode,
            dir=path,
            config=config,
            save_code=False,
            reinit="create_new",
            settings=wandb.Settings(console="off", silent=True, **FLUSH_EACH_SECOND, **privacy),
        )
    except wandb.Error as error:
        advice = "wandb.mode=offline runs the job without the service."
        raise CpalError(f"W&B could not start a run: {' '.join(str(error).split())} {advice}") from None


def encodable(name: str) -> str:
    """Escape any bytes of a file's name that are no text, as the CSV files do."""
    return name.encode(errors="backslashreplace").decode()


def without_paths(value: Any) -> Any:
    """A config with its paths left out, since they tell of the machine and its user."""
    if isinstance(value, dict):
        return {key: without_paths(each) for key, each in value.items() if key != "root"}
    if isinstance(value, list):
        return [without_paths(each) for each in value]
    if isinstance(value, str) and ("/" in value or "\\" in value):
        return "(a path)"
    return value
