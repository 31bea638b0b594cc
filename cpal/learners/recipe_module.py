"""A network and its recipe as an ordinary LightningModule."""

from collections.abc import Iterator
from copy import copy
from dataclasses import asdict
from functools import partial
from itertools import chain
from typing import Any

import torch
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor
from torch.nn import functional
from torch.optim.lr_scheduler import LambdaLR

from cpal.errors import InputError, require
from cpal.learners.architectures import CNN_SETTINGS, Architecture, fresh_network
from cpal.learners.image_classifier import ImageClassifier, every_step, planned_steps
from cpal.learners.lenet import LeNet
from cpal.learners.muon_adamw import MuonAdamW
from cpal.learners.recipe import (
    Recipe,
    augment,
    channel_moments,
    cutmix,
    normalise,
    one_cycle,
    random_draws,
    white_level,
)
from cpal.numerics.devices import autocast, image_layout
from cpal.registry import Description

MOMENTS_SAMPLE = 10_000
"""The moments come from about this many of a training loader's first images, since it may never end."""
PIXEL_OVERSHOOT = 0.01
"""Resampling can take float pixels a little outside [0, 1]."""


class RecipeModule(ImageClassifier):
    """Trains a network by a `Recipe`, under any Trainer. `Cnn` trains this same module, several at a time.

    A batch is `(images, class indices)`. Images are uint8 pixels or floats, and a float of 1 means the pixel 255. The
    channels' means and deviations are a pretrained network's own. Otherwise they are taken from the training loader
    when training first starts, and kept with the weights. The recipe's `views` are for `Cnn`'s models only.

    Args:
        shape: (channels, height, width) of an image.
        classes: their number.
        network: as in `Cnn`. A checkpoint describes a `LeNet` or a `Timm`; pass any other to `load_from_checkpoint`.
        recipe: the optimiser, the normalisation and the augmentations. A checkpoint has it as a dict.

    Attributes:
        batch_size: the recipe's.
        trainer_defaults: the Trainer's arguments that the recipe asks for.

    Example:
        >>> import lightning
        >>> from torch.utils.data import DataLoader, TensorDataset
        >>> images = torch.stack([torch.zeros(1, 10, 10), torch.ones(1, 10, 10)])
        >>> loader = DataLoader(TensorDataset(images, torch.tensor([0, 1])), batch_size=2)
        >>> module = RecipeModule((1, 10, 10), 2, LeNet(hidden=32), Recipe(steps=20))
        >>> quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        >>> lightning.Trainer(max_steps=20, devices=1, enable_model_summary=False, **quiet).fit(module, loader)
        >>> module(images).argmax(1).tolist()
        [0, 1]
    """

    moments: Tensor
    """(2, channels, 1, 1) each channel's mean and standard deviation."""
    white: Tensor
    """A white pixel in the units of the moments, which are those of the images that gave them. 0 until they are set."""

    def __init__(
        self,
        shape: tuple[int, ...],
        classes: int,
        network: Architecture | Description | None = LeNet(),  # noqa: B008  # both defaults are frozen
        recipe: Recipe | dict[str, Any] = Recipe(),  # noqa: B008
    ) -> None:
        super().__init__()
        shape = tuple(shape)
        require(len(shape) == 3, f"A CNN needs images, but the items have the shape {shape}.")
        architecture = _architecture(network)
        self.classes = classes
        self.recipe = Recipe(**recipe) if isinstance(recipe, dict) else recipe
        self.batch_size = self.recipe.batch_size
        self.trainer_defaults: dict[str, Any] = {"max_steps": self.recipe.steps}
        self.network = fresh_network(architecture, shape, classes)

        self.register_buffer("moments", torch.stack([torch.zeros(shape[0], 1, 1), torch.ones(shape[0], 1, 1)]))
        self.register_buffer("white", torch.zeros(()))
        if isinstance(pretrained_moments := getattr(self.network, "moments", None), Tensor):
            self.set_moments(pretrained_moments, torch.float32)

        # Plain values only, so that a checkpoint loads with `weights_only=True`.
        settings = {"network": CNN_SETTINGS.describe(architecture), "recipe": asdict(self.recipe)}
        self.save_hyperparameters({"shape": shape, "classes": classes, **settings})

    def forward(self, images: Tensor) -> Tensor:
        """(n, classes) logits."""
        return self.network(self._for_network(self.normalised(images)))

    def training_loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.loss(*self.augmented(self.normalised(images), labels))

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        _, scheduler = self.optimiser_and_scheduler(planned_steps(self.trainer) or self.recipe.steps)
        return every_step(scheduler)

    def on_train_start(self) -> None:
        if self.has_moments:
            return
        with torch.random.fork_rng(devices=[]):  # the first epoch is the one that it would have been
            batches = _first_images(self.trainer.train_dataloader)
            first = next(batches)
            if self.recipe.normalise == "local_contrast":
                _require_pixels(first)
            moments = channel_moments(chain([first], batches))
        self.set_moments(self.trainer.strategy.reduce(moments.to(self.device), reduce_op="mean"), first.dtype)

    def normalised(self, images: Tensor) -> Tensor:
        """The images in float32, standardised or with their lighting removed."""
        with autocast(images.device, torch.float32):
            return normalise(images, self.recipe, self.moments_for(images.dtype))

    def augmented(self, images: Tensor, labels: Tensor, rng: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """Normalised images after augmentation and CutMix, and their (n, classes) targets.

        Args:
            images: (n, channels, height, width) from `normalised`.
            labels: (n,) class indices.
            rng: on the images' device; by default torch's global one.
        """
        with autocast(images.device, torch.float32):  # a sampling grid in half precision would miss its pixels
            images = augment(images, self.recipe, random_draws(len(images), rng, images.device))
            targets = functional.one_hot(labels, self.classes).float()
            images, targets = cutmix(images, targets, self.recipe.cutmix, rng)
        return self._for_network(images), targets

    def loss(self, images: Tensor, targets: Tensor) -> Tensor:
        """The smoothed cross-entropy of what `augmented` gave."""
        logits = self.network(images).float()
        return functional.cross_entropy(logits, targets, label_smoothing=self.recipe.label_smoothing)

    def optimiser_and_scheduler(self, steps: int) -> tuple[MuonAdamW, LambdaLR]:
        """A fresh optimiser, and its one cycle over so many steps."""
        optimiser = MuonAdamW(self.parameters(), self.recipe.lr, self.recipe.muon_lr, self.recipe.weight_decay)
        return optimiser, LambdaLR(optimiser, partial(one_cycle, steps=steps))

    @property
    def has_moments(self) -> bool:
        return bool(self.white)

    def set_moments(self, moments: Tensor, dtype: torch.dtype) -> None:
        """Take the (2, channels, 1, 1) means and deviations of images of some type."""
        self.moments.copy_(moments)
        self.white.fill_(white_level(dtype))

    def moments_for(self, dtype: torch.dtype) -> Tensor:
        """The moments in the units of images of some type."""
        scale = torch.full_like(self.white, white_level(dtype)) / self.white.clamp(min=1)
        return (self.moments * scale).float()

    def _for_network(self, images: Tensor) -> Tensor:
        return images.to(self.moments.dtype).contiguous(memory_format=image_layout(images.device))


def _architecture(network: Architecture | Description | None) -> Architecture:
    """Also from a checkpoint's description of it."""
    if network is None:
        raise InputError("This module has a network of your own. Pass it: load_from_checkpoint(path, network=...).")
    return CNN_SETTINGS.rebuild(network) if isinstance(network, tuple | list) else network


def _first_images(loader: Any) -> Iterator[Tensor]:
    """The images of a training loader's first batches, without taking them from the Trainer."""
    advice = "Give the Trainer a DataLoader, or call set_moments first."
    require(not isinstance(loader, Iterator), f"The channel moments would use up an iterator's batches. {advice}")
    if getattr(loader, "persistent_workers", False):  # they serve one pass at a time, and the Trainer has begun one
        loader = copy(loader)
        loader.num_workers = 0
        loader.timeout = 0
    count = 0
    for images, _ in loader:
        yield images
        count += len(images)
        if count >= MOMENTS_SAMPLE:
            return


def _require_pixels(images: Tensor) -> None:
    low, high = map(float, images.aminmax())
    require(
        low >= -PIXEL_OVERSHOOT and high <= white_level(images.dtype) + PIXEL_OVERSHOOT,
        f"Local contrast needs uint8 images or floats in [0, 1], but these run from {low:.3g} to {high:.3g}. "
        "Do not standardise them, or set the recipe's normalise to global.",
    )
