"""A trained LightningModule as a model."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from cpal.errors import CpalError, InputError, require
from cpal.items import as_items
from cpal.learners.base import Inputs, Model, Weights
from cpal.learners.loaders import Loaders
from cpal.learners.prediction import Prediction
from cpal.learners.rebuilt import Probe
from cpal.numerics.devices import CPU, as_current, from_first_process, move_to_device
from cpal.numerics.dropout import dropout_layers, dropout_on
from cpal.numerics.modes import default_modes
from cpal.registry import Description, is_plain
from cpal.store import Record

if TYPE_CHECKING:
    from cpal.learners.callback import ConformalCallback


@dataclass(frozen=True, eq=False)
class LightningModel(Model):
    """What `LightningLearner` trains."""

    module: Any
    """The LightningModule, in evaluation mode."""
    conformal: ConformalCallback
    """Makes its outputs, and with calibration items its scores and prediction sets."""
    loaders: Loaders
    device: torch.device
    """Where it predicts."""
    is_trained: bool = True
    is_distributed: bool = False
    """Whether other processes have the same model."""
    chosen_by_calibration: bool = False
    description: Description | None = None
    """Of a module of cpal's own, which is loaded without a factory."""
    probe: Probe | None = None

    @default_modes
    def predict(self, inputs: Inputs) -> Prediction:
        """Softmax outputs and embeddings, without augmentation, in full precision and on the CPU."""
        loader = self.loaders.scoring(as_items(inputs), self.module)
        with as_current(self.device):
            found = self.conformal.outputs(self.module.to(self.device), loader)
        classes = self.loaders.classes
        require(
            found.logits.shape[1] == classes,
            f"{type(self.module).__name__} gives {found.logits.shape[1]} logits, but there are {classes} classes. "
            "Build it for that many.",
        )
        if not found.logits.isfinite().any(1).all() or found.logits.isnan().any():
            raise CpalError("Training diverged: the module's outputs are not finite. Lower its learning rate.")
        if self._gives_probabilities(found.logits, loader):
            raise InputError(
                f"{type(self.module).__name__} gives probabilities, but cpal needs logits. Pass LightningLearner "
                "logits=lambda module, batch: module(batch[0]).log(), or .logit() after a sigmoid."
            )
        if not self.is_trained:
            return Prediction(torch.full_like(found.logits, 1 / classes), found.embeddings, "probabilities")
        return Prediction(
            found.probabilities,
            found.embeddings,
            "probabilities",
            found.head,
            has_dropout=bool(dropout_layers(self.module)),
            score=self.conformal.score,
        )

    @default_modes
    def dropout_passes(self, inputs: Inputs, passes: int, seed: int) -> Tensor:
        """Each batch is read once, and passed through the module many times."""
        module = self.module.to(self.device)
        reader = self.conformal.reader
        blocks = []
        with as_current(self.device), dropout_on(module, seed, self.device):
            for batch in self.loaders.scoring(as_items(inputs), module):
                logits = reader.run(module, [batch] * passes, self.conformal.datamodule).logits
                blocks.append(logits.float().unflatten(0, (passes, -1)))
        return torch.cat(blocks, dim=1)

    def _gives_probabilities(self, logits: Tensor, loader: Any) -> bool:
        """A barely trained module's logits may lie in [0, 1] too, so its last operation decides."""
        if logits.min() < 0 or logits.max() > 1:
            return False
        with as_current(self.device):
            return self.conformal.reader.is_squashed(self.module, loader, self.conformal.datamodule)

    def agreed(self, picks: Tensor) -> Tensor:
        return from_first_process(picks, self.device) if self.is_distributed else picks

    def weights(self) -> Weights:
        return move_to_device(dict(self.module.state_dict()), CPU)

    def state(self) -> Record:
        from cpal.learners.batch_hooks import overridden_hooks

        reader = self.conformal.reader
        needs = {
            "transform": self.loaders.eval_transform is not None
            and getattr(self.loaders.eval_transform, "steps", True),
            "logits": reader.logits is not None,
            "datamodule": overridden_hooks(self.conformal.datamodule) or "collate_fn" in self.loaders.loading.scoring,
        }
        return {
            "weights": self.weights(),
            "module": self.description,
            "hparams": {name: value for name, value in self.module.hparams_initial.items() if _is_kept(value)},
            "probe": self.probe.state(self.predict) if self.probe and not self.description else None,
            "form": asdict(self.loaders.form),
            "fields": asdict(reader.fields),
            "needs": [name for name, is_needed in needs.items() if is_needed],
        }


def _is_kept(hyperparameter: Any) -> bool:
    """An absolute path tells of this machine, and would lead nowhere on another."""
    return is_plain(hyperparameter) and not (isinstance(hyperparameter, str) and Path(hyperparameter).is_absolute())
