"""Let a fit that was killed go on from the last epoch that it saved."""

import logging
import random
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cpal.dataset_items.randomness import content_digest, fixed_randomness
from cpal.items import Items
from cpal.learners.base import Fit
from cpal.learners.lightning_process import AnyCallback
from cpal.learners.loaders import Loaders
from cpal.learners.weight_callbacks import monitoring_checkpoints
from cpal.writing import atomic

log = logging.getLogger(__name__)

FILE = "resume.ckpt"
FIRST_SAVE_SECONDS = 1.0
SAVING_SHARE = 0.02
"""Of the training time, at most, goes into these checkpoints."""
UNPLAIN_ENTRIES = ("hyper_parameters", "datamodule_hyper_parameters", "hparams_type", "datamodule_hparams_type")
"""Parts of a checkpoint that may hold any object, and that resuming does without."""
TRAINER_SETTINGS = (
    "max_epochs",
    "max_steps",
    "precision",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "world_size",
)
DIGESTED_EXAMPLES = 8


def attach_resuming(trainer: Any, folder: Path) -> Path | None:
    """Returns the checkpoint to go on from, if there is one."""
    for callback in monitoring_checkpoints(trainer):
        # Lightning forgets the best checkpoint if its folder has changed, as a logger's version does at each start.
        if callback.dirpath is None:
            callback.dirpath = str(folder.resolve())
    path = folder / FILE
    trainer.callbacks.insert(0, Resumable(path))
    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)["callbacks"][Resumable.__qualname__]
    except Exception:  # damage can show anywhere in the reader
        log.warning(f"{path} is damaged, or cannot be read without running code. This fit starts again.")
        return None
    # A later epoch may have replaced the best checkpoint that this one knows, and a replay need not repeat that.
    for callback, (name, content) in zip(monitoring_checkpoints(trainer), state["best"], strict=False):
        if name and not Path(callback.dirpath, Path(name).name).exists():
            with atomic(Path(callback.dirpath, Path(name).name)) as scratch:
                scratch.write_bytes(content.numpy().tobytes())
    return path


def _best_file(callback: Any) -> tuple[str, torch.Tensor]:
    path = callback.best_model_path
    is_there = bool(path) and Path(path).is_file()
    return (path, torch.from_numpy(np.fromfile(path, np.uint8))) if is_there else ("", torch.empty(0))


def forget_fit(folder: Path) -> None:
    """Once it has finished."""
    (folder / FILE).unlink(missing_ok=True)
    with suppress(OSError):  # it may hold the user's own checkpoints
        folder.rmdir()


def fit_digest(module: Any, trainer: Any, items: Items, fit: Fit, loaders: Loaders) -> str:
    """Of all that cpal can see of a fit outside a job, so that another fit does not go on from its checkpoint."""
    with fixed_randomness():
        loader: Any = loaders.training(items, fit, module, trainer.world_size)
        examples = [loader.dataset[position % len(fit.ids)] for position in range(DIGESTED_EXAMPLES)]
    held_out = [vars(part) for part in (fit.validation, fit.calibration) if part]
    data = [fit.ids, fit.labels, held_out, examples, loader.batch_size]
    first_weights = fit.start_weights() or dict(module.state_dict())
    code = [[type(part).__qualname__, _plain_attributes(part)] for part in (module, *trainer.callbacks)]
    settings = [str(getattr(trainer, name)) for name in TRAINER_SETTINGS]
    return content_digest([fit.seed, data, first_weights, dict(module.hparams), code, settings])


def _plain_attributes(part: Any) -> dict[str, Any]:
    return {
        name: value for name, value in vars(part).items() if isinstance(value, int | float | str) and name[0] != "_"
    }


class Resumable(AnyCallback):
    """Saves between two epochs, when all callbacks and schedulers are done with the last and none has begun the next.

    Its state is that of the random generators, so that the fit goes on as if it had not been stopped.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._next_save: float | None = None
        self._is_saving = False

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        now = time.monotonic()
        if self._next_save is None:
            self._next_save = now + FIRST_SAVE_SECONDS
        elif trainer.strategy.broadcast(now >= self._next_save):
            self._save(trainer)
            self._next_save = now + (time.monotonic() - now) / SAVING_SHARE

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._is_saving:
            best = [_best_file(each) for each in monitoring_checkpoints(trainer)]
            checkpoint["callbacks"][self.state_key] = _generators(pl_module.device) | {"best": best}
            _between_epochs(checkpoint["loops"]["fit_loop"])
            for key in UNPLAIN_ENTRIES:
                checkpoint.pop(key, None)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        torch.set_rng_state(state_dict["torch"])
        random.setstate(state_dict["python"])
        np.random.set_state(state_dict["numpy"])
        if state_dict["cuda"] and len(state_dict["cuda"]) == torch.cuda.device_count():
            torch.cuda.set_rng_state_all(state_dict["cuda"])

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


def _between_epochs(loop: dict[str, Any]) -> None:
    """Count the last epoch as over and the next as not begun. Lightning would take a stray batch otherwise."""
    for counts in loop["epoch_progress"].values():
        counts.update(dict.fromkeys(counts, counts["processed"]))
    batches = loop["epoch_loop.batch_progress"]
    batches["current"] = dict.fromkeys(batches["current"], 0)
    batches["is_last_batch"] = False


def _generators(device: torch.device) -> dict[str, Any]:
    numpy_state: Any = np.random.get_state()
    return {
        "torch": torch.get_rng_state(),
        "python": random.getstate(),
        "numpy": tuple(each.tolist() if isinstance(each, np.ndarray) else each for each in numpy_state),
        "cuda": torch.cuda.get_rng_state_all() if device.type == "cuda" else [],
    }
