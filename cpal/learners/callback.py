"""Conformal calibration for anyone's LightningModule."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.trainer.states import RunningStage
from torch import Tensor

from cpal.conformal.calibration import Calibration, calibrate
from cpal.conformal.scores import Score, ScoreName
from cpal.errors import InputError, require
from cpal.learners.batch_hooks import own_hooks, prepared, tensor_ids
from cpal.learners.checkpoints import callback_states
from cpal.learners.weights import WeightsDigest, wearing
from cpal.numerics.modes import eval_mode, exact_convolutions, full_precision
from cpal.store import digest

FORMAT = 2
"""Version 1 has no checksum, and its scores never passed through a data module's hooks."""
NO_LOADER = "Give ConformalCallback a calibration loader."


class ConformalCallback(Callback):
    """Keeps calibration scores that belong to a module's present weights, and puts them in its checkpoints.

    Scores come from softmax outputs in eval mode and full precision. They are made whenever a checkpoint is
    written or sets are asked for, and only if the weights have changed. Under DDP each process scores the whole
    loader, so no item is padded in or left out.

    Args:
        loader: held-out items, drawn like the ones to predict and without augmentation. It may be left
            out if the scores will come from a checkpoint.
        logits: `(module, batch) -> (n, classes)`; by default `module(batch[0])`. One logit counts as binary.
        labels: `batch -> (n,)` class indices; by default `batch[1]`.
        gamma, score: see `cpal.prediction_sets`.
        name: tells apart two callbacks with the same score in one Trainer and its checkpoints.
        datamodule: the one whose batch hooks prepare the batches; by default the Trainer's.
    """

    def __init__(
        self,
        loader: Iterable[Any] | None = None,
        logits: Callable[[Any, Any], Tensor] | None = None,
        labels: Callable[[Any], Tensor] | None = None,
        gamma: float = 0.5,
        score: ScoreName = "margin",
        *,
        name: str = "",
        datamodule: LightningDataModule | None = None,
    ) -> None:
        is_iterable = loader is None or isinstance(loader, Iterable) or hasattr(loader, "__getitem__")
        require(
            is_iterable and not isinstance(loader, Iterator),
            f"The calibration loader is read many times: pass a DataLoader or a list, not a {type(loader).__name__}.",
        )
        require(
            not isinstance(getattr(loader, "sampler", None), torch.utils.data.DistributedSampler),
            "Every process needs the whole calibration set: pass a loader without a DistributedSampler.",
        )
        self.loader = loader
        self.logits = logits or _logits_of_pair
        self.labels = labels or _labels_of_pair
        self.score = Score(score, gamma)
        self.name = name
        self.datamodule = self._own_datamodule = datamodule
        self._calibration: Calibration | None = None
        self._weights = ""
        self._hooks: list[str] = []
        """The data module's hooks that the scores passed through."""
        self._digest_of = WeightsDigest()
        self._step_batch: Any = None

    @property
    def state_key(self) -> str:
        """The class's name, and the settings that are not the defaults."""
        defaults = {"score": Score.name, "gamma": Score.gamma, "name": ""}
        settings = {"score": self.score.name, "gamma": float(self.score.gamma), "name": self.name}
        own = {key: value for key, value in settings.items() if value != defaults[key]}
        return f"{type(self).__qualname__}{own or ''}"

    def calibration(self, module: LightningModule) -> Calibration:
        """The scores of the module's weights as they are now."""
        weights = self._digest_of(module)
        hooks = own_hooks(self.datamodule)
        known = self._calibration if weights == self._weights else None
        require(
            not self._hooks or self.datamodule is not None,
            f"The stored scores passed through a data module's {', '.join(self._hooks)}. Pass it as datamodule=.",
        )
        if self.loader is None:
            if known is None:
                raise InputError(
                    f"No stored scores belong to these weights in {module.dtype}. If they were trained in another "
                    f"type, convert the module with .to(dtype) before its weights are loaded. Or: {NO_LOADER}"
                )
            require(hooks == self._hooks, f"The stored scores did not pass through these batch hooks. {NO_LOADER}")
        elif known is None or known.score != self.score or hooks != self._hooks:
            known = self._calibrate(module, self.loader)
            self._calibration = known
            self._weights = weights
            self._hooks = hooks
        return known

    def prediction_sets(self, module: LightningModule, batch: Any, epsilon: float = 0.1, plain: bool = False) -> Tensor:
        """(n, classes) bool on the CPU; see `cpal.prediction_sets`.

        Args:
            module: whose weights the scores belong to.
            batch: as the loader would give it, or the one that Lightning has just given to a validation, test or
                prediction step.
            epsilon: the error rate.
            plain: whether a set may lack the top class.
        """
        calibration = self.calibration(module)
        with eval_mode(module):
            if not self._is_step_batch(batch):
                batch = prepared(self._as_in_the_loader(batch), module, self.datamodule)
            logits = self._logits(module, batch)
        return calibration.sets(logits.softmax(1), epsilon, "probabilities", plain=plain)

    def load_checkpoint(self, path: str | Path) -> "ConformalCallback":
        """Take the scores from a checkpoint, for use without a Trainer: this callback's own, or else the only ones."""
        states = callback_states(Path(path).expanduser())
        keys = self._keys_among(states)
        require(keys, f"{path} holds no calibration scores. Save it with save_weights_only=False.")
        require(
            self.state_key in keys or len(keys) == 1,
            f"{path} holds the scores of {' and '.join(keys)}. Give this callback the settings of one.",
        )
        if self.state_key in keys or self.loader is None:  # with a loader, it makes its own
            self.load_state_dict(states.get(self.state_key) or states[keys[0]])
        return self

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        require(stage != "fit" or self.loader is not None, f"Training changes the weights. {NO_LOADER}")
        if self._own_datamodule is None:
            self.datamodule = trainer.datamodule  # type: ignore[attr-defined]
        if stage == "fit":
            self._calibration = None
            self._hooks = []
        # Go last, to see the checkpoint's weights after a callback such as WeightAveraging has replaced them.
        trainer.callbacks = sorted(trainer.callbacks, key=lambda each: each is self)  # type: ignore[attr-defined]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Try one batch, so that a loader that cannot be scored fails now and not after an epoch."""
        assert self.loader is not None
        with _validating(trainer), eval_mode(pl_module):
            self._calibrate(pl_module, islice(self.loader, 1))

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with _validating(trainer):
            self.calibration(pl_module)

    def on_predict_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._step_batch = batch

    on_validation_batch_start = on_test_batch_start = on_predict_batch_start

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._step_batch = None

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        # Lightning has already asked for state_dict(), when the scores could still be an earlier step's.
        with wearing(pl_module, checkpoint["state_dict"]), _validating(trainer):
            self.calibration(pl_module)
        checkpoint["callbacks"][self.state_key] = self.state_dict()

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Lightning passes on only a state of the same key. Without a loader, the only one serves too."""
        states = checkpoint["callbacks"]
        if self.loader is None and len(keys := self._keys_among(states)) == 1:
            self.load_state_dict(states[keys[0]])

    def state_dict(self) -> dict[str, Any]:
        if self._calibration is None:
            return {}
        state = {"format": FORMAT, "weights": self._weights, "hooks": self._hooks, **asdict(self._calibration)}
        return state | {"checksum": _checksum(state)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        version = state_dict.get("format")
        require(version in (1, FORMAT), "These calibration scores come from a newer cpal. Upgrade it.")
        is_whole = version == 1 or state_dict.get("checksum") == _checksum(state_dict)
        require(is_whole, "The checkpoint's calibration scores are damaged. Restore it from a copy.")
        self._calibration = Calibration.restore(state_dict)
        self._weights = state_dict["weights"]
        self._hooks = state_dict.get("hooks", [])

    def _keys_among(self, states: dict[str, Any]) -> list[str]:
        return [key for key in states if str(key).partition("{")[0] == type(self).__qualname__]

    def _calibrate(self, module: LightningModule, batches: Iterable[Any]) -> Calibration:
        logits, labels = [], []
        with eval_mode(module):
            for batch in batches:
                batch = prepared(batch, module, self.datamodule)
                logits.append(self._logits(module, batch))
                labels.append(self.labels(batch).flatten().cpu())
        require(logits, "The calibration loader is empty.")
        p = torch.cat(logits).softmax(1)
        return calibrate(p, torch.cat(labels), self.score, kind="probabilities")

    def _logits(self, module: LightningModule, batch: Any) -> Tensor:
        """(n, classes) float64 on the CPU."""
        with full_precision(), exact_convolutions(module.device):
            logits = self.logits(module, batch)
        require(
            isinstance(logits, Tensor), f"Expected logits, got {type(logits).__name__}. Pass logits=... to get them."
        )
        logits = logits.cpu().double()
        if logits.numel() == len(logits):
            return torch.nn.functional.pad(logits.reshape(-1, 1), (1, 0))
        return logits

    def _as_in_the_loader(self, batch: Any) -> Any:
        """Inputs alone get blank labels, since the batch hooks were written for pairs."""
        takes_pairs = self.logits is _logits_of_pair and self.labels is _labels_of_pair
        if takes_pairs and isinstance(batch, Tensor):
            return [batch, torch.zeros(len(batch), dtype=torch.long, device=batch.device)]
        return batch

    def _is_step_batch(self, batch: Any) -> bool:
        """Whether Lightning has already passed it through the hooks, which must not prepare it twice."""
        given = tensor_ids(batch)
        return bool(given) and given <= tensor_ids(self._step_batch)


def _logits_of_pair(module: LightningModule, batch: Any) -> Tensor:
    require(not isinstance(batch, Mapping), "For dict batches, pass logits=lambda module, batch: ...")
    return module(batch if isinstance(batch, Tensor) else batch[0])


def _labels_of_pair(batch: Any) -> Tensor:
    require(isinstance(batch, tuple | list), "For batches other than (inputs, labels), pass labels=lambda batch: ...")
    return batch[1]


def _checksum(state: dict[str, Any]) -> str:
    return digest(*(state[key] for key in sorted(state) if key != "checksum"))


@contextmanager
def _validating(trainer: Trainer) -> Iterator[None]:
    """Batch hooks that augment do so while the trainer says that it is training."""
    stage = trainer.state.stage
    trainer.state.stage = RunningStage.VALIDATING
    try:
        yield
    finally:
        trainer.state.stage = stage
