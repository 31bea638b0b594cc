"""Somebody else's LightningModule. As a script, it trains in two processes."""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader

import cpal

QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Stranger(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.Dropout(0.5), nn.Linear(16, 3))

    def on_after_batch_transfer(self, batch, index):
        noisy = self._trainer is not None and self.trainer.training
        return {**batch, "x": 2 * batch["x"] + noisy * torch.randn_like(batch["x"])}

    def training_step(self, batch):
        self.log("lateness", float(self.current_epoch))
        return nn.functional.cross_entropy(self.net(batch["x"]), batch["y"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def loader(n, seed):
    x = torch.randn(n, 4, generator=torch.Generator().manual_seed(seed))
    return DataLoader([{"x": row, "y": row[:3].argmax()} for row in x], batch_size=16)


def callback(with_loader=True):
    held = loader(51, 1) if with_loader else None
    return cpal.ConformalCallback(
        held, logits=lambda module, batch: module.net(batch["x"]), labels=lambda batch: batch["y"]
    )


def train(callbacks, **options):
    torch.manual_seed(0)
    module = Stranger()
    trainer = lightning.Trainer(
        max_epochs=3, callbacks=callbacks, enable_checkpointing=bool(callbacks), **QUIET, **options
    )
    trainer.fit(module, loader(96, 0))
    return module


def checkpoints(folder, **options):
    """The best epoch is the first."""
    return [ModelCheckpoint(folder, "best", monitor="lateness", **options), ModelCheckpoint(folder, "final", **options)]


if __name__ == "__main__":
    train([callback(), *checkpoints(sys.argv[1])], devices=2, strategy="ddp")
