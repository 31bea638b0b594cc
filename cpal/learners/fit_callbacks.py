"""The callbacks that cpal adds to a user's Trainer. None of them changes how it trains."""

import logging
import math
import random
import time
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch

from cpal.errors import require
from cpal.learners.base import Weights
from cpal.learners.checkpoints import read_checkpoint
from cpal.learners.lightning_process import AnyCallback, AnyCheckpoint
from cpal.writing import atomic

log = logging.getLogger(__name__)

FIRST_SAVE_SECONDS = 1.0
SAVING_SHARE = 0.02
"""Of the training time, at most, goes into checkpoints to resume from."""
UNPLAIN_ENTRIES = ("hyper_parameters", "datamodule_hyper_parameters", "hparams_type", "datamodule_hparams_type")
"""Parts of a checkpoint that may hold any object, and that resuming does without."""


class WarmStart(AnyCallback):
    """Loads earlier weights once the module is whole, since it may build layers in `setup`."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        pl_module.load_state_dict(self.weights)


class FinalWeights(AnyCallback):
    """Leaves every process with the same weights: the best checkpoint's if one was monitored, or else the last."""

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        monitoring = [each for each in trainer.checkpoint_callbacks if getattr(each, "monitor", None)]
        best_path = monitoring[0].best_model_path if monitoring else ""
        if monitoring and monitoring[0].save_top_k and not trainer.fast_dev_run:
            logged = ", ".join(trainer.callback_metrics) or "nothing"
            require(best_path, f"No checkpoint was kept by {monitoring[0].monitor}. The module logs {logged}.")
        if best_path and trainer.is_global_zero:
            pl_module.load_state_dict(read_checkpoint(Path(best_path))["state_dict"])
        if trainer.world_size > 1:  # each process has kept batch statistics of its own
            pl_module.load_state_dict(trainer.strategy.broadcast(pl_module.state_dict()))
        for each in trainer.checkpoint_callbacks:
            if getattr(each, "is_temporary", False) and each.best_model_path and trainer.is_global_zero:
                Path(each.best_model_path).unlink()


class BestWeights(lightning.pytorch.callbacks.ModelCheckpoint, AnyCheckpoint):
    """A `ModelCheckpoint` whose file is deleted once its weights are back in the module: a job has many fits."""

    is_temporary = True


class Resumable(AnyCheckpoint):
    """Saves all that a killed fit needs, at the end of an epoch. As a `Checkpoint` it runs after the other callbacks.

    Its state is that of the random generators, so that the fit goes on as if it had not been stopped.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._next_save = math.inf
        self._is_saving = False

    def usable_checkpoint(self) -> Path | None:
        """None if there is none, or if reading it would run code."""
        if not self.path.exists():
            return None
        try:
            torch.load(self.path, map_location="cpu", weights_only=True, mmap=True)
        except Exception:  # damage can show anywhere in the reader
            log.warning(f"{self.path} is damaged, or cannot be read without running code. This fit starts again.")
            return None
        return self.path

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._next_save = time.monotonic() + FIRST_SAVE_SECONDS

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        is_last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        is_last |= trainer.global_step == trainer.max_steps
        if is_last or not trainer.strategy.broadcast(time.monotonic() >= self._next_save):
            return
        started = time.monotonic()
        self._save(trainer)
        self._next_save = started + (time.monotonic() - started) / SAVING_SHARE

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._is_saving:
            checkpoint["callbacks"][self.state_key] = _generators(pl_module.device)
            _close_epoch(checkpoint["loops"]["fit_loop"])
            for key in UNPLAIN_ENTRIES:
                checkpoint.pop(key, None)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        _set_generators(state_dict)

    def _save(self, trainer: Any) -> None:
        self._is_saving = True
        try:
            if trainer.is_global_zero:
                with atomic(self.path) as scratch:
                    trainer.save_checkpoint(scratch, weights_only=False)
            else:
                trainer.save_checkpoint(self.path, weights_only=False)  # takes part, and writes nothing
        finally:
            self._is_saving = False


def _close_epoch(loop: dict[str, Any]) -> None:
    """Count the epoch as over. With `max_steps`, Lightning would go back into it for one more batch."""
    for counts in loop["epoch_progress"].values():
        counts["completed"] = counts["processed"]
    batches = loop["epoch_loop.batch_progress"]
    batches["current"] = dict.fromkeys(batches["current"], 0)
    batches["is_last_batch"] = False


def _generators(device: torch.device) -> dict[str, Any]:
    name, keys, *rest = np.random.get_state()
    states = {"torch": torch.get_rng_state(), "python": random.getstate(), "numpy": (name, keys.tolist(), *rest)}  # type: ignore[attr-defined]
    return states | {"cuda": torch.cuda.get_rng_state_all() if device.type == "cuda" else []}


def _set_generators(states: dict[str, Any]) -> None:
    torch.set_rng_state(states["torch"])
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    if states["cuda"] and len(states["cuda"]) == torch.cuda.device_count():
        torch.cuda.set_rng_state_all(states["cuda"])
