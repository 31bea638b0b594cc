"""Let a user's class stand in for a strategy, a learner or a model without inheriting from cpal's."""

from annotationlib import Format
from collections.abc import Callable, Mapping
from inspect import Parameter, getattr_static, signature
from typing import Any, cast


def parameters_of(function: Callable[..., Any]) -> Mapping[str, Parameter]:
    """Those of a function or a class. Its annotations may name what only a type checker imports."""
    return signature(function, annotation_format=Format.STRING).parameters


def with_defaults[T](part: object, interface: type[T]) -> T:
    """The part as one of `interface`, whose defaults serve for every member that the part leaves out.

    >>> class Strategy:
    ...     needs_model = True
    >>> with_defaults(object(), Strategy).needs_model
    True
    """
    return part if isinstance(part, interface) else cast(T, _WithDefaults(part, interface))


class _WithDefaults:
    def __init__(self, part: object, interface: type) -> None:
        self._part = part
        self._interface = interface

    def __getattr__(self, name: str) -> Any:
        default = getattr_static(self._interface, name)
        if not hasattr(default, "__get__"):  # a plain attribute
            return getattr(self._part, name, default)
        own = getattr(self._part, name, None)  # which may be a setting that happens to have a method's name
        return own if callable(own) else default.__get__(self._part, type(self._part))
