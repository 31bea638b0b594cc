"""Train several independent networks side by side under one Lightning Trainer. Each is a `TrainingRun`."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import lightning
import torch
from torch import nn

from cpal.learners.lightning_process import fit_in_this_process, quiet_lightning, silent_trainer
from cpal.learners.training_run import STEPS_AT_ONCE, TrainingRun
from cpal.numerics.cores import one_thread_each
from cpal.numerics.devices import as_current
from cpal.numerics.modes import exact_convolutions


class ParallelNetworks(lightning.LightningModule):
    """Trains each run's network: on the CPU each in a thread, and on a GPU one after another.

    The runs draw their own data, so a "batch" here is only a range of steps for all of them to take.
    """

    def __init__(self, runs: Sequence[TrainingRun], workers: ThreadPoolExecutor) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.runs = runs
        self.workers = workers
        self.networks = nn.ModuleList(run.module.network for run in runs)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        """Lightning needs some to be named. The runs step them themselves."""
        return [run.optimiser for run in self.runs]

    def training_step(self, batch: Sequence[int]) -> None:
        steps = range(*batch)
        try:
            if self.device.type == "cpu":
                list(self.workers.map(lambda run: run.take_steps(steps), self.runs))  # list() waits for them all
            else:
                for run in self.runs:
                    run.take_steps(steps)
            for run in self.runs:
                run.log(steps[-1])
        except BaseException:
            self._wait_for_steps()
            raise

    def on_train_end(self) -> None:
        self._wait_for_steps()

    def _wait_for_steps(self) -> None:
        """Lightning is about to move the weights, while other threads or streams may still use them."""
        self.workers.shutdown()
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def train_together(runs: Sequence[TrainingRun], steps: int) -> None:
    """Train the runs' networks in place, and release the runs.

    A network's weights depend neither on the other runs nor on the number of cores.
    """
    device = runs[0].images.device
    step_ranges = [(first, min(first + STEPS_AT_ONCE, steps)) for first in range(0, steps, STEPS_AT_ONCE)]
    try:
        with quiet_lightning(), _reproducible(device), ThreadPoolExecutor(len(runs)) as workers:
            _fit(ParallelNetworks(runs, workers), step_ranges, device)
    finally:
        for run in runs:
            run.release()


def _fit(module: ParallelNetworks, step_ranges: list[tuple[int, int]], device: torch.device) -> None:
    fit_in_this_process(silent_trainer(device, max_epochs=1), module, train_dataloaders=iter(step_ranges))


@contextmanager
def _reproducible(device: torch.device) -> Iterator[None]:
    with one_thread_each(), as_current(device), exact_convolutions(device), torch.random.fork_rng(devices=[]):
        yield
