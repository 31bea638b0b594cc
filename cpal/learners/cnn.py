"""Convolutional networks as a learner."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from cpal.errors import CpalError, require
from cpal.learners.base import Fit, Prediction
from cpal.learners.lenet import LeNet
from cpal.learners.pretrained import Timm, as_network
from cpal.learners.recipe import Recipe, augment, channel_moments, normalise, view_draws
from cpal.learners.trainee import GraphedTrainee, Trainee
from cpal.numerics.devices import has_bfloat16, resolve_device
from cpal.numerics.tensors import derive_seed
from cpal.store import Record

Architecture = Callable[[tuple[int, ...], int], Any]
"""From an image shape and a number of classes to a module; or a module, which is copied for each fit."""

PIXELS_AT_ONCE = 2**17
TOGETHER_ON_A_GPU = 16
"""Each needs a stream of its own, and torch hands out 32 before it repeats them."""


@dataclass(frozen=True, eq=False)
class CnnModel:
    """A trained network with the preparation that its images need."""

    network: Any
    architecture: Architecture
    recipe: Recipe
    moments: Tensor

    @torch.no_grad()
    def predict(self, inputs: Tensor) -> Prediction:
        """Softmax outputs and the hidden layer, in full precision."""
        self.network.to(self.moments.device).eval()
        logits, embeddings = [], []
        for block in inputs.split(max(1, PIXELS_AT_ONCE // inputs.shape[2:].numel())):
            images = normalise(block.to(self.moments.device), self.recipe, self.moments)
            views = [images, *(augment(images, self.recipe, draws) for draws in view_draws(self.recipe.views)[1:])]
            with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
                hidden = [self.network.body(view.contiguous(memory_format=torch.channels_last)) for view in views]
            logits.append(torch.stack([self.network.head(each) for each in hidden]).mean(0).cpu())
            embeddings.append(hidden[0].cpu())
        outputs = torch.cat(logits).double().softmax(1)
        if not outputs.isfinite().all():
            raise CpalError("Training diverged: the network's outputs are not finite. Lower learner.recipe.lr.")
        return Prediction(outputs, torch.cat(embeddings))

    def state(self) -> Record:
        return {
            "kind": "cnn",
            "lenet": asdict(self.architecture) if type(self.architecture) is LeNet else None,
            "timm": asdict(self.architecture) if type(self.architecture) is Timm else None,
            "recipe": asdict(self.recipe),
            "moments": self.moments.cpu(),
            "weights": {name: value.cpu() for name, value in self.network.state_dict().items()},
        }

    @staticmethod
    def restore(state: Record, shape: tuple[int, ...], classes: int, own: Architecture | None) -> "CnnModel":
        named = own is not None or state["lenet"] or state["timm"]
        require(named, "This model has a network of your own. Pass it: load_model(path, network=...).")
        architecture = own or (LeNet(**state["lenet"]) if state["lenet"] else Timm(**state["timm"]))
        network = _fresh_network(architecture, shape, classes, seed=0)
        network.load_state_dict(state["weights"])
        return CnnModel(network, architecture, Recipe(**state["recipe"]), state["moments"])


@dataclass(frozen=True)
class Cnn:
    """Trains one network for each fit, several at a time."""

    network: Architecture = field(default_factory=LeNet)
    recipe: Recipe = field(default_factory=Recipe)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of training only. "auto" is bfloat16 where the hardware has it."""
    cuda_graphs: bool = True
    """Turn off for a network whose forward pass reads a value back to Python."""

    def __post_init__(self) -> None:
        require(self.device != "cuda" or torch.cuda.is_available(), "device=cuda, but torch finds no GPU.")

    def check(self, inputs: Tensor) -> None:
        require(inputs.ndim == 4, f"A CNN needs images, but the items have the shape {tuple(inputs.shape[1:])}.")
        require(
            self.recipe.normalise == "global" or inputs.dtype == torch.uint8,
            "Local contrast needs uint8 images. Set learner.recipe.normalise=global.",
        )
        _fresh_network(self.network, inputs.shape[1:], classes=2, seed=0)

    def fit(self, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterator[CnnModel]:
        from cpal.learners.training import train_together  # Lightning takes seconds to import

        device = resolve_device(self.device)
        bfloat16 = has_bfloat16(device) if self.precision == "auto" else self.precision == "bfloat16"
        together = TOGETHER_ON_A_GPU if device.type == "cuda" else torch.get_num_threads()
        kind = GraphedTrainee if device.type == "cuda" and self.cuda_graphs else Trainee
        for first in range(0, len(fits), together):
            models, trainees = [], []
            for fit in fits[first : first + together]:
                images = inputs[fit.ids].to(device)
                network = _fresh_network(self.network, inputs.shape[1:], classes, fit.seed).to(device)
                models.append(CnnModel(network, self.network, self.recipe, _moments(network, images)))
                images = normalise(images, self.recipe, models[-1].moments)
                targets = functional.one_hot(fit.labels, classes).to(images)
                trainees.append(kind(network, images, targets, self.recipe, fit.seed, bfloat16))
            train_together(trainees, self.recipe.steps)
            yield from models


def _fresh_network(architecture: Architecture, shape: tuple[int, ...], classes: int, seed: int) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, "weights"))
        module = deepcopy(architecture) if isinstance(architecture, nn.Module) else architecture(tuple(shape), classes)
        return as_network(module, tuple(shape), classes).to(memory_format=torch.channels_last)


def _moments(network: Any, images: Tensor) -> Tensor:
    """A pretrained network has its own, for pixels in [0, 1]."""
    if not hasattr(network, "moments"):
        return channel_moments(images)
    return network.moments.to(images.device) * (255 if images.dtype == torch.uint8 else 1)
