"""Write a Trainer's loss, its learning rate and whatever its module logs to the fit's journal."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from cpal.learners.journal import Journal
from cpal.learners.lightning_process import AnyCallback

MODULE = "module"
"""The section of a module's own metrics."""


class JournalCallback(AnyCallback):
    """A callback and not a logger, since a module acts differently once it has one, and need not log its loss."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._rate: dict[str, float] = {}
        self._last_metrics: dict[str, float] = {}
        self._has_trained = False

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        """By the batch's end a scheduler has set the next step's rate."""
        groups = [group for optimiser in trainer.optimizers for group in optimiser.param_groups]
        self._rate = {"lr": groups[0]["lr"]} if groups and groups[0].get("lr") is not None else {}

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._has_trained = True
        steps_before = self.journal.step
        self.journal.step = trainer.global_step
        every = trainer.log_every_n_steps or 50  # a barebones Trainer has 0
        is_first = not steps_before and trainer.global_step
        if not is_first and trainer.global_step // every == steps_before // every:
            return
        metrics = _numbers(trainer.callback_metrics)  # in every process, since reading them may synchronise
        changed = {name: value for name, value in metrics.items() if value != self._last_metrics.get(name)}
        self._last_metrics = metrics
        if trainer.is_global_zero:
            self.journal.write(_loss(trainer, outputs) | self._rate)
            self.journal.write(changed, section=MODULE)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        """Only now, or when training ends, has every hook logged its metrics of the last epoch."""
        if not self._has_trained:
            return
        self._last_metrics = _numbers(trainer.callback_metrics)
        if trainer.is_global_zero:
            self.journal.write(self._last_metrics, section=MODULE)

    on_train_end = on_train_epoch_start


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in metrics.items() if isinstance(value, Tensor) and value.numel() == 1}


def _loss(trainer: Any, outputs: Any) -> dict[str, float]:
    """What `training_step` returned, which Lightning has divided by the number of accumulated batches."""
    loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
    return {"loss": float(loss.detach().mean()) * trainer.accumulate_grad_batches} if isinstance(loss, Tensor) else {}
