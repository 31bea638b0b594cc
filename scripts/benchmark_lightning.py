"""What `LightningLearner` costs: time beside a plain `Trainer.fit`, and memory on folders of large images.

    python scripts/benchmark_lightning.py [--only time|memory] [--folder FOLDER]

Time: pairs of fits in turn, whose weights must be equal. Memory: the peak resident size of a fresh process.
"""

import argparse
import gc
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lightning
import torch
from lightning_cases import CLASSES, SIDE, Tiny, write_folder
from scipy import stats
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision.transforms import v2

import cpal
from cpal.learners.resnet import SmallResNet

SCRIPTS = Path(__file__).resolve().parent
SECONDS_EACH = 120
"""Pairs are timed for so long. A single pair of short fits is off by a tenth or more."""
FOLDER_SIZES = (2000, 20_000)
FITS = {
    "ResNet-18 at a quarter of the width, 3 epochs": (partial(SmallResNet, (3, 32, 32), CLASSES, width=16), 3, None),
    "two convolutions, crop and flip, 20 epochs": (
        Tiny,
        20,
        v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip()]),
    ),
    "two convolutions, 20 epochs": (Tiny, 20, None),
}
"""A module's factory, its epochs and its transform. Each trains on 1,000 of 5,000 images."""


class Transformed(TensorDataset):
    transform: Callable | None = None

    def __getitem__(self, row: int) -> tuple[torch.Tensor, torch.Tensor]:
        image, label = super().__getitem__(row)
        return self.transform(image) if self.transform else image, label


def time_ratios(make_module: Callable, epochs: int, transform: Callable | None, folder: str) -> tuple[float, list]:
    """The plain fit's median seconds, and cpal's time over the plain one's in each pair."""
    rng = torch.Generator().manual_seed(0)
    labels = torch.randint(CLASSES, (5000,), generator=rng)
    dataset = Transformed(torch.rand(5000, 3, 32, 32, generator=rng), labels)
    dataset.transform = transform
    rows = list(range(0, 5000, 5))
    make_trainer = partial(
        lightning.Trainer, max_epochs=epochs, devices=1, default_root_dir=folder, enable_progress_bar=False
    )

    def plain() -> torch.nn.Module:
        lightning.seed_everything(0, verbose=False)
        module = make_module()
        make_trainer(enable_model_summary=False).fit(module, DataLoader(Subset(dataset, rows), 64, shuffle=True))
        return module

    def through_cpal() -> torch.nn.Module:
        learner = cpal.LightningLearner(make_module, partial(make_trainer, enable_model_summary=False), batch_size=64)
        active = cpal.ActiveLearner(dataset, CLASSES, learner=learner)
        active.teach(rows, labels[rows])
        return active.model().module

    torch.testing.assert_close(plain().state_dict(), through_cpal().state_dict(), atol=0, rtol=0)
    seconds: dict[Callable, list[float]] = {plain: [], through_cpal: []}
    while sum(map(sum, seconds.values())) < SECONDS_EACH:
        for fit in list(seconds)[:: 1 if len(seconds[plain]) % 2 else -1]:
            gc.collect()  # or one fit would pay for what the other left
            started = time.perf_counter()
            fit()
            seconds[fit].append(time.perf_counter() - started)
    ratios = [ours / theirs for ours, theirs in zip(seconds[through_cpal], seconds[plain], strict=True)]
    return statistics.median(seconds[plain]), ratios


def report_times(folder: str) -> None:
    print("| Fit | Plain | Pairs | cpal over plain: median (95% interval) |\n|---|---|---|---|")
    for name, case in FITS.items():
        plain, ratios = time_ratios(*case, folder)
        low, high = stats.quantile_test(ratios).confidence_interval()
        print(f"| {name} | {plain:.1f} s | {len(ratios)} | {statistics.median(ratios):.3f} ({low:.3f} to {high:.3f}) |")


def peak_gigabytes(arguments: list[str], folder: str) -> float:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(SCRIPTS), *sys.path]), "XDG_CACHE_HOME": folder}
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def memory_cases(images: Path) -> dict[str, list[str]]:
    job = ["-m", "cpal.train", "data=folder", f"data.root={images}", f"data.size={SIDE}", "protocol=rounds"]
    job += ["budgets=[100,200]", "trials=1", "wandb.mode=disabled", "cache=false"]
    module = ["learner=lightning", "model._target_=lightning_cases.Tiny", "trainer.max_epochs=5"]
    lenet = ["learner.network.channels=[4,4,4,4]", "learner.recipe.steps=20", "learner.recipe.batch_size=32"]
    library = [str(SCRIPTS / "lightning_cases.py"), str(images)]
    return {
        "`ActiveLearner`, `margin`": [*library, "margin"],
        "`ActiveLearner`, `cpal_lr`": [*library, "cpal_lr"],
        "a job, `margin`": [*job, *module, "strategy=margin"],
        "a job, `cpal_lr`": [*job, *module],
        "a job with `learner=cnn`, `margin`": [*job, *lenet, "strategy=margin"],
    }


def report_memory(images: Path, folder: str) -> None:
    for count in FOLDER_SIZES:
        if not (images / str(count)).exists():
            write_folder(images / str(count), count)
    cases = [memory_cases(images / str(count)) for count in FOLDER_SIZES]
    print("| Rounds | " + " | ".join(f"{count:,} images" for count in FOLDER_SIZES) + " |\n|---|---|---|")
    for name in cases[0]:
        print(f"| {name} | " + " | ".join(f"{peak_gigabytes(each[name], folder):.2f} GB" for each in cases) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["time", "memory"])
    parser.add_argument("--folder", type=Path, help="keeps the generated images for another run")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "time":  # first: a child's peak is at least its parent's size when it was started
            report_memory((arguments.folder or Path(scratch)).resolve(), scratch)
        if arguments.only != "memory":
            report_times(scratch)


if __name__ == "__main__":
    main()
