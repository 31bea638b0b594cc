"""`logger=wandb`: Lightning's `WandbLogger` on the job's own runs, for a module that logs pictures or tables."""

import os
from collections.abc import Mapping
from numbers import Real
from typing import Any

from lightning.fabric.loggers.logger import _DummyExperiment as DummyExperiment
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor

from cpal.learners.journal import Journal
from cpal.learners.journal_callback import MODULE


class ModuleLogger(WandbLogger):
    """It never starts a run. Lightning's own would go online, and join all fits of a process in one."""

    def __init__(self, journal: Journal | None, save_dir: str) -> None:
        """A fold's model has no journal."""
        super().__init__(save_dir=save_dir)
        self.journal = journal

    def __getstate__(self) -> dict[str, Any]:
        run = self.journal and self.journal.wandb_run
        return vars(self) | {"_wandb_folder": run.settings.root_dir if run else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A spawned process attaches to the run, but would put its pictures below the working folder."""
        vars(self).update(state)
        if state["_wandb_folder"]:
            os.environ["WANDB_DIR"] = state["_wandb_folder"]

    @property
    def experiment(self) -> Any:
        """One that does nothing if W&B is disabled, or if this fit's run is another job's."""
        run = self.journal and self.journal.wandb_run
        return DummyExperiment() if run is None or rank_zero_only.rank else run  # type: ignore[attr-defined]

    def log_hyperparams(self, params: Any) -> None:
        """The run has the job's settings, without their paths."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        numbers = {name: value for name, value in metrics.items() if _is_number(value)}
        if self.journal:
            self.journal.write(numbers, section=MODULE)
        if media := {name: value for name, value in metrics.items() if name not in numbers}:
            self.experiment.log(media)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) or (isinstance(value, Tensor) and value.numel() == 1)
