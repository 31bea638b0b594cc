"""A job's folder: which job it belongs to, and how far that job has come."""

import json
import logging
import shutil
import uuid
from collections.abc import Iterable
from dataclasses import asdict
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from cpal.errors import InputError, require
from cpal.experiment.manifest import FORMAT, MANIFEST, Manifest, read_manifest, same_job
from cpal.experiment.plan import Plan
from cpal.experiment.run_files import CORRECT, RunFiles, last_lines, read_run
from cpal.experiment.settings import OPERATIONAL
from cpal.experiment.sources import source_digest
from cpal.experiment.tables import COLUMNS
from cpal.store import Store, code_digest, digest
from cpal.writing import atomic

log = logging.getLogger(__name__)

SUPERSEDED = "superseded"
OUTPUTS = (*COLUMNS, CORRECT, "learning_curve.png", "model.pt")


class RunFolder:
    """Opens a folder for a job. Nothing that an earlier job left there is overwritten."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path = path
        self.fits = Store(path / "fits")
        self.plan = plan
        self.manifest = _new_manifest(plan)
        if not (path / MANIFEST).exists():
            taken = ", ".join(name for name in (*OUTPUTS, "fits") if (path / name).exists())
            require(
                not taken, f"{path} already holds {taken}, but no {MANIFEST}. Move it, or choose another hydra.run.dir."
            )
        elif not same_job(earlier := read_manifest(path), self.manifest):
            raise InputError(f"{path} holds a run with other settings. Choose another hydra.run.dir, or delete it.")
        elif earlier["origin"] == self.manifest["origin"]:
            self.manifest = earlier
        elif earlier["finished"]:  # the same settings now meet other data or code
            self._set_aside([*OUTPUTS, "wandb"])
        self.update()

    def finished_files(self) -> RunFiles | None:
        """None if the job has work left. Damaged files make it start again, and are kept."""
        if not self.manifest["finished"]:
            return None
        try:
            files = read_run(self.path, self.manifest)
            require(not files.faults, " ".join(files.faults))
        except InputError as error:
            log.warning(f"{error} The job runs again; its earlier files are now in {self._set_aside(OUTPUTS)}.")
            self.update(finished=False)
            return None
        return files

    def update(self, **changes: Any) -> None:
        self.manifest |= changes
        with atomic(self.path / MANIFEST) as scratch:
            scratch.write_text(json.dumps(self.manifest, indent=2), encoding="utf-8")

    def finish(self) -> RunFiles:
        """The results are written, so the fits that led to them are no longer needed here."""
        arms = [f"{arm.name} {arm.setting}".strip() for arm in self.plan.arms]
        self.update(finished=True, arms=arms, last_lines=last_lines(self.path))
        shutil.rmtree(self.path / "fits", ignore_errors=True)
        return read_run(self.path, self.manifest)

    def _set_aside(self, names: Iterable[str]) -> Path:
        target = next(folder for n in count(1) if not (folder := self.path / SUPERSEDED / str(n)).exists())
        target.mkdir(parents=True)
        shutil.copy(self.path / MANIFEST, target)
        for name in names:
            if (self.path / name).exists():
                (self.path / name).rename(target / name)
        return target


def _new_manifest(plan: Plan) -> Manifest:
    nodes = [arm.node for arm in plan.arms if arm.node]
    return {
        "format": FORMAT,
        "cpal": version("cpal"),
        "data": plan.data.name,
        "learner": plan.learner_name,
        "study": plan.study,
        "origin": digest(plan.learner_key, nodes, source_digest(*nodes), code_digest()),
        "device": plan.device.type,
        "sizes": asdict(plan.sizes),
        "classes": len(plan.data.classes),
        "own_test_split": plan.data.is_test is not None,
        "arms": None,
        "budgets": plan.budgets,
        "settings": plan.settings.model_dump(exclude=OPERATIONAL),
        "finished": False,
        "last_lines": {},
        "token": uuid.uuid4().hex,  # makes its W&B run ids the same in every attempt
        "logged": [],
    }
