"""Log the coverage and the size of prediction sets while Lightning validates or tests."""

import warnings
from typing import Any

import torch

from cpal.conformal.calibration import Calibration, class_indices
from cpal.learners.batch_hooks import tensor_ids
from cpal.learners.module_outputs import BatchReader, as_logits
from cpal.numerics.modes import eval_mode

SET_METRICS = ("val_coverage", "val_set_size")


class SetLogger:
    """For one epoch. It takes the logits from the step's own forward pass where it can, to save a second one."""

    def __init__(self, calibration: Calibration, epsilon: float, reader: BatchReader, suffix: str) -> None:
        self.calibration = calibration
        self.epsilon = epsilon
        self.reader = reader
        self.suffix = suffix
        self._has_failed = False
        self._calls: list[tuple[set[int], Any]] = []
        self._hook: Any = None

    def start_batch(self, module: Any) -> None:
        self._calls = []
        if self.reader.logits is None:
            self._hook = module.register_forward_hook(self._record)

    def end_batch(self, module: Any, stage: str, batch: Any) -> None:
        self.stop_watching()
        if self._has_failed:
            return
        try:
            metrics = self._metrics(module, batch)
        except (LookupError, TypeError, ValueError, AttributeError) as error:  # a test set may well have no labels
            warnings.warn(f"ConformalCallback logs no coverage for these batches: {error}", stacklevel=1)
            self._has_failed = True
            return
        for name, values in metrics.items():  # Lightning averages them over the epoch, and over the processes
            mean = float(values.float().mean())
            module.log(f"{stage}_{name}{self.suffix}", mean, on_epoch=True, batch_size=len(values), sync_dist=True)

    def stop_watching(self) -> None:
        if self._hook is not None:
            self._hook.remove()
        self._hook = None

    def _metrics(self, module: Any, batch: Any) -> dict[str, torch.Tensor]:
        inputs, output = self._calls[0] if len(self._calls) == 1 else (set(), None)
        if output is not None and inputs and inputs <= tensor_ids(batch):
            logits = as_logits(output)
        else:
            with eval_mode(module):
                logits = self.reader.logits_of(module, batch)
        sets = self.calibration.sets(logits.softmax(1), self.epsilon, "probabilities", plain=True)
        labels = class_indices(self.reader.labels_of(batch), sets, "The batch's labels")
        return {"coverage": sets.gather(1, labels[:, None]), "set_size": sets.sum(1)}

    def _record(self, module: Any, inputs: tuple[Any, ...], output: Any) -> None:
        is_exact = isinstance(output, torch.Tensor) and not torch.is_autocast_enabled(module.device.type)
        self._calls.append((tensor_ids(inputs), output.detach().clone() if is_exact else None))


def monitored_names(trainer: Any) -> list[str]:
    """The metrics by which checkpoints are kept, training is stopped or a learning rate is lowered."""
    watchers = [*trainer.callbacks, *trainer.lr_scheduler_configs]
    names = [getattr(watcher, "monitor", None) for watcher in watchers]
    return [name for name in names if isinstance(name, str)]


def monitored_of_calibration(trainer: Any, calibration_loader: Any) -> list[str]:
    """Those that depend on the calibration items: the sets', and all if they are also the validation items."""
    given = trainer.val_dataloaders
    loaders = [given, *given] if isinstance(given, list | tuple) else [given]
    own = getattr(calibration_loader, "dataset", calibration_loader)
    is_validation_set = any(getattr(loader, "dataset", loader) is own for loader in loaders)
    return [name for name in monitored_names(trainer) if is_validation_set or name.startswith(SET_METRICS)]
