"""Keep a Lightning Trainer from taking over the process: its signals, its exit status and its output."""

import logging
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import lightning
import torch
from lightning_utilities.core import rank_zero

_log = rank_zero.log
import pytorch_lightning  # noqa: E402

rank_zero.log = _log  # that import redirects Lightning's messages to a logger under its own name

IRRELEVANT_WARNINGS = (
    "does not have many workers",
    "LeafSpec",
    "capturable=True",
    "available but not used",
    "`srun` command",
    "smaller than the logging interval",
    "but have no `val_dataloader`",
    "but have no `validation_step`",
    "exists and is not empty",
    "Total length of `list`",
)
"""Parts of warnings that would come in every fit, about choices that are cpal's."""


OtherCallback: Any = pytorch_lightning.Callback
OtherCheckpoint: Any = pytorch_lightning.callbacks.Checkpoint


class AnyCallback(lightning.Callback, OtherCallback):
    """Lightning comes under two package names, and each Trainer takes only its own package's callbacks."""


class KeepSigterm(AnyCallback):
    """Lightning would end a fit on SIGTERM. That is for the process to decide: submitit waits to requeue it."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def __getstate__(self) -> dict[str, Any]:
        return {"handler": None}  # a spawned process keeps Lightning's

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        _restore(signal.SIGTERM, self.handler)
        leave(trainer, self)


def leave(trainer: Any, callback: Any) -> None:
    """Take out a callback whose work is done. Lightning calls even its empty hooks in every step."""
    trainer.callbacks = [each for each in trainer.callbacks if each is not callback]


def package_of(part: Any) -> str:
    """Of a module or a Trainer."""
    is_other = isinstance(part, pytorch_lightning.LightningModule | pytorch_lightning.Trainer)
    return "pytorch_lightning" if is_other else "lightning.pytorch"


def silent_settings(device: torch.device, package: str = "lightning.pytorch") -> dict[str, Any]:
    """For a Trainer that is one task, even inside a Slurm allocation, and writes nothing unless it is told to."""
    return {
        "accelerator": device.type,
        "devices": [device.index] if device.type == "cuda" else 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "plugins": [import_module(f"{package}.plugins.environments").LightningEnvironment()],
    }


def silent_trainer(device: torch.device, **arguments: Any) -> lightning.Trainer:
    return lightning.Trainer(**silent_settings(device) | arguments)


def build_layers(module: Any, datamodule: Any, device: torch.device) -> None:
    """Run the hooks in which a module may build layers, for one that will not be trained. They may ask its Trainer."""
    with quiet_lightning():
        trainer: Any = silent_trainer(device, max_epochs=1)
    trainer.datamodule = datamodule
    module.trainer = trainer
    try:
        module.setup("fit")
        module.configure_model()
    finally:
        module.trainer = None


def fit_in_this_process(trainer: Any, module: Any, **arguments: Any) -> None:
    """`trainer.fit`, which Ctrl-C and SIGTERM end as they would end any other code."""
    trainer.callbacks.insert(0, KeepSigterm())
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        trainer.fit(module, **arguments)
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning turns Ctrl-C into an exit
            raise KeyboardInterrupt from None
        if trainer.received_sigterm:  # it came before `on_train_start`, and Lightning would exit with status 0
            sys.exit(128 + signal.SIGTERM)
        raise
    finally:
        for number, handler in handlers.items():
            _restore(number, handler)


def _restore(number: int, handler: Any) -> None:
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread and handler is not None and handler != signal.getsignal(number):
        signal.signal(number, handler)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide the banners and tips that each Trainer prints, and the irrelevant warnings."""
    names = ("lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric")
    loggers = [logging.getLogger(name) for name in names]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for message in IRRELEVANT_WARNINGS:
            warnings.filterwarnings("ignore", f".*{message}")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
