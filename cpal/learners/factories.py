"""Call a user's factory, such as the class of a module, with what it asks for."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from cpal.errors import InputError
from cpal.interfaces import parameters_of

CLASS_COUNTS = ("classes", "num_classes", "n_classes")
PARTIAL = "Give it one, as with functools.partial."


def required_parameters(factory: Callable[..., Any]) -> list[str]:
    return required_among(parameters_of(factory))


def required_among(parameters: Mapping[str, inspect.Parameter]) -> list[str]:
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [name for name, each in parameters.items() if each.default is each.empty and each.kind not in variadic]


def call_asking(factory: Callable[..., Any], offered: Mapping[str, Any], role: str, remedy: str = PARTIAL) -> Any:
    """Each of its parameters that has no default must be one of those offered. `remedy` may name one that is not."""
    required = required_parameters(factory)
    missing = [name for name in required if name not in offered]
    if missing:
        raise InputError(f"{role} needs a value for {', '.join(missing)}. {remedy.format(missing[0])}")
    return factory(**{name: offered[name] for name in required})


def with_settings(factory: Callable[..., Any], settings: Mapping[str, Any]) -> Callable[..., Any]:
    """A class gets those that it takes, as in `load_from_checkpoint`. Any other factory has its own."""
    if not inspect.isclass(factory):
        return factory
    parameters = parameters_of(factory)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return partial(factory, **{name: value for name, value in settings.items() if takes_any or name in parameters})


def module_arguments(shape: tuple[int, ...], classes: int) -> dict[str, Any]:
    """What a module's factory may ask for."""
    return {"shape": shape, **dict.fromkeys(CLASS_COUNTS, classes)}
