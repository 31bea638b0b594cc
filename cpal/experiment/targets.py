"""Check and build the parts of a config that name a class or function with `_target_`."""

import inspect
import typing
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from cpal.errors import InputError, require
from cpal.experiment.settings import TargetConfig, bad_value, unknown_key
from cpal.interfaces import parameters_of

HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_recursive_", "_convert_")
VALIDATION = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, arbitrary_types_allowed=True)


def checked_config(node: TargetConfig, where: str) -> TargetConfig:
    """Check a config against its target's signature, without calling the target.

    Hydra's structured configs cannot do this: they accept any `+key=value`, and a user's own target has none.

    Args:
        node: a config with a `_target_`. Configs nested in it are checked too.
        where: its dotted key, such as "learner.network", for messages.

    Returns:
        A copy. If the target is cpal's own, each value is converted to its annotated type, so `eta=1` is a float.
    """
    target = _import_target(node, where)
    parameters = parameters_of(target)
    takes_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    annotations = _enforced_annotations(target)
    result = dict(node)
    for key, value in node.items():
        if key not in HYDRA_KEYS and key not in parameters and not takes_any_keyword:
            raise unknown_key(f"{where}.{key}", list(parameters))
        if isinstance(value, dict) and "_target_" in value:
            result[key] = checked_config(value, f"{where}.{key}")
        elif key in annotations:
            result[key] = _convert(value, annotations[key], f"{where}.{key}")
    return result


def build(node: TargetConfig, where: str, arguments: dict[str, Any] | None = None) -> Any:
    """Call a config's target with Hydra's `instantiate`, and raise the target's own error if it fails.

    Args:
        node: a config with a `_target_`, whose interpolations are resolved.
        where: its dotted key, which is put before the message of an `InputError`.
        arguments: further ones, which reach the target as they are.
    """
    try:
        if arguments:
            return build(node | {"_partial_": True}, where)(**arguments)
        return instantiate(_escape_interpolations(node), _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        if not isinstance(cause, InputError):
            raise cause from None
        message = str(cause)
        names_its_place = where == "data" or message.startswith(where)  # the data's messages name a file or a key
        if not names_its_place:
            message = f"{where}: {message}"
        raise type(cause)(message) from None


def _import_target(node: TargetConfig, where: str) -> Any:
    require(isinstance(node.get("_target_"), str), f"{where} needs a _target_ that names a class or a function.")
    try:
        return get_object(node["_target_"])
    except ImportError, ValueError:
        raise InputError(f"{where}: {node['_target_']} cannot be imported. Check the name, and PYTHONPATH.") from None


def _enforced_annotations(target: Any) -> dict[str, Any]:
    """The types of cpal's targets, and Lightning's numbers. Other code may take more than its annotations say."""
    package = (getattr(target, "__module__", None) or "").partition(".")[0]
    if package not in ("cpal", "lightning", "pytorch_lightning"):
        return {}
    try:
        hints = typing.get_type_hints(target.__init__ if inspect.isclass(target) else target)
    except NameError, TypeError:  # annotations that only a type checker can resolve
        return {}
    return {key: hint for key, hint in hints.items() if package == "cpal" or _is_number(hint)}


def _is_number(hint: Any) -> bool:
    return all(part in (int, float, type(None)) for part in typing.get_args(hint) or [hint])


def _convert(value: Any, annotation: Any, key: str) -> Any:
    try:
        return TypeAdapter(annotation, config=VALIDATION).validate_python(value)
    except ValidationError as error:
        raise bad_value(key, error) from None
    except PydanticUserError:  # a type that no plain value can have
        raise InputError(f"{key} must be a config with a _target_, got {value!r}.") from None


def _escape_interpolations(value: Any) -> Any:
    """`instantiate` resolves a config again, but any `${` that is left in this one is text, such as part of a path."""
    if isinstance(value, dict):
        return {key: _escape_interpolations(each) for key, each in value.items()}
    if isinstance(value, str):
        return value.replace("${", r"\${")
    return value
