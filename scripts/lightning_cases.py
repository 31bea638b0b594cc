"""The modules and data of `benchmark_lightning.py`. As a script, it runs rounds on a folder through the library."""

import sys
from pathlib import Path

import lightning
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

import cpal

CLASSES = 10
SIDE = 224


class Tiny(lightning.LightningModule):
    """Two convolutions, for images of any size."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, width, 4, stride=4),
            nn.ReLU(),
            nn.Conv2d(width, 2 * width, 3, stride=2),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(2),
            nn.Flatten(),
            nn.Linear(8 * width, CLASSES),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        self.log("val_loss", functional.cross_entropy(self(batch[0]), batch[1]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 3e-3)


def write_folder(root: Path, count: int) -> None:
    """JPEGs of smooth colours, each class around a pattern of its own."""
    rng = np.random.default_rng(0)
    patterns = rng.uniform(60, 195, (CLASSES, 4, 4, 3))
    for number in range(count):
        label = number % CLASSES
        pixels = (patterns[label] + rng.normal(0, 40, (4, 4, 3))).clip(0, 255).astype(np.uint8)
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(root / f"{label}/{number}.jpg")


def rounds(folder: str, strategy: str) -> None:
    learner = cpal.LightningLearner(Tiny, lambda: lightning.Trainer(max_epochs=5, devices=1, barebones=True))
    active = cpal.ActiveLearner(folder, CLASSES, learner=learner, strategy=strategy)
    for _ in range(3):
        ids = active.query(100)
        active.teach(ids, [int(active.items.paths[row].parent.name) for row in ids])
    active.model()


if __name__ == "__main__":
    rounds(*sys.argv[1:])
