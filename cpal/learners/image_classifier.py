"""What cpal's own LightningModules share: their metrics, and their memory layout."""

import math
from collections.abc import Sequence

import lightning
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import LRScheduler

from cpal.learners.layouts import lay_out

Batch = Sequence[Tensor]
"""(n, channels, height, width) images and their (n,) class indices."""


class ImageClassifier(lightning.LightningModule):
    """Logs `train_loss`, `val_loss`, `val_acc`, `test_loss` and `test_acc`.

    A subclass has a `network`, a `forward` that gives logits, a `training_loss` and `configure_optimizers`.
    """

    network: nn.Module

    def training_loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """The loss on a batch, after augmenting it."""
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        # DDP and the optimiser both lay out their own tensors like the weights, so this comes before them.
        lay_out(self.network, self.trainer.strategy.root_device)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        images, labels = batch
        loss = self.training_loss(images, labels.long())
        self.log("train_loss", loss, batch_size=len(labels))
        return loss

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, "val")

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, "test")

    def _evaluate(self, batch: Batch, stage: str) -> None:
        images, labels = batch
        logits = self(images).float()
        metrics = {
            f"{stage}_loss": functional.cross_entropy(logits, labels.long()),
            f"{stage}_acc": (logits.argmax(1) == labels).float().mean(),
        }
        self.log_dict(metrics, prog_bar=True, sync_dist=True, batch_size=len(labels))


def planned_steps(trainer: lightning.Trainer) -> int | None:
    """How many optimiser steps a Trainer will take. None if it has no limit, or cannot tell."""
    steps = trainer.estimated_stepping_batches  # -1 for a loader without a length
    return max(1, int(steps)) if 0 <= steps < math.inf else None


def every_step(scheduler: LRScheduler) -> OptimizerLRSchedulerConfig:
    """What `configure_optimizers` returns for a scheduler that advances with each step of its optimiser."""
    return {"optimizer": scheduler.optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
