"""Convolutional networks as a learner."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from cpal.errors import CpalError, require
from cpal.learners.base import Fit, Learner, LoadContext, Model
from cpal.learners.lenet import LeNet
from cpal.learners.prediction import Prediction
from cpal.learners.pretrained import Timm, as_network
from cpal.learners.recipe import Recipe, augment, channel_moments, normalise, view_draws
from cpal.learners.trainee import STEPS_AT_ONCE, GraphedTrainee, Trainee
from cpal.numerics.devices import CPU, check_device, fast_dtype, image_layout, resolve_device
from cpal.numerics.memory import how_many_fit, inference_batch, layer_outputs
from cpal.numerics.modes import default_modes, exact_convolutions
from cpal.numerics.tensors import derive_seed
from cpal.registry import Registry
from cpal.store import Record

Architecture = Callable[[tuple[int, ...], int], Any]
"""From an image shape and a number of classes to a module; or a module, which is copied for each fit."""
CNN_SETTINGS: Registry[Any] = Registry("network", {"lenet": LeNet, "timm": Timm, "recipe": Recipe})
"""The classes among `Cnn`'s settings that can be stored by name. They hold no weights."""

PIXELS_IN_CACHE = 2**17
IMAGES_ON_A_GPU = 1024
"""The largest batch for prediction."""
TOGETHER_ON_A_GPU = 16
"""With CUDA graphs each needs a stream of its own, and torch hands out 32 before it repeats them."""


@dataclass(frozen=True, eq=False)
class CnnModel(Model):
    """A trained network with the preparation that its images need."""

    network: Any
    architecture: Architecture
    recipe: Recipe
    moments: Tensor

    @default_modes
    @torch.no_grad()
    def predict(self, inputs: Tensor) -> Prediction:
        """Softmax outputs and the hidden layer, in full precision and on the CPU."""
        device = self.moments.device
        self.network.to(device, memory_format=image_layout(device)).eval()
        most = max(16, PIXELS_IN_CACHE // inputs.shape[2:].numel()) if device == CPU else IMAGES_ON_A_GPU
        logits, embeddings = [], []
        with exact_convolutions(device):
            example = next(self._views(inputs[:2]))
            for block in inputs.split(inference_batch(self.network, example, most)):
                hidden = [self.network.body(view) for view in self._views(block)]
                logits.append(torch.stack([self.network.head(each) for each in hidden]).mean(0).cpu())
                embeddings.append(hidden[0].cpu())
        outputs = torch.cat(logits).double().softmax(1)
        if not outputs.isfinite().all():
            raise CpalError("Training diverged: the network's outputs are not finite. Lower learner.recipe.lr.")
        return Prediction(outputs, torch.cat(embeddings), "probabilities")

    def _views(self, block: Tensor) -> Iterator[Tensor]:
        """The images as the network takes them, and then each fixed augmentation of them."""
        images = normalise(block.to(self.moments.device), self.recipe, self.moments)
        layout = image_layout(images.device)
        yield images.contiguous(memory_format=layout)
        for draws in view_draws(self.recipe.views)[1:]:
            yield augment(images, self.recipe, draws).contiguous(memory_format=layout)

    def state(self) -> Record:
        return {
            "architecture": CNN_SETTINGS.describe(self.architecture),
            "recipe": asdict(self.recipe),
            "moments": self.moments.cpu(),
            "weights": {name: value.cpu() for name, value in self.network.state_dict().items()},
        }


@dataclass(frozen=True)
class Cnn(Learner):
    """Trains one network for each fit, several at a time."""

    network: Architecture = field(default_factory=LeNet)
    recipe: Recipe = field(default_factory=Recipe)
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Of training only. "auto" is the quickest that the hardware has."""
    cuda_graphs: bool = False
    """Replay each step as a CUDA graph. Python code in the network's forward pass then runs only in the first steps."""
    needs_float64 = False

    def __post_init__(self) -> None:
        check_device(self.device)

    @default_modes
    def check(self, inputs: Tensor) -> None:
        require(inputs.ndim == 4, f"A CNN needs images, but the items have the shape {tuple(inputs.shape[1:])}.")
        require(
            self.recipe.normalise == "global" or inputs.dtype == torch.uint8,
            "Local contrast needs uint8 images. Set learner.recipe.normalise=global.",
        )
        self._fresh_network(inputs, classes=2, seed=0)

    @default_modes
    def fit(self, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterator[CnnModel]:
        device = resolve_device(self.device, inputs)
        most = torch.get_num_threads() if device == CPU else TOGETHER_ON_A_GPU
        needed = self._bytes_to_train(inputs, classes, max((len(fit.ids) for fit in fits), default=0))
        waiting = list(fits)
        while waiting:
            together = how_many_fit(device, needed, most)
            yield from self._train(inputs, classes, waiting[:together], device)
            del waiting[:together]

    @classmethod
    def restore(cls, state: Record, context: LoadContext) -> CnnModel:
        architecture = context.network
        if architecture is None:
            advice = "This model has a network of your own. Pass it: load_model(path, network=...)."
            require(state["architecture"], advice)
            architecture = CNN_SETTINGS.rebuild(state["architecture"])
        with torch.random.fork_rng(devices=[]):
            module = _fresh_module(architecture, context.input_shape, context.classes)
            network = as_network(module, context.input_shape, context.classes)
        network.load_state_dict(state["weights"])
        moments = state["moments"].to(resolve_device(context.device))
        return CnnModel(network, architecture, Recipe(**state["recipe"]), moments)

    def with_factories(self, factories: Mapping[str, Callable[[], Any]]) -> "Cnn":
        """A user's network is built again for each fit, so that each seed draws its own first weights."""
        if "network" not in factories or CNN_SETTINGS.name_of(self.network):
            return self
        return replace(self, network=partial(_built_again, factories["network"]))

    def _train(self, inputs: Tensor, classes: int, fits: Sequence[Fit], device: torch.device) -> list[CnnModel]:
        from cpal.learners.training import train_together  # Lightning takes seconds to import

        dtype = fast_dtype(device) if self.precision == "auto" else getattr(torch, self.precision)
        kind = GraphedTrainee if device.type == "cuda" and self.cuda_graphs else Trainee
        models, trainees = [], []
        for fit in fits:
            network = self._fresh_network(inputs, classes, fit.seed).to(device, memory_format=image_layout(device))
            images = inputs[fit.ids].to(device)
            moments = _moments(network, images)
            images = normalise(images, self.recipe, moments)
            targets = functional.one_hot(fit.labels, classes).to(images)
            models.append(CnnModel(network, self.network, self.recipe, moments))
            trainees.append(kind(network, images, targets, self.recipe, fit.seed, dtype))
        train_together(trainees, self.recipe.steps)
        return models

    def _fresh_network(self, inputs: Tensor, classes: int, seed: int) -> Any:
        shape = tuple(inputs.shape[1:])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(seed, "weights"))
            module = _fresh_module(self.network, shape, classes)
            _refuse_own_training(module)
            return as_network(module, shape, classes)

    def _bytes_to_train(self, inputs: Tensor, classes: int, items: int) -> int:
        """A generous estimate for one network."""
        network = self._fresh_network(inputs, classes, seed=0)
        sizes = layer_outputs(network, torch.zeros(2, *inputs.shape[1:]))
        weights = 5 * sum(weight.nbytes for weight in network.parameters())  # with gradients and optimisers' state
        activations = 2 * self.recipe.batch_size * sum(sizes)  # with their gradients
        images = (items + 3 * STEPS_AT_ONCE * self.recipe.batch_size) * sizes[0]  # augmenting makes copies
        return weights + activations + images


def _built_again(factory: Callable[[], Architecture], shape: tuple[int, ...], classes: int) -> nn.Module:
    return _fresh_module(factory(), shape, classes)


def _fresh_module(architecture: Architecture, shape: tuple[int, ...], classes: int) -> nn.Module:
    """On the CPU and in single precision, wherever and however it was made."""
    module = deepcopy(architecture) if isinstance(architecture, nn.Module) else architecture(shape, classes)
    require(isinstance(module, nn.Module), f"learner.network must give an nn.Module, not a {type(module).__name__}.")
    return module.cpu().float()


def _refuse_own_training(module: nn.Module) -> None:
    """Known by its methods, since Lightning comes under two package names."""
    for name in ("training_step", "configure_optimizers"):
        home = getattr(getattr(module, name, None), "__module__", "lightning").partition(".")[0]
        require(
            home in ("lightning", "pytorch_lightning"),
            f"{type(module).__name__} has its own {name}, which cpal would ignore: it trains by learner.recipe. "
            "Give the plain nn.Module inside it as learner.network, or train it yourself and use cpal.select.",
        )


def _moments(network: Any, images: Tensor) -> Tensor:
    """A pretrained network has its own, for pixels in [0, 1]."""
    if not hasattr(network, "moments"):
        return channel_moments(images)
    return network.moments.to(images.device) * (255 if images.dtype == torch.uint8 else 1)
