"""cpal's own LightningModules by name, so that a saved one loads without a factory."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from cpal.learners.cnn import CNN_SETTINGS
from cpal.registry import Description, Registry


@cache
def _modules() -> Registry[Any]:
    from cpal.learners.recipe_module import RecipeModule  # these import Lightning
    from cpal.learners.resnet import SmallResNet

    return Registry("module", {"recipe": RecipeModule, "resnet": SmallResNet}, nested=CNN_SETTINGS)


def describe_module(module: Any) -> Description | None:
    """None for a user's own."""
    return _modules().describe(module)


def built_in_factory(description: Description) -> Callable[[], Any]:
    return partial(_modules().rebuild, description)
