"""The DataLoaders of one module: for training on its labelled items, and for scoring any."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from cpal.dataset_items.randomness import Transform
from cpal.items import Items, Loading
from cpal.learners.base import Fit, HeldOut
from cpal.learners.examples import Examples, ItemForm

DEFAULT_BATCH_SIZE = 64
WORKER_SETTINGS = ("prefetch_factor", "persistent_workers", "multiprocessing_context")
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


@dataclass(frozen=True, eq=False)
class Loaders:
    """`batch_size` and `num_workers` replace a data module's, unless they are None."""

    classes: int
    loading: Loading
    form: ItemForm
    train_transform: Transform | None = None
    eval_transform: Transform | None = None
    batch_size: int | None = None
    num_workers: int | None = None

    def training(self, items: Items, fit: Fit, module: nn.Module, processes: int) -> DataLoader:
        settings = self._settings({"shuffle": True} | self.loading.training, items, module)
        items_each = math.ceil(len(fit.ids) / processes)
        batch_size = settings["batch_size"]
        # Batch normalisation cannot train on a single item, and a short epoch must not lose its only batch.
        ends_in_one = items_each % batch_size == 1 and any(isinstance(each, BATCH_NORMS) for each in module.modules())
        settings["drop_last"] = (settings.get("drop_last", False) or ends_in_one) and items_each > batch_size
        return DataLoader(self._examples(items.augmented, fit.ids, fit.labels, self.train_transform), **settings)

    def held_out(self, items: Items, held_out: HeldOut | None, module: nn.Module) -> DataLoader | None:
        if held_out is None or not len(held_out.ids):
            return None
        examples = self._examples(items, held_out.ids, held_out.labels, self.eval_transform)
        return DataLoader(examples, **self._settings(self.loading.scoring, items, module))

    def scoring(self, items: Items, module: nn.Module) -> DataLoader:
        """All the items in order, with blank labels in place of the Dataset's own."""
        settings = self._settings(self.loading.scoring, items, module)
        settings.pop("persistent_workers", None)
        blanks = torch.zeros(len(items), dtype=torch.long)
        return DataLoader(self._examples(items, torch.arange(len(items)), blanks, self.eval_transform), **settings)

    def first_input(self, items: Items, transform: Transform | None) -> Any:
        first = torch.zeros(1, dtype=torch.long)
        return self._examples(items, first, first, transform).first_input()

    def _examples(self, items: Items, rows: Tensor, labels: Tensor, transform: Transform | None) -> Examples:
        has_default_collate = "collate_fn" not in self.loading.training | self.loading.scoring
        return Examples(items, rows.cpu(), labels.cpu(), self.classes, transform, self.form, has_default_collate)

    def _settings(self, given: dict[str, Any], items: Items, module: nn.Module) -> dict[str, Any]:
        settings = dict(given)
        settings["batch_size"] = self.batch_size or given.get("batch_size") or _own_batch_size(module)
        if self.num_workers is not None:
            settings["num_workers"] = self.num_workers
        if items.in_memory is not None and not items.in_memory.is_cpu:  # workers are for items on the CPU
            settings["num_workers"] = 0
        if not settings.get("num_workers"):
            settings = {name: value for name, value in settings.items() if name not in WORKER_SETTINGS}
        return settings


def _own_batch_size(module: Any) -> int:
    """Where Lightning's tuner looks for it too."""
    return getattr(module, "batch_size", None) or module.hparams.get("batch_size") or DEFAULT_BATCH_SIZE
