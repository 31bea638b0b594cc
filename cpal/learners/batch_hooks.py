"""Run Lightning's batch transfer hooks on a batch outside its loops, as those loops would."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from cpal.numerics.modes import full_precision

BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
VALIDATING_TRAINER = SimpleNamespace(
    training=False,
    sanity_checking=False,
    validating=True,
    evaluating=True,
    testing=False,
    predicting=False,
    current_epoch=0,
    global_step=0,
)
"""Stands in for a data module's Trainer where there is none, since hooks ask it whether to augment."""


def overridden_hooks(datamodule: LightningDataModule | None) -> list[str]:
    """The batch hooks that a data module overrides."""
    return [name for name in BATCH_HOOKS if is_overridden(name, datamodule)]


def prepare_batch(batch: Any, module: LightningModule, datamodule: LightningDataModule | None) -> Any:
    """A copy of the batch at the module's precision, after the three hooks, which move it to the module's device."""

    def copy(values: Tensor) -> Tensor:
        """A hook may work in place, and the batch may be read again."""
        needs_conversion = values.is_floating_point() and module.dtype != torch.float32
        return values.to(module.dtype if needs_conversion else values.dtype, copy=True)

    # As in Lightning, a data module's hook takes the place of the module's.
    overridden = overridden_hooks(datamodule)
    before, transfer, after = (getattr(datamodule if name in overridden else module, name) for name in BATCH_HOOKS)
    dataloader_index = 0
    batch = apply_to_collection(batch, Tensor, copy, allow_frozen=True)
    with full_precision(), _with_a_trainer(datamodule):
        batch = before(batch, dataloader_index)
        batch = transfer(batch, module.device, dataloader_index)
        return after(batch, dataloader_index)


def tensor_ids(batch: Any) -> set[int]:
    """The `id` of every tensor in a batch, however it is nested."""
    ids: set[int] = set()

    def record(tensor: Tensor) -> Tensor:
        ids.add(id(tensor))
        return tensor

    apply_to_collection(batch, Tensor, record, allow_frozen=True)
    return ids


@contextmanager
def _with_a_trainer(datamodule: Any) -> Iterator[None]:
    """Give a data module that has no Trainer the stand-in, for a while."""
    if datamodule is None or getattr(datamodule, "trainer", None) is not None:
        yield
        return
    datamodule.trainer = VALIDATING_TRAINER
    try:
        yield
    finally:
        datamodule.trainer = None
