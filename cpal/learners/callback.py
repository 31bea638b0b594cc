"""Conformal calibration for anyone's LightningModule."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from torch import Tensor

from cpal.conformal.calibration import Calibration, calibrate
from cpal.conformal.scores import Score, ScoreName
from cpal.errors import InputError, require
from cpal.learners.batch_hooks import overridden_hooks, prepare_batch, tensor_ids
from cpal.learners.checkpoints import callback_states
from cpal.learners.weights import WeightsDigest, swapped_weights
from cpal.numerics.modes import eval_mode, exact_convolutions, full_precision
from cpal.store import digest

FORMAT = 2
"""Version 1 has no checksum, and its scores never passed through a data module's hooks."""
NO_LOADER = "Give ConformalCallback a calibration loader."
STAGES = ("training", "sanity_checking", "validating", "testing", "predicting")
"""The Trainer's flags for what it is doing. At most one is set."""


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
        gamma: for the "margin" score, the weight of a class's own output against the largest other one, in [0, 1].
        score: the name of the nonconformity score; `cpal.prediction_sets` lists them.
        name: tells apart two callbacks with the same score in one Trainer and its checkpoints.
        datamodule: the one whose batch hooks prepare the batches; by default the Trainer's.

    Example:
        Put it in `Trainer(callbacks=[...])` to get scores in checkpoints. Sets need no Trainer:

        >>> class Classifier(LightningModule):
        ...     def forward(self, inputs):
        ...         return inputs
        >>> held_out = [(torch.tensor([[2.0, 0.0], [0.0, 2.0]]), torch.tensor([0, 1]))] * 5
        >>> conformal = ConformalCallback(held_out)
        >>> conformal.prediction_sets(Classifier(), torch.tensor([[3.0, 0.0]]), epsilon=0.2).tolist()
        [[True, False]]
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
        self.datamodule = datamodule
        self._given_datamodule = datamodule
        self._calibration: Calibration | None = None
        self._scored_weights = ""
        """The digest of the weights that the scores belong to."""
        self._scored_hooks: list[str] = []
        """The data module's hooks that the scores passed through."""
        self._digest_of = WeightsDigest()
        self._step_batch: Any = None
        """The batch of the latest validation, test or prediction step."""

    @property
    def state_key(self) -> str:
        """The class's name, and the settings that are not the defaults."""
        defaults = {"score": Score.name, "gamma": Score.gamma, "name": ""}
        settings = {"score": self.score.name, "gamma": float(self.score.gamma), "name": self.name}
        changed = {key: value for key, value in settings.items() if value != defaults[key]}
        name = type(self).__qualname__
        return f"{name}{changed}" if changed else name

    def calibration(self, module: LightningModule) -> Calibration:
        """The calibration scores of the module's present weights. The loader is read only if those have changed.

        Args:
            module: the classifier. Without a loader, its weights must be those that the stored scores belong to.

        Returns:
            An object whose `scores` are the held-out items' nonconformity scores.

        Example:
            >>> class Classifier(LightningModule):
            ...     def forward(self, inputs):
            ...         return inputs
            >>> held_out = [(torch.eye(3), torch.tensor([0, 1, 2]))]
            >>> ConformalCallback(held_out).calibration(Classifier()).scores.shape
            torch.Size([3])
        """
        weights = self._digest_of(module)
        hooks = overridden_hooks(self.datamodule)
        known = self._calibration if weights == self._scored_weights else None
        if self._scored_hooks and self.datamodule is None:
            names = ", ".join(self._scored_hooks)
            raise InputError(f"The stored scores passed through a data module's {names}. Pass it as datamodule=.")
        if self.loader is None:
            if known is None:
                raise InputError(
                    f"No stored scores belong to these weights in {module.dtype}. If they were trained in another "
                    f"type, convert the module with .to(dtype) before its weights are loaded. Or: {NO_LOADER}"
                )
            require(
                hooks == self._scored_hooks, f"The stored scores did not pass through these batch hooks. {NO_LOADER}"
            )
        elif known is None or known.score != self.score or hooks != self._scored_hooks:
            known = self._calibrate(module, self.loader)
            self._calibration = known
            self._scored_weights = weights
            self._scored_hooks = hooks
        return known

    def prediction_sets(self, module: LightningModule, batch: Any, epsilon: float = 0.1, plain: bool = False) -> Tensor:
        """Conformal prediction sets for a batch, as `cpal.prediction_sets` makes them.

        Args:
            module: the classifier, as in `calibration`.
            batch: as the loader would give it, or the one that Lightning has just given to a validation, test or
                prediction step.
            epsilon: the error rate: a set holds the true class with a probability of at least `1 - epsilon`.
            plain: whether a set may lack the top class, and so be empty.

        Returns:
            (n, classes) bool on the CPU: whether each class is in each item's set.

        Example:
            >>> class Classifier(LightningModule):
            ...     def forward(self, inputs):
            ...         return inputs
            >>> conformal = ConformalCallback([(torch.eye(2), torch.tensor([0, 1]))])
            >>> conformal.prediction_sets(Classifier(), torch.eye(2)[:1], epsilon=0.5).tolist()
            [[True, False]]
        """
        calibration = self.calibration(module)
        with eval_mode(module):
            if not self._is_step_batch(batch):
                batch = prepare_batch(self._as_in_the_loader(batch), module, self.datamodule)
            logits = self._logits(module, batch)
        return calibration.sets(logits.softmax(1), epsilon, "probabilities", plain=plain)

    def load_checkpoint(self, path: str | Path) -> "ConformalCallback":
        """Take the scores from a checkpoint, for use without a Trainer. No code from the file is run.

        It takes those of a callback with the same settings. Without a loader, a checkpoint's only scores serve too.

        Args:
            path: a checkpoint that Lightning wrote with a `ConformalCallback`, and without `save_weights_only`.

        Returns:
            This callback.

        Example:
            >>> import tempfile
            >>> class Classifier(LightningModule):
            ...     def forward(self, inputs):
            ...         return inputs
            >>> conformal = ConformalCallback([(torch.eye(2), torch.tensor([0, 1]))])
            >>> scores = conformal.calibration(Classifier()).scores
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     path = Path(folder) / "last.ckpt"
            ...     torch.save({"callbacks": {conformal.state_key: conformal.state_dict()}}, path)  # as a Trainer does
            ...     loaded = ConformalCallback().load_checkpoint(path)
            >>> torch.equal(loaded.calibration(Classifier()).scores, scores)
            True
        """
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
        if self._given_datamodule is None:
            self.datamodule = trainer.datamodule  # type: ignore[attr-defined]
        if stage == "fit":
            self._calibration = None
            self._scored_hooks = []
        # Go last, to see a checkpoint's weights after a callback such as WeightAveraging has replaced them. No hook
        # of a callback comes later, and Lightning moves only a `Checkpoint` last, which would displace its default one.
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

    on_validation_batch_start = on_predict_batch_start
    on_test_batch_start = on_predict_batch_start

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._step_batch = None

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        # Lightning has already asked for state_dict(), when the scores could still be an earlier step's.
        with swapped_weights(pl_module, checkpoint["state_dict"]), _validating(trainer):
            self.calibration(pl_module)
        checkpoint["callbacks"][self.state_key] = self.state_dict()

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Lightning loads only a state with this callback's key. Without a loader, a checkpoint's only scores serve."""
        states = checkpoint["callbacks"]
        keys = self._keys_among(states)
        if self.loader is None and len(keys) == 1:
            self.load_state_dict(states[keys[0]])

    def state_dict(self) -> dict[str, Any]:
        """The latest scores, with the digest of their weights and a checksum. Empty if there are none yet."""
        if self._calibration is None:
            return {}
        state = {
            "format": FORMAT,
            "weights": self._scored_weights,
            "hooks": self._scored_hooks,
            **asdict(self._calibration),
        }
        return state | {"checksum": _checksum(state)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over stored scores, after checking that they are whole.

        Args:
            state_dict: what `state_dict` gave; in a checkpoint, this callback's entry under "callbacks".
        """
        version = state_dict.get("format")
        require(version in (1, FORMAT), "These calibration scores come from a newer cpal. Upgrade it.")
        is_whole = version == 1 or state_dict.get("checksum") == _checksum(state_dict)
        require(is_whole, "The checkpoint's calibration scores are damaged. Restore it from a copy.")
        self._calibration = Calibration.restore(state_dict)
        self._scored_weights = state_dict["weights"]
        self._scored_hooks = state_dict.get("hooks", [])

    def _keys_among(self, states: dict[str, Any]) -> list[str]:
        """The `state_key`s of callbacks of this class, whatever their settings."""
        return [key for key in states if str(key).partition("{")[0] == type(self).__qualname__]

    def _calibrate(self, module: LightningModule, batches: Iterable[Any]) -> Calibration:
        logits = []
        labels = []
        with eval_mode(module):
            for batch in batches:
                batch = prepare_batch(batch, module, self.datamodule)
                logits.append(self._logits(module, batch))
                labels.append(self.labels(batch).flatten().cpu())
        require(logits, "The calibration loader is empty.")
        probabilities = torch.cat(logits).softmax(1)
        return calibrate(probabilities, torch.cat(labels), self.score, kind="probabilities")

    def _logits(self, module: LightningModule, batch: Any) -> Tensor:
        """(n, classes) float64 on the CPU."""
        with full_precision(), exact_convolutions(module.device):
            logits = self.logits(module, batch)
        require(
            isinstance(logits, Tensor), f"Expected logits, got {type(logits).__name__}. Pass logits=... to get them."
        )
        logits = logits.cpu().double()
        if logits.numel() == len(logits):  # a single logit is the second class's, against 0 for the first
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
        tensors = tensor_ids(batch)
        return len(tensors) > 0 and tensors.issubset(tensor_ids(self._step_batch))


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
    """Have the Trainer say that it is validating: batch hooks that augment do so while it says that it is training."""
    previous = next((stage for stage in STAGES if getattr(trainer, stage)), None)
    trainer.validating = True
    try:
        yield
    finally:
        trainer.validating = False
        if previous is not None:
            setattr(trainer, previous, True)
