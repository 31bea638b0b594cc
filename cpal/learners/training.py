"""The LightningModule that trains independent networks side by side."""

import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor, nn
from torch.nn import functional

from cpal.learners.recipe import Recipe, augment, cutmix, random_draws
from cpal.numerics.tensors import generator

STEPS_AT_ONCE = 20
"""Batches are drawn and augmented for this many steps at a time, which Lightning sees as one."""


class SeededDropout(nn.Module):
    """Dropout from a network's own generator; torch's shared one would tie it to its neighbours."""

    def __init__(self, p: float, rng: torch.Generator) -> None:
        super().__init__()
        self.p, self.rng = p, rng

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        return x * (torch.rand(x.shape, generator=self.rng, device=x.device) >= self.p) / (1 - self.p)


class Trainee(nn.Module):
    """One network with its own items, optimisers and randomness."""

    def __init__(self, network: nn.Module, images: Tensor, targets: Tensor, recipe: Recipe, seed: int) -> None:
        super().__init__()
        self.network, self.images, self.targets, self.recipe = network, images, targets, recipe
        self.rng = generator(seed, "batches", images.device)
        dropout_rng = generator(seed, "dropout", images.device)
        for parent in list(network.modules()):
            for name, child in parent.named_children():
                if isinstance(child, nn.Dropout):
                    setattr(parent, name, SeededDropout(child.p, dropout_rng))

        weights = [weight for weight in network.parameters() if weight.ndim > 1]
        self.inner = weights[1:-1] if recipe.muon_lr else []
        self.matrices = [_as_matrix(weight.detach()) for weight in self.inner]
        others = [each for each in network.parameters() if not any(each is weight for weight in self.inner)]
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(others, recipe.lr, weight_decay=recipe.weight_decay, fused=True)
        ]
        if self.inner:
            self.optimisers.append(torch.optim.Muon(self.matrices, recipe.muon_lr, recipe.weight_decay, momentum=0.9))

    def advance(self, steps: range, bfloat16: bool) -> None:
        for step, images, targets in zip(steps, *self._batches(len(steps)), strict=True):
            with torch.autocast(images.device.type, torch.bfloat16, enabled=bfloat16):
                logits = self.network(images)
            loss = functional.cross_entropy(logits.float(), targets, label_smoothing=self.recipe.label_smoothing)
            self.network.zero_grad()
            loss.backward()
            for matrix, weight in zip(self.matrices, self.inner, strict=True):
                matrix.grad = None if weight.grad is None else _as_matrix(weight.grad)
            for optimiser in self.optimisers:
                optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * one_cycle(step, self.recipe.steps)
                optimiser.step()

    def _batches(self, steps: int) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        n, size = len(self.images), self.recipe.batch_size
        epochs = torch.rand(math.ceil(steps * size / n), n, generator=self.rng, device=self.rng.device)
        rows = epochs.argsort(1).flatten()[: steps * size]
        images = augment(self.images[rows], self.recipe, random_draws(len(rows), self.rng))
        images, targets = cutmix(images, self.targets[rows], self.recipe.cutmix, self.rng)
        return images.contiguous(memory_format=torch.channels_last).split(size), targets.split(size)


def _as_matrix(weight: Tensor) -> Tensor:
    """Muon takes matrices only; a channels-last kernel has such a view of its own memory."""
    return weight.movedim(1, -1).view(len(weight), -1)


def one_cycle(step: int, steps: int) -> float:
    """The learning rate's share of its peak: up for 30% of the steps, then down, along cosines."""
    progress = (step + 0.5) / steps
    if progress < 0.3:
        return 0.04 + 0.96 * math.sin(progress / 0.3 * math.pi / 2) ** 2
    return math.cos((progress - 0.3) / 0.7 * math.pi / 2) ** 2


class Cohort(lightning.LightningModule):
    """Advances each trainee by a range of steps. On the CPU, each has a core to itself."""

    def __init__(self, trainees: Sequence[Trainee], bfloat16: bool, workers: ThreadPoolExecutor) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.trainees, self.bfloat16, self.workers = list(trainees), bfloat16, workers
        self.networks = nn.ModuleList(trainee.network for trainee in trainees)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [optimiser for trainee in self.trainees for optimiser in trainee.optimisers]

    def training_step(self, batch: Tensor) -> None:
        steps = range(*batch.tolist())
        list(self.workers.map(lambda trainee: trainee.advance(steps, self.bfloat16), self.trainees))


def train_together(trainees: Sequence[Trainee], steps: int, bfloat16: bool) -> None:
    """Train in place. A network's result depends neither on its companions nor on the number of cores."""
    device = trainees[0].images.device
    spans = [torch.tensor([first, min(first + STEPS_AT_ONCE, steps)]) for first in range(0, steps, STEPS_AT_ONCE)]
    workers = len(trainees) if device.type == "cpu" else 1
    with _quiet_lightning(), _reproducible(), ThreadPoolExecutor(workers) as pool:
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            max_epochs=1,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            plugins=[LightningEnvironment()],  # one process, even inside a Slurm allocation
        )
        trainer.fit(Cohort(trainees, bfloat16, pool), torch.utils.data.DataLoader(spans, batch_size=None))  # type: ignore[arg-type]


@contextmanager
def _reproducible() -> Iterator[None]:
    """One thread for each operation, and cuDNN's deterministic kernels."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True), torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Drop the banners and tips that each Trainer prints, and warnings that do not apply to data in memory."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for message in ("does not have many workers", "LeafSpec", "available but not used", "`srun` command"):
            warnings.filterwarnings("ignore", f".*{message}")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
