"""Run Lightning's batch transfer hooks on a batch outside its loops, as those loops would."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from cpal.dataset_items.data_modules import overrides
from cpal.numerics.modes import full_precision

BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
STAGES = ("training", "sanity_checking", "validating", "testing", "predicting")
"""The Trainer's flags for what it is doing. At most one is set."""


def overridden_hooks(datamodule: Any) -> list[str]:
    """The batch hooks that a data module overrides."""
    return [name for name in BATCH_HOOKS if overrides(datamodule, name)]


def prepare_batch(batch: Any, module: Any, datamodule: Any, copy: bool = True) -> Any:
    """The batch at the module's precision, after the three hooks, which move it to the module's device.

    A hook may work in place, so a batch that will be read again needs `copy`.
    """

    def converted(values: Tensor) -> Tensor:
        needs_conversion = values.is_floating_point() and module.dtype != torch.float32
        return values.to(module.dtype if needs_conversion else values.dtype, copy=copy)

    # As in Lightning, a data module's hook takes the place of the module's.
    overridden = overridden_hooks(datamodule)
    before, transfer, after = (getattr(datamodule if name in overridden else module, name) for name in BATCH_HOOKS)
    dataloader_index = 0
    batch = apply_to_collection(batch, Tensor, converted, allow_frozen=True)
    with full_precision():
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
def with_a_trainer(module: Any, datamodule: Any) -> Iterator[None]:
    """Give a module or a data module that has no Trainer a stand-in, since hooks ask it whether to augment."""
    flags = dict.fromkeys(STAGES, False) | {"validating": True, "evaluating": True}
    counts = dict.fromkeys(("current_epoch", "global_step", "global_rank", "local_rank"), 0)
    stand_in = SimpleNamespace(**flags, **counts, world_size=1, logger=None, loggers=[], datamodule=datamodule)
    without = [part for part in (module, datamodule) if part is not None and _trainer_of(part) is None]
    for part in without:
        part.trainer = stand_in
    try:
        yield
    finally:
        for part in without:
            part.trainer = None


def _trainer_of(part: Any) -> Any:
    with suppress(RuntimeError):  # a module's property raises where a data module has None
        return getattr(part, "trainer", None)
    return None


@contextmanager
def validating(trainer: Any) -> Iterator[None]:
    """Have the Trainer say that it is validating: batch hooks that augment do so while it says that it is training."""
    previous = next((stage for stage in STAGES if getattr(trainer, stage)), None)
    trainer.validating = True
    try:
        yield
    finally:
        trainer.validating = False
        if previous is not None:
            setattr(trainer, previous, True)
