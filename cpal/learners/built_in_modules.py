"""cpal's own LightningModules by name, so that a saved one loads without a factory."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from cpal.registry import Description, Registry, is_plain


@cache
def _modules() -> Registry[Any]:
    from cpal.learners.recipe_module import RecipeModule  # these import Lightning
    from cpal.learners.resnet import SmallResNet

    return Registry("module", {"recipe": RecipeModule, "resnet": SmallResNet})


def describe_module(module: Any) -> Description | None:
    """None for a user's own, and for one of cpal's around a user's network."""
    name = _modules().name_of(module) if type(module).__module__.startswith("cpal.") else None
    settings = dict(module.hparams)
    return (name, settings) if name and is_plain(settings) and settings.get("network", True) else None


def built_in_factory(description: Description) -> Callable[[], Any]:
    return partial(_modules().rebuild, description)
