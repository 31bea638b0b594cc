"""Other people's Lightning projects, none of which knows cpal. As a script, it runs rounds in two processes."""

import json
import os
import sys
from pathlib import Path

import lightning
import pytorch_lightning
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
from torchvision.transforms import v2

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}
POINTS = torch.randn(160, 4, generator=torch.Generator().manual_seed(0))
LABELS = POINTS[:, :3].argmax(1)
IMAGES = (
    torch.rand(160, 3, 8, 8, generator=torch.Generator().manual_seed(0)) + torch.eye(3)[LABELS, :, None, None]
) / 2


def trainer(max_epochs=3, **options):
    return lambda: lightning.Trainer(max_epochs=max_epochs, **QUIET | options)


class Parts:
    def __init__(self, num_classes=3, inputs=4, lr=0.1, dropout=0.3):
        super().__init__()
        self.lr = lr
        self.head = nn.Linear(16, num_classes)  # defined first, and run last
        self.body = nn.Sequential(
            nn.Flatten(), nn.Linear(inputs, 16), nn.BatchNorm1d(16), nn.Dropout(dropout), nn.ReLU()
        )

    def forward(self, x):
        return self.head(self.body(x))

    def training_step(self, batch):
        loss = functional.cross_entropy(self(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self):
        optimiser = torch.optim.SGD(self.parameters(), self.lr, momentum=0.9)
        return [optimiser], [torch.optim.lr_scheduler.StepLR(optimiser, 2, 0.7)]


class Pairs(Parts, lightning.LightningModule):
    pass


class OldPackage(Parts, pytorch_lightning.LightningModule):
    pass


class Validating(Pairs):
    """Its second epoch is the best."""

    def validation_step(self, batch):
        self.log("val_loss", functional.cross_entropy(self(batch[0]), batch[1]))
        self.log("val_distance", float(abs(self.current_epoch - 1)))

    def test_step(self, batch):
        pass


class Killed(Validating):
    """Is stopped in the epoch that a variable names."""

    def on_train_batch_end(self, outputs, batch, index):
        if str(self.current_epoch) == os.environ.get("STOP_IN_EPOCH"):
            raise KeyboardInterrupt


class Dicts(Pairs):
    def __init__(self, num_classes):
        super().__init__(num_classes, inputs=192)

    def training_step(self, batch):
        assert self.trainer.datamodule.seen_by_hook is batch
        return functional.cross_entropy(self(batch["image"]), batch["label"])


class Photos(Dataset):
    def __init__(self, rows, transform):
        self.rows = rows
        self.transform = transform

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index]
        return {"name": f"{row}.png", "image": self.transform(IMAGES[row]), "label": int(LABELS[row])}


NORMALISE = v2.Normalize([0.5] * 3, [0.25] * 3)
AUGMENT = v2.Compose([v2.RandomCrop(8, padding=1), v2.RandomHorizontalFlip(), NORMALISE])


class PhotoData(lightning.LightningDataModule):
    def __init__(self, num_workers=0):
        super().__init__()
        self.num_workers = num_workers

    def setup(self, stage):
        train, validation = random_split(range(120), [100, 20])
        self.train = Photos(train, AUGMENT)
        self.validation = Photos(validation, NORMALISE)
        self.test = Photos(range(120, 160), NORMALISE)

    def train_dataloader(self):
        return DataLoader(self.train, batch_size=8, shuffle=True, num_workers=self.num_workers)

    def val_dataloader(self):
        return DataLoader(self.validation, batch_size=32)

    def test_dataloader(self):
        return DataLoader(self.test, batch_size=32)

    def on_after_batch_transfer(self, batch, index):
        self.seen_by_hook = batch | {"image": -batch["image"]}
        return self.seen_by_hook


def points():
    return TensorDataset(POINTS, LABELS)


def rounds_in_processes(folder):
    import cpal
    from cpal.learners.cnn import Cnn, LeNet, Recipe

    def make_trainer():
        best = lightning.pytorch.callbacks.ModelCheckpoint(folder, monitor="val_distance")
        return trainer(devices=2, strategy="ddp", callbacks=[best], enable_checkpointing=True)()

    def logits(module, batch):
        """As if the second process's GPU rounded very differently."""
        return module(batch[0]) + (module.global_rank > 0) * (3 * batch[0][:, :3]).sin()

    learner = cpal.LightningLearner(Validating, make_trainer, batch_size=4, checkpoint_dir=folder, logits=logits)
    active = cpal.ActiveLearner(points(), 3, learner=learner, strategy="cpal_lr", steer=True)
    for ids in (active.calibration_sample(19), active.validation_sample(10)):
        active.teach(ids, LABELS[ids])
    picks = []
    for _ in range(3):
        ids = active.query(18)
        active.teach(ids, LABELS[ids])
        picks.append(ids.tolist())
    module = active.model().module
    weights = {name: value.tolist() for name, value in module.state_dict().items()}
    found = {"picks": picks, "weights": weights, "processes": module.trainer.world_size}
    cnn = Cnn(LeNet(hidden=4), Recipe(steps=2, batch_size=2), trainer=trainer(1, devices=2, strategy="ddp"))
    active = cpal.ActiveLearner(torch.rand(20, 1, 10, 10, generator=torch.manual_seed(0)), 2, learner=cnn)
    active.teach(range(8), [0, 1] * 4)
    found["cnn"] = active.model().agreed(torch.tensor([module.global_rank])).tolist()
    Path(folder, f"{module.global_rank}.json").write_text(json.dumps(found))
    torch.distributed.destroy_process_group()  # or gloo's threads may abort the interpreter as it ends


if __name__ == "__main__":
    rounds_in_processes(sys.argv[1])
