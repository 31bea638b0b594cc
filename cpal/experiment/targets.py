"""Check and build the parts of a config that name a class or function with `_target_`."""

import inspect
import typing
from contextlib import suppress
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from cpal.errors import InputError, require
from cpal.experiment.settings import Node, bad_value, unknown_key

HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_recursive_", "_convert_")
LENIENT = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, arbitrary_types_allowed=True)


def checked(node: Node, where: str) -> Node:
    """The node with each key known to its target, and each value of the annotated type.

    Hydra accepts any `+key=value`, so the target's own signature serves as the schema.
    """
    target = _target(node, where)
    parameters = inspect.signature(target).parameters
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    hints = {}
    with suppress(NameError, TypeError):  # annotations that only a type checker can resolve
        hints = typing.get_type_hints(target.__init__ if inspect.isclass(target) else target)
    result = dict(node)
    for key, value in node.items():
        if key not in (*HYDRA_KEYS, *parameters) and not open_ended:
            raise unknown_key(f"{where}.{key}", list(parameters))
        if isinstance(value, dict) and "_target_" in value:
            result[key] = checked(value, f"{where}.{key}")
        elif key in hints and target.__module__.startswith("cpal."):
            try:
                result[key] = TypeAdapter(hints[key], config=LENIENT).validate_python(value)
            except ValidationError as error:
                raise bad_value(f"{where}.{key}", error) from None
            except PydanticUserError:
                raise InputError(f"{where}.{key} must be a config with a _target_, got {value!r}.") from None
    return result


def build(node: Node, where: str) -> Any:
    """Call the target. What it refuses is reported without a traceback."""
    try:
        return instantiate(_escaped(node), _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        if not isinstance(cause, InputError):
            raise cause from None
        named = where == "data" or str(cause).startswith(where)
        raise type(cause)(str(cause) if named else f"{where}: {cause}") from None


def _escaped(value: Any) -> Any:
    """Values are already resolved, so a `${` that is left is text."""
    if isinstance(value, dict):
        return {key: _escaped(each) for key, each in value.items()}
    return value.replace("${", r"\${") if isinstance(value, str) else value


def _target(node: Node, where: str) -> Any:
    require(isinstance(node.get("_target_"), str), f"{where} needs a _target_ that names a class or a function.")
    try:
        return get_object(node["_target_"])
    except (ImportError, ValueError):
        raise InputError(f"{where}: {node['_target_']} cannot be imported. Check the name, and PYTHONPATH.") from None
