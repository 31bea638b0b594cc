"""`logger=wandb`: what a network logs while it trains."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from cpal.experiment.settings import WandbSettings
from cpal.experiment.wandb_runs import effective_mode, open_run, without_paths
from cpal.learners.base import Fit


class FitLogger(Logger):
    """One W&B run for one fit. Lightning's own logger would go online, and join all fits of a process in one run."""

    def __init__(self, fit: Fit, wandb: WandbSettings) -> None:
        super().__init__()
        self.settings = wandb
        self.fit_name = fit.name
        self.folder = fit.log_folder
        self._config: dict[str, Any] = {"labels": len(fit.ids), "seed": fit.seed}
        self._run: Any = None

    @property
    def name(self) -> str:
        return "wandb"

    @property
    def version(self) -> str:
        return ""

    @rank_zero_only
    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        settings = params if isinstance(params, Mapping) else vars(params)
        self._config |= without_paths(
            {key: each for key, each in settings.items() if isinstance(each, str | int | float)}
        )

    @rank_zero_only
    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        if effective_mode(self.settings) == "disabled":
            return
        if self._run is None:
            assert self.folder is not None
            self.folder.mkdir(parents=True, exist_ok=True)
            self._run = open_run(self.settings, self.folder, self.fit_name, self.settings.group, self._config)
            self._run.define_metric("*", step_metric="step")
        self._run.log({**metrics, "step": step})

    @rank_zero_only
    def finalize(self, status: str) -> None:
        if self._run is not None:
            self._run.finish(exit_code=int(status == "failed"))
        self._run = None
