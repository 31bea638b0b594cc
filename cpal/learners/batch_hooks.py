"""Prepare a batch outside Lightning's loops, as they would."""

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
VALIDATING = SimpleNamespace(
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


def own_hooks(datamodule: LightningDataModule | None) -> list[str]:
    """The batch hooks that a data module overrides."""
    return [name for name in BATCH_HOOKS if is_overridden(name, datamodule)]


def prepared(batch: Any, module: LightningModule, datamodule: LightningDataModule | None) -> Any:
    """On the module's device and at its precision. As in Lightning, a data module's hook takes the module's place."""

    def copy(values: Tensor) -> Tensor:
        """A hook may work in place, and the batch may be read again."""
        converts = values.is_floating_point() and module.dtype != torch.float32
        return values.to(module.dtype if converts else values.dtype, copy=True)

    hooks = own_hooks(datamodule)
    before, transfer, after = (getattr(datamodule if name in hooks else module, name) for name in BATCH_HOOKS)
    batch = apply_to_collection(batch, Tensor, copy, allow_frozen=True)
    with full_precision(), _with_a_trainer(datamodule):
        return after(transfer(before(batch, 0), module.device, 0), 0)


def tensor_ids(batch: Any) -> set[int]:
    """Of every tensor in a batch."""
    ids: set[int] = set()

    def note(tensor: Tensor) -> Tensor:
        ids.add(id(tensor))
        return tensor

    apply_to_collection(batch, Tensor, note, allow_frozen=True)
    return ids


@contextmanager
def _with_a_trainer(datamodule: Any) -> Iterator[None]:
    if datamodule is None or getattr(datamodule, "trainer", None) is not None:
        yield
        return
    datamodule.trainer = VALIDATING
    try:
        yield
    finally:
        datamodule.trainer = None
