"""Let a user's class stand in for a strategy, a learner or a model without inheriting from cpal's."""

from inspect import getattr_static
from typing import Any, cast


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
