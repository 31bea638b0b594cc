"""Let submitit pickle jobs where Ray's launcher is installed too, which holds cloudpickle below version 3."""

from contextlib import suppress
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from operator import attrgetter
from typing import Any


def mend_old_cloudpickle() -> None:
    """Version 2 finds names with a private function of `pickle`, which now takes other arguments.

    It would find none, and so try to pickle every class and function by value, without end.
    """
    with suppress(PackageNotFoundError):
        if version("cloudpickle").startswith("2."):
            vars(import_module("cloudpickle.cloudpickle"))["_getattribute"] = _attribute_and_parent


def _attribute_and_parent(module: Any, name: str) -> tuple[Any, None]:
    return attrgetter(name)(module), None  # cloudpickle never reads the parent
