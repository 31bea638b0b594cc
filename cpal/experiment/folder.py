"""A job's folder: which job it belongs to, and how far that job has come."""

import json
import shutil
import uuid
from dataclasses import asdict
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from cpal.errors import InputError, require
from cpal.experiment.plan import Plan
from cpal.experiment.settings import OPERATIONAL
from cpal.experiment.sources import source_digest
from cpal.store import Store, code_digest, digest
from cpal.writing import atomic

FORMAT = 1
MANIFEST = "run.json"
SUPERSEDED = "superseded"
OUTPUTS = ("results.csv", "sets.csv", "picks.csv", "points.csv", "learning_curve.png", "model.pt", "wandb")


class RunFolder:
    """Opens a folder for a job. Nothing that an earlier job left there is overwritten."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path = path
        self.fits = Store(path / "fits")
        settings = plan.settings.model_dump(exclude=OPERATIONAL)
        strategies = source_digest(plan.settings.strategy, *(b for b in plan.settings.baselines if isinstance(b, dict)))
        self.manifest: dict[str, Any] = {
            "format": FORMAT,
            "cpal": version("cpal"),
            "data": plan.data.name,
            "learner": plan.learner_name,
            "study": plan.study,
            "origin": digest(plan.learner_key, strategies, code_digest()),
            "device": plan.device.type,
            "sizes": asdict(plan.sizes),
            "classes": len(plan.data.classes),
            "settings": settings,
            "finished": False,
            "token": uuid.uuid4().hex,  # makes its W&B run ids the same in every attempt
            "logged": [],
        }
        if not (path / MANIFEST).exists():
            taken = [name for name in (*OUTPUTS[:-1], "fits") if (path / name).exists()]
            require(not taken, f"{path} already holds {', '.join(taken)}. Choose another hydra.run.dir.")
        elif digest((earlier := read_manifest(path))["settings"]) != digest(settings):
            raise InputError(f"{path} holds a run with other settings. Choose another hydra.run.dir, or delete it.")
        elif earlier["origin"] == self.manifest["origin"]:
            self.manifest = earlier
        elif earlier["finished"]:
            self._set_aside()
        self.update()

    @property
    def finished(self) -> bool:
        return self.manifest["finished"] and (self.path / "results.csv").exists()

    def update(self, **changes: Any) -> None:
        self.manifest |= changes
        with atomic(self.path / MANIFEST) as scratch:
            scratch.write_text(json.dumps(self.manifest, indent=2), encoding="utf-8")

    def finish(self) -> None:
        """The results are written, so the fits that led to them are no longer needed here."""
        self.update(finished=True)
        shutil.rmtree(self.path / "fits", ignore_errors=True)

    def _set_aside(self) -> None:
        """The same settings now meet other data or code, so the old results make room."""
        target = next(folder for n in count(1) if not (folder := self.path / SUPERSEDED / str(n)).exists())
        target.mkdir(parents=True)
        for name in (*OUTPUTS, MANIFEST):
            if (self.path / name).exists():
                (self.path / name).rename(target / name)


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        stored = manifest["format"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or is not cpal's. Move its folder away.") from None
    require(stored == FORMAT, f"{path} has format {stored}, from a newer cpal. Upgrade cpal.")
    return manifest
