"""Log the coverage and the size of prediction sets while Lightning validates or tests."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cpal.conformal.calibration import Calibration
from cpal.learners.module_outputs import BatchReader
from cpal.numerics.modes import eval_mode


@dataclass
class SetLogger:
    """For one epoch."""

    calibration: Calibration
    epsilon: float
    reader: BatchReader
    suffix: str
    has_failed: bool = False

    def log(self, module: Any, stage: str, batch: Any) -> None:
        """Lightning averages over the epoch's items and over the processes, all of which must therefore log."""
        sets, labels = self._sets_and_labels(module, batch)
        if not len(sets) and module.trainer.world_size == 1:
            return
        metrics = {"coverage": sets.gather(1, labels[:, None]), "set_size": sets.sum(1)}
        for name, values in metrics.items():
            mean = float(values.sum()) / max(1, len(values))
            name = f"{stage}_{name}{self.suffix}"
            module.log(name, mean, on_step=False, on_epoch=True, batch_size=len(values), sync_dist=True)

    def _sets_and_labels(self, module: Any, batch: Any) -> tuple[Tensor, Tensor]:
        """Of the items that have a class. A test set may have none, or batches that only its own step can read."""
        if not self.has_failed:
            try:
                with eval_mode(module):
                    logits = self.reader.logits_of(module, batch)
                sets = self.calibration.sets(logits.softmax(1), self.epsilon, "probabilities", plain=True)
                labels = self.reader.labels_of(batch).long()
                is_class = (labels >= 0) & (labels < sets.shape[1])
                return sets[is_class], labels[is_class]
            except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
                warnings.warn(f"ConformalCallback logs no coverage for these batches: {error}", stacklevel=1)
                self.has_failed = True
        return torch.zeros(0, self.calibration.classes, dtype=torch.bool), torch.zeros(0, dtype=torch.long)
