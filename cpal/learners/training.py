"""The LightningModule that trains independent networks side by side."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn

from cpal.learners.trainee import STEPS_AT_ONCE, Trainee
from cpal.numerics.cores import one_thread_each
from cpal.numerics.devices import as_current
from cpal.numerics.modes import exact_convolutions


class Cohort(lightning.LightningModule):
    """Advances each trainee by a range of steps: on the CPU each in a thread, on a GPU each in turn."""

    def __init__(self, trainees: Sequence[Trainee], workers: ThreadPoolExecutor) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.trainees, self.workers = trainees, workers
        self.networks = nn.ModuleList(trainee.network for trainee in trainees)
        self.on_sigterm = signal.getsignal(signal.SIGTERM)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [trainee.adamw for trainee in self.trainees]

    def on_train_start(self) -> None:
        # Lightning would end the fit on SIGTERM. That is for the process to decide: submitit waits to requeue it.
        if self.on_sigterm not in (None, signal.getsignal(signal.SIGTERM)):
            signal.signal(signal.SIGTERM, self.on_sigterm)

    def training_step(self, batch: Sequence[int]) -> None:
        for_each = self.workers.map if self.device.type == "cpu" else map
        try:
            list(for_each(lambda trainee: trainee.advance(range(*batch)), self.trainees))
        except BaseException:
            self._let_steps_end()
            raise

    def on_train_end(self) -> None:
        self._let_steps_end()

    def _let_steps_end(self) -> None:
        """Lightning is about to move the weights, while other threads or streams may still use them."""
        self.workers.shutdown()
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def train_together(trainees: Sequence[Trainee], steps: int) -> None:
    """Train in place, and use the trainees up. A network depends neither on its companions nor on the cores."""
    device = trainees[0].images.device
    spans = [(first, min(first + STEPS_AT_ONCE, steps)) for first in range(0, steps, STEPS_AT_ONCE)]
    try:
        with _quiet_lightning(), _reproducible(device), ThreadPoolExecutor(len(trainees)) as workers:
            _fit(Cohort(trainees, workers), spans, device)
    finally:
        for trainee in trainees:
            trainee.release()


def _fit(cohort: Cohort, spans: list[tuple[int, int]], device: torch.device) -> None:
    trainer = lightning.Trainer(
        accelerator=device.type,
        devices=[device.index] if device.type == "cuda" else 1,
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        plugins=[LightningEnvironment()],  # one process, even inside a Slurm allocation
    )
    try:
        trainer.fit(cohort, train_dataloaders=iter(spans))
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning turns Ctrl-C into an exit
            raise KeyboardInterrupt from None
        if trainer.received_sigterm:  # just before training began; Lightning's status would be that of success
            sys.exit(128 + signal.SIGTERM)
        raise


@contextmanager
def _reproducible(device: torch.device) -> Iterator[None]:
    with one_thread_each(), as_current(device), exact_convolutions(device), torch.random.fork_rng(devices=[]):
        yield


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Drop the banners and tips that each Trainer prints, and warnings that do not apply to data in memory."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for message in (
            "does not have many workers",
            "LeafSpec",
            "capturable=True",
            "available but not used",
            "`srun` command",
        ):
            warnings.filterwarnings("ignore", f".*{message}")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
