"""The callbacks that give a module its first weights, and its final ones."""

from pathlib import Path
from typing import Any

import lightning

from cpal.errors import require
from cpal.learners.base import Weights
from cpal.learners.checkpoints import read_checkpoint
from cpal.learners.lightning_process import AnyCallback, OtherCheckpoint, leave


def monitoring_checkpoints(trainer: Any) -> list[Any]:
    return [each for each in trainer.checkpoint_callbacks if getattr(each, "monitor", None)]


def _temporary_checkpoints(trainer: Any) -> list[Any]:
    return [each for each in trainer.checkpoint_callbacks if getattr(each, "is_temporary", False)]


class WarmStart(AnyCallback):
    """Loads earlier weights once the module is whole, since it may build layers in `setup`."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        pl_module.load_state_dict(self.weights)
        leave(trainer, self)


class FinalWeights(AnyCallback):
    """Leaves every process with the same weights: the best checkpoint's if one was monitored, or else the last."""

    @staticmethod
    def has_work(trainer: Any) -> bool:
        return trainer.world_size > 1 or bool(monitoring_checkpoints(trainer) or _temporary_checkpoints(trainer))

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        monitoring = monitoring_checkpoints(trainer)
        best_path = monitoring[0].best_model_path if monitoring else ""
        if monitoring and monitoring[0].save_top_k and not trainer.fast_dev_run:
            logged = ", ".join(trainer.callback_metrics) or "nothing"
            require(best_path, f"No checkpoint was kept by {monitoring[0].monitor}. The module logs {logged}.")
        if best_path and trainer.is_global_zero:
            checkpoint = read_checkpoint(Path(best_path))
            pl_module.on_load_checkpoint(checkpoint)
            pl_module.load_state_dict(checkpoint["state_dict"], strict=pl_module.strict_loading)
        if trainer.world_size > 1:  # each process has kept batch statistics of its own
            pl_module.load_state_dict(trainer.strategy.broadcast(pl_module.state_dict()))
            trainer.strategy.barrier()  # a script may end right after this
        for each in _temporary_checkpoints(trainer):
            if each.best_model_path and trainer.is_global_zero:
                Path(each.best_model_path).unlink()


class BestWeights(lightning.pytorch.callbacks.ModelCheckpoint, OtherCheckpoint):
    """A `ModelCheckpoint` whose file is deleted once its weights are back in the module: a job has many fits."""

    is_temporary = True
