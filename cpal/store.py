"""Keep computed tensors on disk under a key that covers everything they depend on."""

import ast
import hashlib
import io
import json
import logging
import os
import pickle
import re
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import platformdirs
import torch
from torch import Tensor

from cpal.errors import InputError, require
from cpal.writing import atomic

log = logging.getLogger(__name__)

Record = dict[str, Any]
"""Tensors and plain values by name: what one saved file holds."""
LIBRARIES = ("torch", "torchvision", "numpy", "scipy", "scikit-learn", "pillow", "lightning", "timm")
"""A new version of any of these may change a result."""
PACKAGE = Path(__file__).parent
PRESENTATION_CODE = (
    "cli",
    "labelling",
    "experiment/colours.py",
    "experiment/curves.py",
    "experiment/dashboard.py",
    "experiment/drawing.py",
    "experiment/intervals.py",
    "experiment/layout.py",
    "experiment/report",
    "experiment/statistics.py",
    "experiment/styles.py",
    "experiment/summary.py",
    "experiment/tracking",
    "experiment/wandb_runs.py",
)
"""The parts of cpal that no result of a job passes through, so that editing them keeps the cache."""

_caching = ContextVar("caching", default=True)


def digest(*parts: Any) -> str:
    """A short hash of bytes, tensors and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        content: bytes | memoryview
        if isinstance(part, Tensor):
            state.update(f"{part.dtype}{tuple(part.shape)}".encode())
            content = part.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
        elif isinstance(part, bytes):
            content = part
        else:
            content = json.dumps(part, sort_keys=True, default=str).encode()
        state.update(len(content).to_bytes(8))  # so that ("ab", "c") differs from ("a", "bc")
        state.update(content)
    return state.hexdigest()[:32]


@cache
def code_digest() -> str:
    """A hash of the numerical libraries' versions, and of the code of cpal's that a job's results depend on."""
    sources = [path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")) if affects_results(path)]
    return digest([version(name) for name in LIBRARIES], _cached_syntax_digest(sources))


def _cached_syntax_digest(sources: list[bytes]) -> str:
    """One hash of the `syntax_digest` of all sources. Parsing takes 0.2 s, so a file in the cache keeps the last."""
    text_hash = digest(sys.version, *sources)
    path = cache_folder() / "syntax.txt"
    with suppress(OSError, ValueError):
        stored_text_hash, stored_syntax_hash = path.read_text(encoding="ascii").split()
        if stored_text_hash == text_hash:
            return stored_syntax_hash
    syntax_hash = digest([syntax_digest(source) for source in sources])
    if _caching.get():
        with suppress(OSError), atomic(path) as scratch:
            scratch.write_text(f"{text_hash} {syntax_hash}", encoding="ascii")
    return syntax_hash


def affects_results(path: Path) -> bool:
    """Whether a file is code of cpal's that `code_digest` covers."""
    only_presents = any(path.is_relative_to(PACKAGE / part) for part in PRESENTATION_CODE)
    return path.is_relative_to(PACKAGE) and not only_presents


def syntax_digest(source: bytes) -> str:
    """A hash of Python code that ignores comments and layout, and docstrings too unless the code reads one.

    >>> syntax_digest(b"x = (1)  # one") == syntax_digest(b"'A docstring.'\\nx=1") != syntax_digest(b"x = 2")
    True
    """
    tree = ast.parse(source)
    reads_docstrings = re.search(rb"\b(_{2}doc_{2}|get[d]oc)\b", source)  # spelt so as not to match this file
    if not reads_docstrings:
        _drop_docstrings(tree)
    return digest(ast.dump(tree, annotate_fields=False).encode())


def _drop_docstrings(node: ast.AST) -> None:
    body = getattr(node, "body", [])
    body[:] = [statement for statement in body if not _is_bare_constant(statement)]
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.excepthandler | ast.match_case):
            _drop_docstrings(child)


def _is_bare_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def save_record(record: Record, path: Path) -> None:
    """Write tensors and plain values in a form that loads without running code, with a checksum for each part."""
    require(not path.is_dir(), f"{path} is a folder. Give the name of a file.")
    buffer = io.BytesIO()  # torch's own writer would turn a full disk into an obscure RuntimeError
    previous_setting = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        torch.save(record, buffer)
    finally:
        torch.serialization.set_crc32_options(previous_setting)
    with atomic(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def load_record(path: Path) -> Record | None:
    """What `save_record` wrote, or None if the file is missing or holds something else. Damage is an error."""
    try:
        with path.open("rb") as file:
            _require_intact(file)
            record = torch.load(file, map_location="cpu", weights_only=True, mmap=False)
    except InputError:
        raise
    except OSError, RuntimeError, EOFError, KeyError, IndexError, ValueError, pickle.UnpicklingError:
        return None
    return record if isinstance(record, dict) else None


def _require_intact(file: IO[bytes]) -> None:
    """Verify the checksums of a `torch.save` file: a zip archive whose CRC-32s torch writes, but never reads."""
    try:
        with zipfile.ZipFile(file) as archive:
            # torch may take a part with attributes for a folder, and leave its tensor's memory as it found it.
            has_attributes = any(part.external_attr for part in archive.infolist())
            is_intact = not has_attributes and archive.testzip() is None
    except Exception:  # a damaged header can fail anywhere in the reader
        is_intact = False
    require(is_intact, f"{file.name} is damaged, or is not a saved file of cpal's. Restore it from a copy.")
    file.seek(0)


@dataclass(frozen=True)
class Store:
    """A folder with one record for each key. Writes are renames, so parallel jobs need no lock.

    Args:
        folder: where the files go. With None, nothing is stored and nothing is found.
        ignore_write_errors: whether work goes on when the folder is full or read-only.
    """

    folder: Path | None
    ignore_write_errors: bool = False

    def get(self, key: str) -> Record | None:
        """The stored record, or None if it is missing or damaged."""
        if self.folder is None:
            return None
        path = self.folder / f"{key}.pt"
        with suppress(OSError):
            os.utime(path)  # marks it as recently used, for `trim`
        try:
            return load_record(path)
        except InputError:
            return None

    def with_prefix(self, prefix: str) -> Iterator[Record]:
        """Every record whose key starts with `prefix-`."""
        if self.folder is None:
            return
        for path in sorted(self.folder.glob(f"{prefix}-*.pt")):
            record = self.get(path.stem)
            if record:
                yield record

    def put(self, key: str, record: Record) -> None:
        if self.folder is None:
            return
        try:
            save_record(record, self.folder / f"{key}.pt")
        except OSError:
            if not self.ignore_write_errors:
                raise

    def remember(self, key: str, compute: Callable[[], Record], what: str) -> Record:
        """The stored record, or else a computed one, which is stored for next time. `what` names it in the log."""
        record = self.get(key)
        if record is not None:
            log.info("Reused %s from the cache.", what)
            return record
        record = compute()
        self.put(key, record)
        return record

    def trim(self, limit_bytes: float) -> None:
        """Delete the least recently used files until the rest fit."""
        if self.folder is None:
            return
        stats = {}
        for path in self.folder.glob("*.pt"):
            with suppress(FileNotFoundError):  # another job is trimming too
                stats[path] = path.stat()
        total_bytes = 0
        for path in sorted(stats, key=lambda path: stats[path].st_mtime, reverse=True):
            total_bytes += stats[path].st_size
            if total_bytes > limit_bytes:
                path.unlink(missing_ok=True)


def cache_folder() -> Path:
    """cpal's folder in the user's cache; `XDG_CACHE_HOME` moves it."""
    return platformdirs.user_cache_path("cpal")


def user_cache() -> Store:
    """The store that all of a user's jobs share. It stores nothing while `caching` has turned it off."""
    folder = cache_folder() / "store" if _caching.get() else None
    return Store(folder, ignore_write_errors=True)


@contextmanager
def caching(enabled: bool, limit_bytes: float) -> Iterator[None]:
    """Turn the user's cache on or off for a job, and bring it within its size afterwards."""
    token = _caching.set(enabled)
    try:
        yield
    finally:
        with suppress(OSError):
            user_cache().trim(limit_bytes)
        _caching.reset(token)
