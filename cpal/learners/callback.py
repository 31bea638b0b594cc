"""Conformal calibration for anyone's LightningModule."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from torch import Tensor, nn

from cpal.conformal.calibration import Calibration, calibrate
from cpal.conformal.scores import Score, ScoreName
from cpal.errors import InputError, require
from cpal.learners.batch_hooks import overridden_hooks, prepare_batch, tensor_ids, validating, with_a_trainer
from cpal.learners.calibration_checks import (
    AUGMENTED,
    CHOSE_THE_MODEL,
    STEERED_THE_PICKS,
    TRAINED_THE_MODEL,
    have_same_items,
    is_augmented,
    monitored_of_calibration,
)
from cpal.learners.checkpoints import read_checkpoint
from cpal.learners.lightning_process import AnyCallback
from cpal.learners.module_outputs import BatchReader, FromBatch, ModuleOutputs
from cpal.learners.set_logging import SetLogger
from cpal.learners.stored_scores import StoredScores
from cpal.learners.weights import WeightsDigest, swapped_weights
from cpal.numerics.modes import eval_mode

NO_LOADER = "Give ConformalCallback a calibration loader, or its data module a calibration_dataloader()."


class ConformalCallback(AnyCallback):
    """Keeps calibration scores that belong to a module's present weights, and puts them in its checkpoints.

    Scores come from softmax outputs in eval mode and full precision. They are made whenever a checkpoint is
    written or sets are asked for, and only if the weights have changed. Under DDP each process scores the whole
    loader, so no item is padded in or left out.

    In validation and test it logs the plain sets' `val_coverage` and `val_set_size`, or `test_coverage` and
    `test_set_size`. If anything monitors those, `guaranteed` becomes false.

    Args:
        loader: held-out items, drawn like the ones to predict and without augmentation. By default the data module's
            `calibration_dataloader()`. Neither is needed if the scores will come from a checkpoint.
        logits: `(module, batch) -> (n, classes)`; by default `forward` on the batch's inputs. One logit counts as
            binary.
        labels: `batch -> (n,)` class indices; by default `batch[1]`, or a dict's "label", "target" or "y".
        gamma: for the "margin" score, the weight of a class's own output against the largest other one, in [0, 1].
        score: the name of the nonconformity score; `cpal.prediction_sets` lists them.
        name: tells apart two callbacks with the same score in one Trainer and its checkpoints. It ends the names of
            its metrics, as in `val_coverage_NAME`.
        datamodule: the one whose batch hooks prepare the batches; by default the Trainer's.
        epsilon: the error rate of the logged sets.
        class_conditional: hold the error rate for each class.
        embeddings: `(module, batch) -> (n, d)`, for `select_arguments`. By default the module's method `embed`, or
            else the input of its last linear layer.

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
        logits: FromBatch | None = None,
        labels: Callable[[Any], Tensor] | None = None,
        gamma: float = 0.5,
        score: ScoreName = "margin",
        *,
        name: str = "",
        datamodule: LightningDataModule | None = None,
        epsilon: float = 0.1,
        class_conditional: bool = False,
        embeddings: FromBatch | None = None,
    ) -> None:
        require(0 < epsilon < 1, f"epsilon is an error rate and must lie between 0 and 1, got {epsilon}.")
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
        self.reader = BatchReader(logits, labels, embeddings)
        self.score = Score(score, gamma)
        self.epsilon = epsilon
        self.class_conditional = class_conditional
        self.name = name
        self.datamodule = datamodule
        self.caveat: str | None = None
        """Why the sets' coverage is only measured; None if it is guaranteed."""
        self._has_steered = False
        self._given_datamodule = datamodule
        self._stored: StoredScores | None = None
        self._digest_of = WeightsDigest()
        self._step_batch: Any = None
        """The batch of the latest validation, test or prediction step."""
        self._set_logger: SetLogger | None = None

    @property
    def guaranteed(self) -> bool:
        """Whether the sets' coverage holds for new items that are drawn like the calibration items."""
        return self.caveat is None

    @property
    def state_key(self) -> str:
        """The class's name, and the settings that are not the defaults."""
        defaults = {"score": Score.name, "gamma": Score.gamma, "name": "", "class_conditional": False}
        values = (self.score.name, float(self.score.gamma), self.name, self.class_conditional)
        settings = dict(zip(defaults, values, strict=True))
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
        stored = self._stored
        if stored and stored.hooks and self.datamodule is None:
            names = ", ".join(stored.hooks)
            raise InputError(f"The stored scores passed through a data module's {names}. Pass it as datamodule=.")
        if stored and stored.weights != weights:
            stored = None
        if not self._has_loader():
            if stored is None:
                raise InputError(
                    f"No stored scores belong to these weights in {module.dtype}. If they were trained in another "
                    f"type, convert the module with .to(dtype) before its weights are loaded. Or: {NO_LOADER}"
                )
            require(hooks == stored.hooks, f"The stored scores did not pass through these batch hooks. {NO_LOADER}")
        elif stored is None or not self._has_settings_of(stored.calibration) or hooks != stored.hooks:
            loader = self._loader()
            stored = StoredScores(self._calibrate(module, loader), weights, hooks)
            self.caveat = self.caveat or (AUGMENTED if is_augmented(loader) else None)
            self._stored = stored
        return stored.calibration

    def prediction_sets(self, module: LightningModule, batch: Any, epsilon: float = 0.1, plain: bool = False) -> Tensor:
        """Conformal prediction sets for a batch, as `cpal.prediction_sets` makes them. Warns with any `caveat`.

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
        with eval_mode(module), with_a_trainer(module, self.datamodule):
            if not self._is_step_batch(batch):
                batch = prepare_batch(self._as_in_the_loader(batch), module, self.datamodule)
            logits = self.reader.logits_of(module, batch)
        if self.caveat:
            warnings.warn(f"These sets' coverage is measured, not guaranteed. {self.caveat}", stacklevel=2)
        return calibration.sets(logits.softmax(1), epsilon, "probabilities", plain=plain)

    def outputs(self, module: LightningModule, loader: Iterable[Any], labels: bool = False) -> ModuleOutputs:
        """The logits, probabilities and embeddings of a loader's items, made as those of the calibration items are.

        Args:
            module: the classifier.
            loader: without augmentation.
            labels: whether to collect the batches' labels too.
        """
        with eval_mode(module):
            return self.reader.run(module, loader, self.datamodule, labels, embeddings=True)

    def select_arguments(
        self, module: LightningModule, unlabelled: Iterable[Any], labelled: Iterable[Any] | None = None
    ) -> dict[str, Any]:
        """The keyword arguments of `cpal.select`. The calibration items then steer the picks, as in the paper.

        From the next fit on, coverage is therefore only measured.

        Args:
            module: the classifier.
            unlabelled: a loader of the items to choose from, without shuffling or augmentation. `select` returns
                positions in it. Any labels in its batches are ignored.
            labelled: the same of the items that have labels.

        Example:
            >>> import cpal
            >>> class Classifier(LightningModule):
            ...     def forward(self, inputs):
            ...         return inputs
            >>> conformal = ConformalCallback([(torch.eye(2), torch.tensor([0, 1]))])
            >>> unlabelled = [torch.tensor([[5.0, 0.0], [1.0, 1.1]])]
            >>> cpal.select("margin", 1, **conformal.select_arguments(Classifier(), unlabelled)).tolist()
            [1]
        """
        require(not is_augmented(unlabelled), "The unlabelled loader's Dataset draws random numbers. Give a plain one.")
        is_shuffled = "Random" in type(getattr(unlabelled, "sampler", None)).__name__
        require(not is_shuffled, "select returns positions in the unlabelled loader, so it must have shuffle=False.")
        with eval_mode(module):
            pool = self.outputs(module, map(self._as_in_the_loader, unlabelled))
        arguments = {"outputs": pool.probabilities, "kind": "probabilities", "embeddings": pool.embeddings}
        if pool.head:
            arguments["head"] = _as_layer(pool.head.weight, pool.head.bias)
        if labelled is not None:
            known = self.outputs(module, labelled, labels=True)
            arguments |= {"labelled_embeddings": known.embeddings, "labelled_labels": known.labels}
        if self._has_loader():
            sample = self.outputs(module, self._loader(), labels=True)
            arguments |= {"calibration": (sample.probabilities, sample.labels), "score": self.score}
            self._has_steered = True
        return arguments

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
        states = read_checkpoint(Path(path).expanduser()).get("callbacks", {})
        keys = self._keys_among(states)
        require(keys, f"{path} holds no calibration scores. Save it with save_weights_only=False.")
        require(
            self.state_key in keys or len(keys) == 1,
            f"{path} holds the scores of {' and '.join(keys)}. Give this callback the settings of one.",
        )
        if self.state_key in keys or not self._has_loader():  # with a loader, it makes its own
            self.load_state_dict(states.get(self.state_key) or states[keys[0]])
        return self

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._given_datamodule is None:
            self.datamodule = trainer.datamodule  # type: ignore[attr-defined]
        require(stage != "fit" or self._has_loader(), f"Training changes the weights. {NO_LOADER}")
        if stage == "fit":
            self._stored = None
            self.caveat = STEERED_THE_PICKS if self._has_steered else None
        # Go last, to see a checkpoint's weights after a callback such as WeightAveraging has replaced them. No hook
        # of a callback comes later, and Lightning moves only a `Checkpoint` last, which would displace its default one.
        trainer.callbacks = sorted(trainer.callbacks, key=lambda each: each is self)  # type: ignore[attr-defined]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Try one batch, so that a loader that cannot be scored fails now and not after an epoch."""
        with validating(trainer), eval_mode(pl_module):  # which also undoes what starting a loader draws
            self._calibrate(pl_module, islice(self._loader(), 1))
        if have_same_items(trainer.train_dataloader, self._loader):
            self.caveat = TRAINED_THE_MODEL
        self._check_monitors(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with validating(trainer):
            self.calibration(pl_module)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._set_logger = None
        # Without a loader the stored scores may be of other weights, which is an error only if sets are asked for.
        unless_stale = nullcontext() if self._has_loader() else suppress(InputError)
        if trainer.state.fn == "fit":
            self._check_monitors(trainer)  # its validation loaders may exist only now
        with unless_stale:
            calibration = self.calibration(pl_module)
            self._set_logger = SetLogger(calibration, self.epsilon, self.reader, self._metric_suffix(trainer))

    on_test_epoch_start = on_validation_epoch_start

    def on_predict_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._step_batch = batch
        # Before the step, so that a metric of the module's own by the same name prevails.
        if self._set_logger and not trainer.predicting:
            self._set_logger.log(pl_module, "test" if trainer.testing else "val", batch)

    on_validation_batch_start = on_predict_batch_start
    on_test_batch_start = on_predict_batch_start

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._step_batch = None
        self._set_logger = None

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        # Lightning has already asked for state_dict(), when the scores could still be an earlier step's.
        with swapped_weights(pl_module, checkpoint["state_dict"]), validating(trainer):
            self.calibration(pl_module)
        checkpoint["callbacks"][self.state_key] = self.state_dict()

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Lightning loads only a state with this callback's key. Without a loader, a checkpoint's only scores serve."""
        states = checkpoint["callbacks"]
        keys = self._keys_among(states)
        if not self._has_loader() and len(keys) == 1:
            self.load_state_dict(states[keys[0]])

    def state_dict(self) -> dict[str, Any]:
        """The latest scores, with the digest of their weights and a checksum. Empty if there are none yet."""
        return self._stored.state(self.caveat) if self._stored else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over stored scores, after checking that they are whole.

        Args:
            state_dict: what `state_dict` gave; in a checkpoint, this callback's entry under "callbacks".
        """
        self._stored = StoredScores.restore(state_dict)
        self.caveat = state_dict.get("caveat")

    def _keys_among(self, states: dict[str, Any]) -> list[str]:
        """The `state_key`s of callbacks of this class, whatever their settings."""
        return [key for key in states if str(key).partition("{")[0] == type(self).__qualname__]

    def _check_monitors(self, trainer: Trainer) -> None:
        monitored = monitored_of_calibration(trainer, self._loader)
        if monitored:
            self.caveat = CHOSE_THE_MODEL.format(monitored[0])

    def _has_loader(self) -> bool:
        return self.loader is not None or callable(getattr(self.datamodule, "calibration_dataloader", None))

    def _loader(self) -> Iterable[Any]:
        datamodule: Any = self.datamodule
        return datamodule.calibration_dataloader() if self.loader is None else self.loader

    def _has_settings_of(self, calibration: Calibration) -> bool:
        return calibration.score == self.score and (calibration.labels is not None) == self.class_conditional

    def _calibrate(self, module: LightningModule, batches: Iterable[Any]) -> Calibration:
        with eval_mode(module):
            found = self.reader.run(module, batches, self.datamodule, labels=True)
        assert found.labels is not None
        return calibrate(found.probabilities, found.labels, self.score, self.class_conditional, "probabilities")

    def _metric_suffix(self, trainer: Trainer) -> str:
        """Its name. Of several without one, all but the one with the default settings add theirs."""
        if self.name:
            return f"_{self.name}"
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        is_alone = sum(isinstance(each, ConformalCallback) and not each.name for each in callbacks) == 1
        if is_alone or self.state_key == type(self).__qualname__:
            return ""
        return f"_{self.score.name}_{self.score.gamma}" + "_by_class" * self.class_conditional

    def _as_in_the_loader(self, batch: Any) -> Any:
        """Inputs alone get blank labels, since the batch hooks were written for pairs."""
        takes_pairs = self.reader.logits is None and self.reader.labels is None
        if takes_pairs and isinstance(batch, Tensor):
            return [batch, torch.zeros(len(batch), dtype=torch.long, device=batch.device)]
        return batch

    def _is_step_batch(self, batch: Any) -> bool:
        """Whether Lightning has already passed it through the hooks, which must not prepare it twice."""
        tensors = tensor_ids(batch)
        return len(tensors) > 0 and tensors.issubset(tensor_ids(self._step_batch))


def _as_layer(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(1, 1, device="meta")  # which draws no random numbers
    layer.weight = nn.Parameter(weight)
    layer.bias = nn.Parameter(bias)
    return layer
