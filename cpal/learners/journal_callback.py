"""Write a Trainer's loss, its learning rate and whatever its module logs to the fit's journal."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from cpal.learners.journal import Journal
from cpal.learners.lightning_process import AnyCallback

MODULE = "module"
"""The section of a module's own metrics."""
LOSS_NAMES = ("train_loss", "train/loss", "loss")


class JournalCallback(AnyCallback):
    """A callback and not a logger, since a module acts differently once it has one, and need not log its loss."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._rate: dict[str, float] = {}
        self._seen: dict[str, Tensor] = {}
        self._has_trained = False

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        """By the batch's end a scheduler has set the next step's rate."""
        groups = [group for optimiser in trainer.optimizers for group in optimiser.param_groups]
        self._rate = {"lr": groups[0]["lr"]} if groups and groups[0].get("lr") is not None else {}

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._has_trained = True
        steps_before = self.journal.step
        # A module that steps its optimisers itself may take several steps in a batch, or none that Lightning sees.
        steps = trainer.global_step if pl_module.automatic_optimization else trainer.fit_loop.total_batch_idx + 1
        self.journal.step = steps
        every = trainer.log_every_n_steps or 50  # a barebones Trainer has 0
        is_first = steps and not steps_before
        if is_first or steps // every != steps_before // every:
            self._write(trainer, _loss(trainer, outputs) | self._rate)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        """Only now, or when training ends, has every hook logged its metrics of the last epoch."""
        if self._has_trained:
            self._write(trainer, {})

    on_train_end = on_train_epoch_start

    def _write(self, trainer: Any, own: dict[str, float]) -> None:
        """Every process reads the module's metrics, since that may synchronise. Lightning keeps old ones among them."""
        metrics = dict(trainer.callback_metrics)
        new = {name: value for name, value in metrics.items() if value is not self._seen.get(name)}
        self._seen = metrics
        if trainer.is_global_zero:
            self.journal.write(own)
            self.journal.write({name: value for name, value in new.items() if value.numel() == 1}, section=MODULE)


def _loss(trainer: Any, outputs: Any) -> dict[str, float]:
    """What `training_step` returned, which Lightning has divided by the accumulated batches; or else what it logged."""
    loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
    if isinstance(loss, Tensor):
        return {"loss": float(loss.detach().mean()) * trainer.accumulate_grad_batches}
    logged = [trainer.callback_metrics[name] for name in LOSS_NAMES if name in trainer.callback_metrics]
    return {"loss": float(logged[0])} if logged else {}
