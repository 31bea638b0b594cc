"""Convolutional networks as a learner."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from cpal.dataset_items.randomness import fixed_randomness
from cpal.errors import require
from cpal.items import Items, Loading, as_items
from cpal.learners.architectures import CNN_SETTINGS, Architecture, built_again, fresh_module, fresh_network
from cpal.learners.base import Fit, Learner, LoadContext, Weights
from cpal.learners.cnn_model import CnnModel, network_weights
from cpal.learners.examples import ItemForm
from cpal.learners.factories import call_asking
from cpal.learners.layouts import lay_out
from cpal.learners.lenet import LeNet
from cpal.learners.loaders import Loaders
from cpal.learners.pretrained import as_network
from cpal.learners.rebuilt import Probe, require_same_network
from cpal.learners.recipe import Recipe, channel_moments
from cpal.learners.training_run import CudaGraphTrainingRun, TrainingRun, image_bytes_to_train, read_labelled
from cpal.numerics.devices import CPU, LIGHTNING_PRECISIONS, check_device, fast_dtype, has_arithmetic, resolve_device
from cpal.numerics.memory import how_many_fit, layer_output_bytes
from cpal.numerics.modes import default_modes, exact_convolutions
from cpal.numerics.tensors import derive_seed
from cpal.progress import log_once
from cpal.store import Record

if TYPE_CHECKING:  # Lightning takes seconds to import, and only training needs it
    from cpal.learners.recipe_module import RecipeModule

MAX_GPU_NETWORKS = 16
"""The most that train together. With CUDA graphs each needs its own stream, and torch has only 32."""


@dataclass(frozen=True)
class Cnn(Learner):
    """Trains a `RecipeModule` on images for each fit, and several at a time.

    With a `trainer`, or a `Dataset` that has random transforms, they train one at a time, each under its own Trainer.

    Args:
        network: `LeNet`, `Timm`, or any function from the images' (channels, height, width) and the number of classes
            to an `nn.Module`; or a module, which is copied for each fit. It needs a `body` and a `head`, as `Network`
            has, or must end in an `nn.Linear`, which is replaced.
        recipe: the optimisers, the normalisation and the augmentations.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        precision: "float32", "bfloat16" or "float16", for training only. "auto" is the quickest that the hardware has.
        cuda_graphs: whether to replay each step as a CUDA graph. Python code in the network's forward pass then runs
            only in the first steps.
        warm_start: whether a fit starts from the last round's weights and moments, with a fresh optimiser and
            schedule. By default it starts from fresh weights.
        trainer: a function that makes a `Trainer`, with its own loggers, as in `LightningLearner`.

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
    warm_start: bool = False
    trainer: Callable[..., Any] | None = None
    reads_lazily = True
    needs_float64 = False

    def __post_init__(self) -> None:
        check_device(self.device)

    @property
    def uses_held_out(self) -> bool:  # type: ignore[override]
        return self.trainer is not None

    @default_modes
    def check(self, inputs: Tensor | Items) -> None:
        shape = tuple(inputs[:1].shape[1:])  # reading one says why, if they are no arrays of one shape
        require(len(shape) == 3, f"A CNN needs images, but the items have the shape {shape}.")
        require(
            self.recipe.normalise == "global" or inputs.dtype == torch.uint8,
            "Local contrast needs uint8 images. Set learner.recipe.normalise=global.",
        )
        self._any_network(inputs, classes=2)  # raises if the network does not suit the images

    @default_modes
    def fit(self, inputs: Tensor | Items, classes: int, fits: Sequence[Fit]) -> Iterator[CnnModel]:
        items = as_items(inputs)
        device = resolve_device(self.device, items.in_memory)
        if self.trainer or items.is_augmented:
            yield from (self._train_alone(items, classes, fit, device) for fit in fits)
            return
        max_together = torch.get_num_threads() if device == CPU else MAX_GPU_NETWORKS
        max_labels = max((len(fit.ids) for fit in fits), default=0)
        bytes_each = self._bytes_to_train(items, classes, max_labels)
        waiting = list(fits)
        while waiting:
            together = how_many_fit(device, bytes_each, max_together)
            yield from self._train(items, classes, waiting[:together], device)
            del waiting[:together]

    @default_modes
    def module_for(self, inputs: Tensor | Items, classes: int, fit: Fit) -> RecipeModule:
        """The module that a fit starts from, on the CPU. Any Trainer can train it.

        Args:
            inputs: as in `fit`.
            classes: as in `fit`.
            fit: its seed draws the weights, unless they are the last round's.
        """
        from cpal.learners.recipe_module import RecipeModule

        with fixed_randomness(derive_seed(fit.seed, "weights")):
            module = RecipeModule(tuple(inputs.shape[1:]), classes, self.network, self.recipe)
        if self.warm_start and (weights := fit.start_weights()):
            module.network.load_state_dict(network_weights(weights))
            module.set_moments(weights["moments"], inputs.dtype)
        return module

    def model_of(self, module: RecipeModule, inputs: Tensor | Items, device: torch.device) -> CnnModel:
        """A module as a model, which shares its network.

        Args:
            module: from `module_for`.
            inputs: as in `fit`.
            device: where the model is to predict.
        """
        moments = module.moments_for(inputs.dtype).to(device)
        return CnnModel(module.network, self.network, self.recipe, moments, Probe.of(inputs))

    @default_modes
    def with_weights(self, inputs: Tensor | Items, classes: int, weights: Weights) -> CnnModel:
        network = self._any_network(inputs, classes)
        network.load_state_dict(network_weights(weights))
        device = resolve_device(self.device, as_items(inputs).in_memory)
        return CnnModel(network, self.network, self.recipe, weights["moments"].to(device))

    @classmethod
    def restore(cls, state: Record, context: LoadContext) -> CnnModel:
        architecture = context.network
        if architecture is None:
            advice = "This model has a network of your own. Pass it: load_model(path, network=...)."
            require(state["architecture"], advice)
            architecture = CNN_SETTINGS.rebuild(state["architecture"])
        with torch.random.fork_rng(devices=[]):
            module = fresh_module(architecture, context.input_shape, context.classes)
            network = as_network(module, context.input_shape, context.classes)
        network.load_state_dict(state["weights"])
        moments = state["moments"].to(resolve_device(context.device))
        probe = state.get("probe")  # version 1 has none
        model = CnnModel(network, architecture, Recipe(**state["recipe"]), moments, Probe.of_state(probe))
        require_same_network(probe, model.predict)
        return model

    def with_factories(self, factories: Mapping[str, Callable[[], Any]]) -> Cnn:
        """A user's network is built again for each fit, so that each seed draws its own first weights."""
        if "network" not in factories or CNN_SETTINGS.name_of(self.network):
            return self
        return replace(self, network=partial(built_again, factories["network"]))

    def _train(self, items: Items, classes: int, fits: Sequence[Fit], device: torch.device) -> list[CnnModel]:
        from cpal.learners.parallel_training import train_together

        runs = [self._run(items, classes, fit, device) for fit in fits]
        models = [self.model_of(run.module, items, device) for run in runs]
        train_together(runs, self.recipe.steps)
        return models

    def _train_alone(self, items: Items, classes: int, fit: Fit, device: torch.device) -> CnnModel:
        from cpal.learners.module_outputs import BatchReader
        from cpal.learners.module_training import as_a_lightning_run, train_module

        workers = items.loading.training.get("num_workers")
        loaders = Loaders(classes, Loading(), ItemForm(), num_workers=workers)
        module = self.module_for(items, classes, fit)
        module.trainer_defaults["precision"] = LIGHTNING_PRECISIONS[self._dtype(device)]
        fit = replace(fit, last_weights=None)  # the module has them
        with as_a_lightning_run(fit.seed, device), exact_convolutions(device):
            offered = {"fit": fit, "module": module, "device": device}
            trainer = call_asking(self.trainer or self._plain_trainer, offered, "trainer")
            trained = train_module(module, trainer, items, fit, loaders, BatchReader(), fit.checkpoint_folder)
        is_distributed = trainer.world_size > 1
        model = self.model_of(module.float(), items, trainer.strategy.root_device if is_distributed else device)
        return replace(model, chosen_by_calibration=trained.chosen_by_calibration, is_distributed=is_distributed)

    def _plain_trainer(self, module: RecipeModule, device: torch.device) -> Any:
        from cpal.learners.lightning_process import silent_trainer

        return silent_trainer(device, **module.trainer_defaults, logger=False)

    def _dtype(self, device: torch.device) -> torch.dtype:
        if self.precision == "auto":
            return fast_dtype(device)
        dtype = getattr(torch, self.precision)
        if not has_arithmetic(device, dtype):
            log_once(f"cpal finds no hardware for {self.precision} on {device}, so precision=auto may be far quicker.")
        return dtype

    def _run(self, items: Items, classes: int, fit: Fit, device: torch.device) -> TrainingRun:
        module = self.module_for(items, classes, fit)
        images = read_labelled(items.subset(fit.ids))
        if not module.has_moments:
            module.set_moments(channel_moments([images]), images.dtype)
        lay_out(module.to(device).network, device)
        run_class = CudaGraphTrainingRun if device.type == "cuda" and self.cuda_graphs else TrainingRun
        labels = fit.labels.to(device)
        return run_class(module, images.to(device), labels, fit.seed, self._dtype(device), fit.journal)

    def _any_network(self, inputs: Tensor | Items, classes: int) -> Any:
        """One whose first weights do not matter."""
        with fixed_randomness():
            return fresh_network(self.network, tuple(inputs.shape[1:]), classes)

    def _bytes_to_train(self, items: Items, classes: int, labels: int) -> int:
        """A generous estimate of the memory that one network needs to train on so many labels."""
        shape = items.shape[1:]
        network = self._any_network(items, classes)
        layer_bytes = layer_output_bytes(network, torch.zeros(2, *shape))
        weights = 5 * sum(weight.nbytes for weight in network.parameters())  # with gradients and optimisers' state
        activations = 2 * self.recipe.batch_size * sum(layer_bytes)  # with their gradients
        return weights + activations + image_bytes_to_train(shape, items.dtype, labels, self.recipe.batch_size)
