"""Classes by name: how cpal makes a part from its name, and stores one without pickling it."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Size, Tensor

from cpal.errors import InputError, require, suggest
from cpal.interfaces import parameters_of

Description = tuple[str, dict[str, Any]]
"""A registered name and the constructor's arguments."""
NESTED = "_registered_"
"""The key under which a description stands among another part's settings."""


class Registry[T](dict[str, type[T]]):
    """The classes of one role, such as "strategy".

    Args:
        role: what they are called in messages.
        classes: cpal's own, by name.
        nested: the classes whose instances may be among their settings.
    """

    def __init__(self, role: str, classes: Mapping[str, type[T]], nested: Registry[Any] | None = None) -> None:
        super().__init__(classes)
        self.role = role
        self.nested = nested
        self.built_in = tuple(classes)

    def register[C: type](self, name: str) -> Callable[[C], C]:
        """A class decorator. A class may take its name again, as when a notebook's cell runs twice."""
        require(isinstance(name, str), f'Give the {self.role} a name, as in @register_{self.role}("mine").')
        require(name not in self.built_in, f"{name} is a built-in {self.role}. Choose another name.")

        def add(cls: C) -> C:
            known = self.get(name, cls)
            require(known.__qualname__ == cls.__qualname__, f"The {self.role} {name} is {known.__name__} already.")
            self[name] = cls
            return cls

        return add

    def make(self, name: str, settings: Mapping[str, Any]) -> T:
        require(name in self, f"There is no {self.role} {name}. {suggest(name, self)}")
        parameters = parameters_of(self[name])
        named = {key: parameter for key, parameter in parameters.items() if not _is_variadic(parameter)}
        if len(named) == len(parameters):
            for key in settings:
                hint = suggest(key, named) if named else "It has none."
                require(key in named, f"{name} has no setting {key}. {hint}")
        for key, parameter in named.items():
            is_given = key in settings or parameter.default is not parameter.empty
            require(is_given, f"The {self.role} {name} needs its {key}. Pass an instance instead of the name.")
        return self[name](**settings)

    def name_of(self, part: object) -> str | None:
        """None unless its own class is registered; a subclass is not."""
        return self.name_of_class(type(part))

    def name_of_class(self, cls: type) -> str | None:
        return next((name for name, known in self.items() if known is cls), None)

    def stored_class(self, name: str | None, file: object) -> type[T]:
        """The class that a file names. Nothing is ever imported for it, since that would run code."""
        role = self.role
        require(name, f"{file} was saved with a {role} of your own. Pass it as {role}=.")
        require(name in self, f"{file} was saved with the {role} {name}. Import its module, or pass it as {role}=.")
        return self[str(name)]

    def rebuild_stored(self, description: Description | None, file: object) -> T:
        """The part that a file describes."""
        self.stored_class(description[0] if description else None, file)
        assert description is not None
        if description[0] in self.built_in:
            return self.rebuild(description)
        # A user's constructor may keep something other than its argument, and then gets the wrong one here.
        advice = f"The {self.role} of {file} cannot be made from its saved settings. Pass it as {self.role}=."
        try:
            part = self.rebuild(description)
        except Exception as error:
            raise InputError(advice) from error
        settings = (self.describe(part) or ("", {}))[1]
        require(all(repr(settings.get(key)) == repr(value) for key, value in description[1].items()), advice)
        return part

    def describe(self, part: object) -> Description | None:
        """What `rebuild` needs, without the device. None unless the part is registered and has plain settings.

        As in scikit-learn, each of the constructor's arguments is read from the attribute of the same name.
        """
        name = self.name_of(part)
        if name is None:
            return None
        parameters = parameters_of(type(part))
        keys = [key for key in parameters if key != "device"]
        if any(_is_variadic(parameters[key]) or not hasattr(part, key) for key in keys):
            return None
        settings = {key: self._stored_form(getattr(part, key)) for key in keys}
        return (name, settings) if is_plain(settings) else None

    def rebuild(self, description: Description) -> T:
        name, stored = description
        settings = dict(stored)
        for key, value in stored.items():
            if self.nested and isinstance(value, dict) and NESTED in value:
                settings[key] = self.nested.rebuild(value[NESTED])
        return self.make(name, settings)

    def _stored_form(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        description = self.nested.describe(value) if self.nested else None
        return {NESTED: description} if description else value


def _is_variadic(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def is_plain(value: Any) -> bool:
    """Whether torch can load it again without running code.

    >>> is_plain({"rates": [0.1, None]}), is_plain({"rates": np.ones(2)})
    (True, False)
    """
    if type(value) in (dict, OrderedDict):
        return all(is_plain(key) and is_plain(each) for key, each in value.items())
    if type(value) in (list, tuple, Size):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str) or isinstance(value, Tensor)
