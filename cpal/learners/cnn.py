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
from cpal.learners.recipe import Recipe, augment, channel_moments, normalise, tta_draws
from cpal.learners.training_run import STEPS_AT_ONCE, CudaGraphTrainingRun, TrainingRun
from cpal.numerics.devices import CPU, check_device, fast_dtype, image_layout, resolve_device
from cpal.numerics.memory import how_many_fit, inference_batch_size, layer_output_bytes
from cpal.numerics.modes import default_modes, exact_convolutions
from cpal.numerics.tensors import derive_seed
from cpal.registry import Registry
from cpal.store import Record

Architecture = Callable[[tuple[int, ...], int], Any]
"""A function from an image shape and a number of classes to a module; or a module, which is copied for each fit."""
CNN_SETTINGS: Registry[Any] = Registry("network", {"lenet": LeNet, "timm": Timm, "recipe": Recipe})
"""The classes among `Cnn`'s settings that can be stored by name. They hold no weights."""

CPU_BATCH_PIXELS = 2**17
"""On the CPU, a batch for prediction has about this many pixels, so that its activations stay in the cache."""
MIN_CPU_BATCH = 16
MAX_GPU_BATCH = 1024
"""The most images in a batch for prediction on a GPU."""
MAX_GPU_NETWORKS = 16
"""The most that train together. With CUDA graphs each needs its own stream, and torch has only 32."""


@dataclass(frozen=True, eq=False)
class CnnModel(Model):
    """A trained network with the preprocessing that its images need."""

    network: Any
    """A module with a `body` and a `head`."""
    architecture: Architecture
    """What the network was built from, to build it again when the model is loaded."""
    recipe: Recipe
    moments: Tensor
    """(2, channels, 1, 1) each channel's mean and standard deviation. The model predicts on their device."""

    @default_modes
    @torch.no_grad()
    def predict(self, inputs: Tensor) -> Prediction:
        """Softmax outputs and the body's embeddings, in full precision and on the CPU."""
        device = self.moments.device
        self.network.to(device, memory_format=image_layout(device)).eval()
        max_batch = MAX_GPU_BATCH
        if device == CPU:
            max_batch = max(MIN_CPU_BATCH, CPU_BATCH_PIXELS // inputs.shape[2:].numel())
        logits = []
        embeddings = []
        with exact_convolutions(device):
            example = next(self._test_time_views(inputs[:2]))
            for batch in inputs.split(inference_batch_size(self.network, example, max_batch)):
                view_embeddings = [self.network.body(view) for view in self._test_time_views(batch)]
                view_logits = torch.stack([self.network.head(each) for each in view_embeddings])
                logits.append(view_logits.mean(0).cpu())
                embeddings.append(view_embeddings[0].cpu())
        outputs = torch.cat(logits).double().softmax(1)
        if not outputs.isfinite().all():
            raise CpalError("Training diverged: the network's outputs are not finite. Lower learner.recipe.lr.")
        return Prediction(outputs, torch.cat(embeddings), "probabilities")

    def _test_time_views(self, batch: Tensor) -> Iterator[Tensor]:
        """The images as the network takes them, and then each test-time augmentation of them."""
        images = normalise(batch.to(self.moments.device), self.recipe, self.moments)
        layout = image_layout(images.device)
        yield images.contiguous(memory_format=layout)
        for draws in tta_draws(self.recipe.views)[1:]:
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
    """Trains a neural network on images, from fresh weights for each fit, and several at a time.

    Args:
        network: `LeNet`, `Timm`, or any function from the images' (channels, height, width) and the number of classes
            to an `nn.Module`; or a module, which is copied for each fit. It needs a `body` and a `head`, as `Network`
            has, or must end in an `nn.Linear`, which is replaced.
        recipe: the optimisers, the normalisation and the augmentations.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        precision: "float32", "bfloat16" or "float16", for training only. "auto" is the quickest that the hardware has.
        cuda_graphs: whether to replay each step as a CUDA graph. Python code in the network's forward pass then runs
            only in the first steps.

    Example:
        >>> images = torch.stack([torch.zeros(1, 10, 10), torch.ones(1, 10, 10)])
        >>> fit = Fit(ids=torch.tensor([0, 1]), labels=torch.tensor([0, 1]), seed=0)
        >>> learner = Cnn(LeNet(hidden=16), Recipe(steps=20, batch_size=2), device="cpu")
        >>> [model] = learner.fit(images, 2, [fit])
        >>> model.predict(images).outputs.argmax(1).tolist()
        [0, 1]
    """

    network: Architecture = field(default_factory=LeNet)
    recipe: Recipe = field(default_factory=Recipe)
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    cuda_graphs: bool = False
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
        self._fresh_network(inputs, classes=2, seed=0)  # raises if the network does not suit the images

    @default_modes
    def fit(self, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterator[CnnModel]:
        device = resolve_device(self.device, inputs)
        max_together = torch.get_num_threads() if device == CPU else MAX_GPU_NETWORKS
        max_labels = max((len(fit.ids) for fit in fits), default=0)
        bytes_each = self._bytes_to_train(inputs, classes, max_labels)
        waiting = list(fits)
        while waiting:
            together = how_many_fit(device, bytes_each, max_together)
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
        from cpal.learners.parallel_training import train_together  # Lightning takes seconds to import

        dtype = fast_dtype(device) if self.precision == "auto" else getattr(torch, self.precision)
        run_class = CudaGraphTrainingRun if device.type == "cuda" and self.cuda_graphs else TrainingRun
        models = []
        runs = []
        for fit in fits:
            network = self._fresh_network(inputs, classes, fit.seed).to(device, memory_format=image_layout(device))
            images = inputs[fit.ids].to(device)
            moments = _moments(network, images)
            images = normalise(images, self.recipe, moments)
            targets = functional.one_hot(fit.labels, classes).to(images)
            models.append(CnnModel(network, self.network, self.recipe, moments))
            runs.append(run_class(network, images, targets, self.recipe, fit.seed, dtype))
        train_together(runs, self.recipe.steps)
        return models

    def _fresh_network(self, inputs: Tensor, classes: int, seed: int) -> Any:
        shape = tuple(inputs.shape[1:])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(seed, "weights"))
            module = _fresh_module(self.network, shape, classes)
            _refuse_own_training(module)
            return as_network(module, shape, classes)

    def _bytes_to_train(self, inputs: Tensor, classes: int, items: int) -> int:
        """A generous estimate of the memory that one network needs to train on so many items."""
        network = self._fresh_network(inputs, classes, seed=0)
        layer_bytes = layer_output_bytes(network, torch.zeros(2, *inputs.shape[1:]))
        image_bytes = layer_bytes[0]
        weights = 5 * sum(weight.nbytes for weight in network.parameters())  # with gradients and optimisers' state
        activations = 2 * self.recipe.batch_size * sum(layer_bytes)  # with their gradients
        augmented_images = 3 * STEPS_AT_ONCE * self.recipe.batch_size  # augmenting makes copies
        return weights + activations + (items + augmented_images) * image_bytes


def _built_again(factory: Callable[[], Architecture], shape: tuple[int, ...], classes: int) -> nn.Module:
    return _fresh_module(factory(), shape, classes)


def _fresh_module(architecture: Architecture, shape: tuple[int, ...], classes: int) -> nn.Module:
    """A new module, on the CPU and in single precision whatever the architecture gave."""
    module = deepcopy(architecture) if isinstance(architecture, nn.Module) else architecture(shape, classes)
    require(isinstance(module, nn.Module), f"learner.network must give an nn.Module, not a {type(module).__name__}.")
    return module.cpu().float()


def _refuse_own_training(module: nn.Module) -> None:
    """Refuse a LightningModule with training code of its own.

    This looks at where its methods were defined, and not at its class, since Lightning comes under two package names.
    """
    for name in ("training_step", "configure_optimizers"):
        method = getattr(module, name, None)
        defined_in = getattr(method, "__module__", None)
        require(
            defined_in is None or defined_in.partition(".")[0] in ("lightning", "pytorch_lightning"),
            f"{type(module).__name__} has its own {name}, which cpal would ignore: it trains by learner.recipe. "
            "Give the plain nn.Module inside it as learner.network, or train it yourself and use cpal.select.",
        )


def _moments(network: Any, images: Tensor) -> Tensor:
    """The channels' means and deviations: those of a pretrained network's own data, or else of these images."""
    if not hasattr(network, "moments"):
        return channel_moments(images)
    white = 255 if images.dtype == torch.uint8 else 1  # a pretrained network's are for pixels in [0, 1]
    return network.moments.to(images.device) * white
