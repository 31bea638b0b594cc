"""One `Trainer.fit` of one LightningModule on one fit's items."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch.nn import functional
from torch.utils.data import DataLoader

from cpal.dataset_items.data_modules import overrides
from cpal.errors import InputError, require
from cpal.items import Items
from cpal.learners.base import Fit
from cpal.learners.calibration_checks import CHOSE_THE_MODEL, SET_METRICS, STEERED_THE_PICKS, monitored_names
from cpal.learners.callback import ConformalCallback
from cpal.learners.journal_callback import JournalCallback
from cpal.learners.lightning_process import fit_in_this_process, package_of, quiet_lightning
from cpal.learners.loaders import Loaders
from cpal.learners.module_outputs import BatchReader
from cpal.learners.resuming import attach_resuming, forget_fit
from cpal.learners.weight_callbacks import FinalWeights, WarmStart

SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")
CHOSEN_BY_CALIBRATION = "chosen_by_calibration"
"""A key of `callback_metrics`, which are all that comes back from spawned processes beside the weights."""
SETTING_ERRORS = ("Early stopping conditioned", "`val_check_interval`")


@dataclass(frozen=True, eq=False)
class Trained:
    conformal: ConformalCallback
    """The user's own, or else one with the fit's settings. It scores the module."""
    chosen_by_calibration: bool
    """Whether a checkpoint, early stopping or a scheduler went by the fit's calibration items."""


@contextmanager
def as_a_lightning_run(seed: int, device: torch.device) -> Iterator[None]:
    """`seed_everything` and no banners. Afterwards the caller's generators and variables are as they were."""
    variables = {name: os.environ.get(name) for name in SEED_VARIABLES}
    try:
        with isolate_rng(include_cuda=device.type == "cuda"), quiet_lightning():
            lightning.seed_everything(seed % 2**32, verbose=False)
            yield
    finally:
        for name, value in variables.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


def train_module(
    module: Any, trainer: Any, items: Items, fit: Fit, loaders: Loaders, reader: BatchReader, folder: Path | None
) -> Trained:
    """Train the module in place. Nothing here draws a random number, so the weights are those of a plain fit.

    Args:
        module: a fresh one.
        trainer: a fresh one.
        items: all of the data set.
        fit: its rows and labels.
        loaders: makes batches of them.
        reader: gets logits from those.
        folder: for what a killed fit goes on from, or None.
    """
    _require_fresh(trainer)
    require(trainer.accumulate_grad_batches >= 1, "The Trainer's accumulate_grad_batches must be 1 or more.")
    require(
        package_of(module) == package_of(trainer),
        f"The module is one of {package_of(module)}, and the Trainer of {package_of(trainer)}. Import both from one.",
    )
    validation = loaders.held_out(items, fit.validation, module)
    calibration = loaders.held_out(items, fit.calibration, module)
    data = _data_arguments(loaders.training(items, fit, module, trainer.world_size), validation, fit, loaders)
    datamodule = data.get("datamodule")
    has_own_validation = fit.validation is None and any(overrides(x, "val_dataloader") for x in (module, datamodule))
    _require_validation(trainer, validation is not None or has_own_validation)
    conformal = _attach_conformal(trainer, calibration, fit, reader, datamodule, logs=validation is not None)

    if fit.journal:
        trainer.callbacks.append(JournalCallback(fit.journal))
    if _EndOfFit.has_work(trainer):  # Lightning calls even its empty hooks in every step
        trainer.callbacks.append(_EndOfFit())
    checkpoint = attach_resuming(trainer, folder) if folder else None
    if not checkpoint and (weights := fit.start_weights()):
        trainer.callbacks.append(WarmStart(weights))
    needs_step = validation is not None and not overrides(module, "validation_step")
    with _validation_step(module, conformal.reader, needs_step):
        try:
            fit_in_this_process(trainer, module, **data, ckpt_path=checkpoint, weights_only=True)
        except Exception as error:
            if type(error).__name__ == "MisconfigurationException" or str(error).strip().startswith(SETTING_ERRORS):
                raise InputError(str(error)) from error  # Lightning's own words name the cause and the remedy
            raise
    if folder and trainer.is_global_zero:
        forget_fit(folder)
    is_chosen = trainer.callback_metrics.pop(CHOSEN_BY_CALIBRATION, None) is not None
    if calibration is not None:  # its callback may not have been in this process's Trainer, and sees no picks
        conformal.caveat = conformal.caveat or _caveat(fit, is_chosen)
    return Trained(conformal, is_chosen and calibration is not None)


def _caveat(fit: Fit, is_chosen: bool) -> str | None:
    if is_chosen:
        return CHOSE_THE_MODEL.format("metric")
    return STEERED_THE_PICKS if fit.calibrator and fit.calibrator.steers else None


class _EndOfFit(FinalWeights):
    """Also passes on whether the calibration items have chosen those weights."""

    @staticmethod
    def has_work(trainer: Any) -> bool:
        has_conformal = any(isinstance(each, ConformalCallback) for each in trainer.callbacks)
        return has_conformal or FinalWeights.has_work(trainer)

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        super().on_fit_end(trainer, pl_module)
        if any(isinstance(each, ConformalCallback) and each.has_chosen_the_model for each in trainer.callbacks):
            trainer.callback_metrics[CHOSEN_BY_CALIBRATION] = torch.ones(())


def _require_fresh(trainer: Any) -> None:
    """What an earlier fit left in a callback would stop this one early, or bring back the earlier one's weights."""
    require(hasattr(trainer, "fit_loop"), f"The trainer's factory must give a Trainer, not a {type(trainer).__name__}.")
    advice = "Make the Trainer and its callbacks inside the factory, so that each fit has its own."
    require(trainer.lightning_module is None, f"This Trainer has been used. {advice}")
    for callback in trainer.callbacks:
        has_stopped_before = hasattr(callback, "wait_count") and bool(callback.best_score.isfinite())
        has_kept_before = getattr(callback, "monitor", None) and getattr(callback, "best_model_path", "")
        require(not (has_stopped_before or has_kept_before), f"This {type(callback).__name__} has been used. {advice}")


def _require_validation(trainer: Any, has_validation: bool) -> None:
    for name in monitored_names(trainer):
        require(
            has_validation or not name.lower().startswith("val"),
            f"A callback monitors {name}, but there are no validation items. Set split.validation in a job, or teach "
            "an ActiveLearner's validation_sample.",
        )


def _data_arguments(training: DataLoader, validation: DataLoader | None, fit: Fit, loaders: Loaders) -> dict[str, Any]:
    """For `Trainer.fit`. A data module is copied with these loaders in place of its own, and keeps its hooks."""
    may_use_own = fit.validation is None
    val_loaders: Any = validation or (None if may_use_own else [])
    if loaders.loading.datamodule is None:
        return {"train_dataloaders": training, "val_dataloaders": val_loaders}
    datamodule = copy(loaders.loading.datamodule)
    replaced = {"train_dataloader": training, "prepare_data": None, "setup": None, "teardown": None}
    if val_loaders is not None:
        replaced["val_dataloader"] = val_loaders
    vars(datamodule).update({name: partial(_constant, value) for name, value in replaced.items()})
    if not may_use_own:
        datamodule.calibration_dataloader = None
    return {"datamodule": datamodule}


def _constant(value: Any, stage: str | None = None) -> Any:
    return value


def _attach_conformal(
    trainer: Any, calibration: DataLoader | None, fit: Fit, reader: BatchReader, datamodule: Any, logs: bool
) -> ConformalCallback:
    """Give the Trainer's own callbacks the calibration items, or add one if anything would read its metrics."""
    has_items = calibration is not None or callable(getattr(datamodule, "calibration_dataloader", None))
    monitored = [name for name in monitored_names(trainer) if name.startswith(SET_METRICS)]
    callbacks = [copy(each) if isinstance(each, ConformalCallback) else each for each in trainer.callbacks]
    own = [each for each in callbacks if isinstance(each, ConformalCallback)]
    if not own:
        own = [_default_conformal(fit)]
        if logs and has_items and (trainer.loggers or monitored):
            callbacks += own
    for callback in own:
        require(
            (reader.logits or not callback.reader.logits) and (reader.embeddings or not callback.reader.embeddings),
            "Give logits= and embeddings= to LightningLearner, not to its callback: a loaded model has no Trainer.",
        )
        callback.reader = replace(reader, labels=callback.reader.labels)
        callback.loader = calibration if callback.loader is None else callback.loader
        callback.datamodule = callback.datamodule or datamodule
    unusable = [each for each in own if each.loader is None and not has_items]
    if monitored and unusable:
        raise InputError(
            f"A callback monitors {monitored[0]}, but this fit has no calibration items. In a job, do without folds "
            "and random_all, and set conformal.size. With an ActiveLearner, teach its calibration_sample."
        )
    trainer.callbacks = [each for each in callbacks if each not in unusable]
    return own[0]


def _default_conformal(fit: Fit) -> ConformalCallback:
    settings = fit.calibrator
    if settings is None:
        return ConformalCallback()
    return ConformalCallback(
        gamma=settings.score.gamma,
        score=settings.score.name,
        epsilon=settings.epsilon,
        class_conditional=settings.class_conditional,
    )


@contextmanager
def _validation_step(module: Any, reader: BatchReader, is_needed: bool) -> Iterator[None]:
    """Lend a module that has none a step that logs `val_loss` and `val_acc`."""
    if not is_needed:
        yield
        return
    step: Callable[..., None] = partial(_log_validation, module, reader)
    vars(module)["validation_step"] = step
    try:
        yield
    finally:
        del vars(module)["validation_step"]


def _log_validation(module: Any, reader: BatchReader, batch: Any, batch_idx: int) -> None:
    logits = reader.logits_of(module, batch)
    labels = reader.labels_of(batch).long()
    loss = functional.cross_entropy(logits, labels)
    accuracy = (logits.argmax(1) == labels).double().mean()
    module.log_dict({"val_loss": float(loss), "val_acc": float(accuracy)}, batch_size=len(labels), sync_dist=True)
