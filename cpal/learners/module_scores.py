"""The calibration scores of a LightningModule's present weights, and what they give. None of it needs a Trainer."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from cpal.conformal.calibration import Calibration, calibrate
from cpal.conformal.scores import Score, ScoreName
from cpal.errors import InputError, require
from cpal.learners.batch_hooks import overridden_hooks, tensor_ids, with_a_trainer
from cpal.learners.calibration_checks import AUGMENTED, is_augmented
from cpal.learners.module_outputs import BatchReader, FromBatch, ModuleOutputs
from cpal.learners.stored_scores import StoredScores
from cpal.learners.weights import WeightsDigest
from cpal.numerics.modes import eval_mode

NO_LOADER = "Give ConformalCallback a calibration loader, or its data module a calibration_dataloader()."


class ModuleScores:
    """`ConformalCallback` without a Trainer's hooks. Its arguments are described there."""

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

    @property
    def guaranteed(self) -> bool:
        """Whether the sets' coverage holds for new items that are drawn like the calibration items."""
        return self.caveat is None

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
            >>> import cpal
            >>> cpal.ConformalCallback(held_out).calibration(Classifier()).scores.shape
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
                prediction step. Or a whole `DataLoader`.
            epsilon: the error rate: a set holds the true class with a probability of at least `1 - epsilon`.
            plain: whether a set may lack the top class, and so be empty.

        Returns:
            (n, classes) bool on the CPU: whether each class is in each item's set.

        Example:
            >>> class Classifier(LightningModule):
            ...     def forward(self, inputs):
            ...         return inputs
            >>> import cpal
            >>> conformal = cpal.ConformalCallback([(torch.eye(2), torch.tensor([0, 1]))])
            >>> conformal.prediction_sets(Classifier(), torch.eye(2)[:1], epsilon=0.5).tolist()
            [[True, False]]
        """
        calibration = self.calibration(module)
        with eval_mode(module):
            logits = self._logits(module, batch)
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
            >>> class Classifier(LightningModule):
            ...     def forward(self, inputs):
            ...         return inputs
            >>> import cpal
            >>> conformal = cpal.ConformalCallback([(torch.eye(2), torch.tensor([0, 1]))])
            >>> unlabelled = [torch.tensor([[5.0, 0.0], [1.0, 1.1]])]
            >>> cpal.select("margin", 1, **conformal.select_arguments(Classifier(), unlabelled)).tolist()
            [1]
        """
        require(not is_augmented(unlabelled), "The unlabelled loader's Dataset draws random numbers. Give a plain one.")
        is_shuffled = "Random" in type(getattr(unlabelled, "sampler", None)).__name__
        require(not is_shuffled, "select returns positions in the unlabelled loader, so it must have shuffle=False.")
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

    def _logits(self, module: LightningModule, batch: Any) -> Tensor:
        require(not isinstance(batch, Dataset), "Sets are made for a batch or a DataLoader. Wrap the Dataset in one.")
        if self._is_step_batch(batch):
            with with_a_trainer(module, self.datamodule):
                return self.reader.logits_of(module, batch)
        batches = batch if isinstance(batch, DataLoader) else [batch]
        return self.reader.run(module, map(self._as_in_the_loader, batches), self.datamodule).logits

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
