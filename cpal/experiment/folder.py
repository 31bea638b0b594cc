"""A job's folder: which job it belongs to, and how far that job has come."""

import json
import logging
import shutil
import uuid
from collections.abc import Iterable
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig

from cpal.errors import InputError, require
from cpal.experiment.arms import Arm
from cpal.experiment.manifest import FORMAT, MANIFEST, Manifest, read_manifest, same_job
from cpal.experiment.plan import Plan
from cpal.experiment.run_files import CORRECT_FILE, RunFiles, last_lines, read_run
from cpal.experiment.settings import OPERATIONAL
from cpal.experiment.sources import source_digest
from cpal.experiment.tables import COLUMNS
from cpal.store import Store, code_digest, digest
from cpal.writing import atomic

log = logging.getLogger(__name__)

SUPERSEDED = "superseded"
"""The sub-folder to which a job moves earlier results before it runs again."""
LOGS = "logs"
METRICS_FILE = "metrics.jsonl"
CURVES_FILE = "learning_curve.png"
OUTPUTS = (*COLUMNS, CORRECT_FILE, METRICS_FILE, CURVES_FILE, "model.pt")


class RunFolder:
    """The folder of a job that is starting or resuming. Nothing that an earlier job left there is overwritten.

    Args:
        path: the folder, which need not exist.
        plan: the job. `InputError` is raised if the folder belongs to a job with other settings.
    """

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path = path
        self.fits = Store(path / "fits")
        self.plan = plan
        self.manifest = _new_manifest(plan)
        if (path / MANIFEST).exists():
            self._take_over(read_manifest(path))
        else:
            taken = ", ".join(name for name in (*OUTPUTS, "fits") if (path / name).exists())
            require(
                not taken, f"{path} already holds {taken}, but no {MANIFEST}. Move it, or choose another hydra.run.dir."
            )
        self.update()

    def finished_files(self) -> RunFiles | None:
        """The job's files, or None if it has work left. Damaged files are set aside, and the job starts again."""
        if not self.manifest["finished"]:
            return None
        try:
            files = read_run(self.path, self.manifest)
            require(not files.problems, " ".join(files.problems))
        except InputError as error:
            moved_to = self._set_aside([*OUTPUTS, LOGS])
            log.warning(f"{error} The job runs again; its earlier files are now in {moved_to}.")
            self.update(finished=False)
            return None
        return files

    def update(self, **changes: Any) -> None:
        """Change some keys of the manifest, and write it to `run.json`."""
        self.manifest |= changes
        with atomic(self.path / MANIFEST) as scratch:
            scratch.write_text(json.dumps(self.manifest, indent=2), encoding="utf-8")

    def finish(self) -> RunFiles:
        """Mark the job as finished, delete the fits that it kept for resuming, and read its files back."""
        arms = [arm.label for arm in self.plan.arms]
        self.update(finished=True, arms=arms, last_lines=last_lines(self.path))
        shutil.rmtree(self.path / "fits", ignore_errors=True)
        return read_run(self.path, self.manifest)

    def _take_over(self, earlier: Manifest) -> None:
        """Go on from an earlier attempt at this job, or set its results aside if the data or the code have changed."""
        require(
            same_job(earlier, self.manifest),
            f"{self.path} holds a run with other settings. Choose another hydra.run.dir, or delete it.",
        )
        if earlier["origin"] == self.manifest["origin"]:
            self.manifest = earlier
            return
        self.manifest["token"] = earlier["token"]  # a W&B run whose results are as before goes on
        if earlier["finished"]:
            moved_to = self._set_aside([*OUTPUTS, "wandb", LOGS])
            log.info(f"The data or the code have changed. The job runs again; its earlier files are now in {moved_to}.")
        elif (self.path / "wandb").exists():
            self._set_aside(["wandb"])

    def new_superseded(self) -> Path:
        """Make the next folder `superseded/N`."""
        number = 1
        while (self.path / SUPERSEDED / str(number)).exists():
            number += 1
        target = self.path / SUPERSEDED / str(number)
        target.mkdir(parents=True)
        return target

    def _set_aside(self, names: Iterable[str]) -> Path:
        """Move those files to a new folder `superseded/N`, with a copy of the manifest, and return that folder."""
        target = self.new_superseded()
        shutil.copy(self.path / MANIFEST, target)
        for name in names:
            if (self.path / name).exists():
                (self.path / name).rename(target / name)
        return target


def _described(arm: Arm) -> dict[str, Any]:
    """`code` is None for cpal's own strategies, which the manifest's own `code` covers."""
    is_own = type(arm.strategy).__module__.startswith("cpal.") and not _has_nested_target(arm.node or {})
    code = None if is_own or not arm.node else source_digest(arm.node)
    return {"name": arm.name, "settings": arm.all_settings, "code": code}


def _has_nested_target(node: dict[str, Any]) -> bool:
    return "_target_" in str([value for key, value in node.items() if key != "_target_"])


def _chosen_options() -> dict[str, str]:
    """The option of each config group, by which the report knows a sweep's jobs. The settings do not show it."""
    choices = HydraConfig.get().runtime.choices if HydraConfig.initialized() else {}
    return {group: str(option) for group, option in choices.items() if not group.startswith("hydra/")}


def _new_manifest(plan: Plan) -> Manifest:
    nodes = [arm.node for arm in plan.arms if arm.node]
    return {
        "format": FORMAT,
        "cpal": version("cpal"),
        "started": datetime.now(UTC).isoformat(),  # a copy would not keep the files' own times
        "data": plan.data.name,
        "learner": plan.learner_name,
        "study": plan.comparison_key,
        # What the results depend on besides the settings: the data's content, and the code.
        "origin": digest(plan.learner_key, nodes, source_digest(*nodes), code_digest()),
        "code": code_digest(),
        "strategies": {arm.label: _described(arm) for arm in plan.arms},
        "device": plan.device.type,
        "choices": _chosen_options(),
        "sizes": asdict(plan.sizes),
        "classes": len(plan.data.classes),
        "own_test_split": plan.data.is_test is not None,
        "arms": None,  # listed when the job finishes
        "budgets": plan.budgets,
        "settings": plan.settings.model_dump(exclude=OPERATIONAL),
        "finished": False,
        "last_lines": {},
        "token": uuid.uuid4().hex,  # makes its W&B run ids the same in every attempt
        "logged": [],  # the W&B runs that are complete
    }
