"""Fingerprint the code behind a config's `_target_`s, so that an edit never meets a stale result."""

import ast
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec, resolve_name
from itertools import accumulate
from pathlib import Path
from typing import Any

from hydra.utils import get_object

from cpal.experiment.settings import Node
from cpal.store import LIBRARIES, digest, shapes_results, syntax_digest

INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


def source_digest(*nodes: Node) -> str:
    """Covers each target's file, the user's modules that it imports in turn, and its libraries' versions."""
    names = list(_targets(list(nodes)))
    modules = [inspect.getmodule(get_object(name)) for name in names]
    targets = [module.__spec__ for module in modules if module and module.__spec__]
    # A target may be defined elsewhere than in the module that its name leads through.
    pending = [*targets, *_specs(names)]
    parts = {}
    while pending:
        spec = pending.pop()
        file, package = spec.origin or "", spec.name.partition(".")[0]
        if spec.name in parts or not spec.has_location:
            continue
        covered = shapes_results(Path(file)) if package == "cpal" else file.startswith(INSTALLED)
        own = not covered and file.endswith(".py")
        if own or spec in targets:
            source = Path(file).read_bytes()
            parts[spec.name] = syntax_digest(source) if file.endswith(".py") else digest(source)
            pending += _imported(source, spec.parent) if own else []
        if not own:
            parts[f"{package} version"] = _versions(package)
    return digest(parts)


def _targets(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "_target_" in value:
        yield value["_target_"]
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _targets(child)


def _imported(source: bytes, package: str | None) -> list[ModuleSpec]:
    """The modules that a file's import statements name, wherever in the file they stand."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return _specs(names)


def _specs(names: list[str]) -> list[ModuleSpec]:
    """The modules among some dotted names, with the packages above them, whose code runs too."""
    found = []
    prefixes = {prefix for name in names for prefix in accumulate(name.split("."), "{}.{}".format)}
    for name in prefixes:
        # Most `base.name`s are not modules, and an import that a function guards may be missing.
        with suppress(ImportError, ValueError, AttributeError):
            if spec := find_spec(name):
                found.append(spec)
    return found


@cache
def _versions(package: str) -> str:
    covered = package in ("cpal", "sklearn", "PIL", *LIBRARIES, *sys.stdlib_module_names)  # by code_digest
    return "" if covered else " ".join(sorted(version(name) for name in packages_distributions().get(package, ())))
