"""Conformal calibration for anyone's LightningModule."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import RunningStage
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from cpal.conformal.calibration import Calibration, calibrate
from cpal.conformal.scores import Score, ScoreName
from cpal.errors import InputError, require
from cpal.store import digest

FORMAT = 1


class ConformalCallback(Callback):
    """Keeps calibration scores that belong to a module's present weights, and puts them in its checkpoints.

    Scores come from softmax outputs in eval mode. They are made whenever a checkpoint is written or
    sets are asked for, and only if the weights have changed. Under DDP each process scores the whole
    loader, so no item is padded in or left out.

    Args:
        loader: held-out items, drawn like the ones to predict and without augmentation. It may be left
            out if the scores will come from a checkpoint.
        logits: `(module, batch) -> (n, classes)`; by default `module(batch[0])`. One logit counts as binary.
        labels: `batch -> (n,)` class indices; by default `batch[1]`.
        gamma, score: see `cpal.prediction_sets`.
    """

    def __init__(
        self,
        loader: Iterable[Any] | None = None,
        logits: Callable[[Any, Any], Tensor] | None = None,
        labels: Callable[[Any], Tensor] | None = None,
        gamma: float = 0.5,
        score: ScoreName = "margin",
    ) -> None:
        require(
            not isinstance(loader, Iterator), "The calibration loader is read many times: pass a DataLoader or a list."
        )
        require(
            not isinstance(getattr(loader, "sampler", None), torch.utils.data.DistributedSampler),
            "Every process needs the whole calibration set: pass a loader without a DistributedSampler.",
        )
        self.loader, self.score = loader, Score(score, gamma)
        self.logits, self.labels = logits or _logits_of_pair, labels or _labels_of_pair
        self._calibration: Calibration | None = None
        self._weights = ""

    def calibration(self, module: LightningModule) -> Calibration:
        """The scores of the module's weights as they are now."""
        weights = _weights_digest(module)
        known = self._calibration
        if known is None or weights != self._weights or (self.loader is not None and known.score != self.score):
            if self.loader is None:
                raise InputError(
                    "No stored scores belong to these weights. Give ConformalCallback a calibration loader."
                )
            outputs, labels = [], []
            with _evaluating(module):
                for batch in self.loader:
                    batch = _transfer(module, batch)
                    outputs.append(self._probabilities(module, batch))
                    labels.append(self.labels(batch).flatten().cpu())
            require(outputs, "The calibration loader is empty.")
            known = calibrate(torch.cat(outputs), torch.cat(labels), self.score)
            self._calibration, self._weights = known, weights
        return known

    def prediction_sets(self, module: LightningModule, batch: Any, epsilon: float = 0.1, plain: bool = False) -> Tensor:
        """(n, classes) bool for a batch shaped like the loader's; see `cpal.prediction_sets`."""
        calibration = self.calibration(module)
        with _evaluating(module):
            return calibration.sets(self._probabilities(module, _transfer(module, batch)), epsilon, plain=plain)

    def load_checkpoint(self, path: str | Path) -> "ConformalCallback":
        """Take the scores from a checkpoint, for use without a Trainer."""
        callbacks = torch.load(path, map_location="cpu", weights_only=True).get("callbacks", {})
        require(
            self.state_key in callbacks, f"{path} holds no calibration scores. Save it with save_weights_only=False."
        )
        self.load_state_dict(callbacks[self.state_key])
        return self

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Go last, to see the checkpoint's weights after a callback such as WeightAveraging has replaced them.
        trainer.callbacks = sorted(trainer.callbacks, key=lambda each: each is self)  # type: ignore[attr-defined]

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._refresh(trainer, pl_module)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        # Lightning has already asked for state_dict(), when the scores could still be an earlier step's.
        with _wearing(pl_module, checkpoint["state_dict"]):
            self._refresh(trainer, pl_module)
        checkpoint["callbacks"][self.state_key] = self.state_dict()

    def state_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "weights": self._weights, **asdict(self._calibration)} if self._calibration else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require(state_dict.get("format") == FORMAT, "These calibration scores come from a newer cpal. Upgrade it.")
        self._calibration = Calibration.restore(state_dict)
        self._weights = state_dict["weights"]

    def _refresh(self, trainer: Trainer, module: LightningModule) -> None:
        # Modules that augment in their batch hooks do so while the trainer says that it is training.
        stage, trainer.state.stage = trainer.state.stage, RunningStage.VALIDATING
        try:
            self.calibration(module)
        finally:
            trainer.state.stage = stage

    def _probabilities(self, module: LightningModule, batch: Any) -> Tensor:
        logits = self.logits(module, batch)
        require(
            isinstance(logits, Tensor), f"Expected logits, got {type(logits).__name__}. Pass logits=... to get them."
        )
        logits = logits.cpu().double()
        if logits.numel() == len(logits):
            logits = torch.nn.functional.pad(logits.reshape(-1, 1), (1, 0))
        return logits.softmax(1)


def _logits_of_pair(module: LightningModule, batch: Any) -> Tensor:
    require(not isinstance(batch, Mapping), "For dict batches, pass logits=lambda module, batch: ...")
    return module(batch if isinstance(batch, Tensor) else batch[0])


def _labels_of_pair(batch: Any) -> Tensor:
    require(isinstance(batch, tuple | list), "For batches other than (inputs, labels), pass labels=lambda batch: ...")
    return batch[1]


def _transfer(module: LightningModule, batch: Any) -> Any:
    """Move a batch to the module's device and precision, through the module's own hooks."""
    if module.dtype != torch.float32:
        batch = apply_to_collection(batch, Tensor, lambda x: x.to(module.dtype) if x.is_floating_point() else x)
    batch = module.transfer_batch_to_device(module.on_before_batch_transfer(batch, 0), module.device, 0)
    return module.on_after_batch_transfer(batch, 0)


def _weights_digest(module: LightningModule) -> str:
    return digest(*(value for value in module.state_dict().values() if isinstance(value, Tensor)))


@contextmanager
def _wearing(module: LightningModule, weights: dict[str, Any]) -> Iterator[None]:
    """Lend the module those of the weights that are not already its own."""
    own = {name: value for name, value in module.state_dict().items() if isinstance(value, Tensor)}
    others = {
        name: weights[name] for name in own if name in weights and weights[name].data_ptr() != own[name].data_ptr()
    }
    kept = {name: own[name].clone() for name in others}
    try:
        for name, value in others.items():
            own[name].copy_(value)
        yield
    finally:
        for name, value in kept.items():
            own[name].copy_(value)


@contextmanager
def _evaluating(module: LightningModule) -> Iterator[None]:
    """Eval mode, leaving each sub-module's mode and the random stream of training as they were."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        for part, training in modes:
            part.training = training
