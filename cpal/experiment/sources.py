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
from pathlib import Path
from typing import Any

from hydra.utils import get_object

from cpal.experiment.settings import TargetConfig
from cpal.store import LIBRARIES, affects_results, digest, syntax_digest

LIBRARY_FOLDERS = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


def source_digest(*nodes: TargetConfig) -> str:
    """A hash of each target's file, the user's modules that it imports in turn, and its libraries' versions."""
    names = list(_target_names(list(nodes)))
    modules = [inspect.getmodule(get_object(name)) for name in names]
    defining_modules = [module.__spec__ for module in modules if module and module.__spec__]
    # A target may be defined elsewhere than in the module that its name leads through.
    pending = [*defining_modules, *_module_specs(names)]
    parts = {}
    while pending:
        spec = pending.pop()
        if spec.name in parts or not spec.has_location:
            continue
        file = spec.origin or ""
        package = spec.name.partition(".")[0]
        if _is_users_code(file, package):
            source = Path(file).read_bytes()
            parts[spec.name] = syntax_digest(source)
            pending += _imported_modules(source, spec.parent)
            continue
        parts[f"{package} version"] = _installed_versions(package)
        if spec in defining_modules:
            source = Path(file).read_bytes()
            parts[spec.name] = syntax_digest(source) if file.endswith(".py") else digest(source)
    return digest(parts)


def _is_users_code(file: str, package: str) -> bool:
    """Whether it is Python source that neither a library's version nor `code_digest` stands for."""
    if not file.endswith(".py"):
        return False
    if package == "cpal":
        return not affects_results(Path(file))
    return not file.startswith(LIBRARY_FOLDERS)


def _target_names(config: Any) -> Iterator[str]:
    """Every `_target_` in a config, at any depth."""
    if isinstance(config, dict):
        if "_target_" in config:
            yield config["_target_"]
        for child in config.values():
            yield from _target_names(child)
    elif isinstance(config, list):
        for child in config:
            yield from _target_names(child)


def _imported_modules(source: bytes, package: str | None) -> list[ModuleSpec]:
    """The modules that a file's import statements name, wherever in the file they stand."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            written = "." * node.level + (node.module or "")
            with suppress(ImportError):
                base = resolve_name(written, package)
                names.append(base)
                names += [f"{base}.{alias.name}" for alias in node.names]
    return _module_specs(names)


def _module_specs(names: list[str]) -> list[ModuleSpec]:
    """The modules among some dotted names, with the packages above them, whose code runs too."""
    candidates: set[str] = set()
    for name in names:
        parts = name.split(".")
        candidates.update(".".join(parts[: i + 1]) for i in range(len(parts)))
    specs = []
    for name in candidates:
        # Most `base.name`s are not modules, and an import that a function guards may be missing.
        with suppress(ImportError, ValueError, AttributeError):
            spec = find_spec(name)
            if spec:
                specs.append(spec)
    return specs


@cache
def _installed_versions(package: str) -> str:
    """The versions of the distributions that provide a package; empty if `code_digest` covers it."""
    if package in ("cpal", "sklearn", "PIL", *LIBRARIES, *sys.stdlib_module_names):
        return ""
    distributions = packages_distributions().get(package, ())
    return " ".join(sorted(version(name) for name in distributions))
