"""Conformal calibration for anyone's LightningModule."""

from contextlib import nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from cpal.conformal.scores import Score
from cpal.errors import InputError, require
from cpal.learners.batch_hooks import validating
from cpal.learners.calibration_checks import (
    CHOSE_THE_MODEL,
    STEERED_THE_PICKS,
    TRAINED_THE_MODEL,
    have_same_items,
    monitored_of_calibration,
)
from cpal.learners.checkpoints import read_checkpoint
from cpal.learners.lightning_process import AnyCallback
from cpal.learners.module_scores import NO_LOADER, ModuleScores
from cpal.learners.set_logging import SetLogger
from cpal.learners.stored_scores import StoredScores
from cpal.learners.weights import swapped_weights
from cpal.numerics.modes import eval_mode


class ConformalCallback(ModuleScores, AnyCallback):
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

        >>> import torch
        >>> class Classifier(LightningModule):
        ...     def forward(self, inputs):
        ...         return inputs
        >>> held_out = [(torch.tensor([[2.0, 0.0], [0.0, 2.0]]), torch.tensor([0, 1]))] * 5
        >>> conformal = ConformalCallback(held_out)
        >>> conformal.prediction_sets(Classifier(), torch.tensor([[3.0, 0.0]]), epsilon=0.2).tolist()
        [[True, False]]
    """

    has_chosen_the_model = False
    """Whether anything in the latest fit monitored a metric of the calibration items."""
    _set_logger: SetLogger | None = None

    @property
    def state_key(self) -> str:
        """The class's name, and the settings that are not the defaults."""
        defaults = {"score": Score.name, "gamma": Score.gamma, "name": "", "class_conditional": False}
        values = (self.score.name, float(self.score.gamma), self.name, self.class_conditional)
        settings = dict(zip(defaults, values, strict=True))
        changed = {key: value for key, value in settings.items() if value != defaults[key]}
        name = type(self).__qualname__
        return f"{name}{changed}" if changed else name

    def load_checkpoint(self, path: str | Path) -> ConformalCallback:
        """Take the scores from a checkpoint, for use without a Trainer. No code from the file is run.

        It takes those of a callback with the same settings. Without a loader, a checkpoint's only scores serve too.

        Args:
            path: a checkpoint that Lightning wrote with a `ConformalCallback`, and without `save_weights_only`.

        Returns:
            This callback.

        Example:
            >>> import tempfile, torch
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
            self.has_chosen_the_model = False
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
            self.has_chosen_the_model = True
            self.caveat = CHOSE_THE_MODEL.format(monitored[0])

    def _metric_suffix(self, trainer: Trainer) -> str:
        """Its name. Of several without one, all but the one with the default settings add theirs."""
        if self.name:
            return f"_{self.name}"
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        is_alone = sum(isinstance(each, ConformalCallback) and not each.name for each in callbacks) == 1
        if is_alone or self.state_key == type(self).__qualname__:
            return ""
        return f"_{self.score.name}_{self.score.gamma}" + "_by_class" * self.class_conditional
