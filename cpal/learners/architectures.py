"""Build a network from its architecture: a `LeNet`, a `Timm`, or a user's function or module."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from torch import nn

from cpal.dataset_items.data_modules import overrides
from cpal.errors import require
from cpal.learners.lenet import LeNet
from cpal.learners.pretrained import Timm, as_network
from cpal.learners.recipe import Recipe
from cpal.registry import Registry

Architecture = Callable[[tuple[int, ...], int], Any]
"""A function from an image shape and a number of classes to a module; or a module, which is copied for each fit."""
CNN_SETTINGS: Registry[Any] = Registry("network", {"lenet": LeNet, "timm": Timm, "recipe": Recipe})
"""The classes among `Cnn`'s settings that can be stored by name. They hold no weights."""


def fresh_network(architecture: Architecture, shape: tuple[int, ...], classes: int) -> Any:
    """A module with a `body` and a `head`, for a recipe to train. torch's global generator draws its weights."""
    module = fresh_module(architecture, shape, classes)
    _refuse_own_training(module)
    return as_network(module, shape, classes)


def built_again(factory: Callable[[], Architecture], shape: tuple[int, ...], classes: int) -> nn.Module:
    return fresh_module(factory(), shape, classes)


def fresh_module(architecture: Architecture, shape: tuple[int, ...], classes: int) -> nn.Module:
    """A new module, on the CPU and in single precision whatever the architecture gave."""
    module = deepcopy(architecture) if isinstance(architecture, nn.Module) else architecture(shape, classes)
    require(isinstance(module, nn.Module), f"learner.network must give an nn.Module, not a {type(module).__name__}.")
    return module.cpu().float()


def _refuse_own_training(module: nn.Module) -> None:
    """Refuse a LightningModule with training code of its own."""
    for name in ("training_step", "configure_optimizers"):
        require(
            not overrides(module, name),
            f"{type(module).__name__} has its own {name}, which cpal would ignore: it trains by learner.recipe. "
            "To train it by its own code, use learner=lightning or cpal.LightningLearner.",
        )
