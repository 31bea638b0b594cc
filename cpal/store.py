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
LIBRARIES = ("torch", "torchvision", "numpy", "scipy", "scikit-learn", "pillow", "lightning", "timm")
PACKAGE = Path(__file__).parent
PRESENTATION = (
    "cli.py",
    "labelling",
    "experiment/curves.py",
    "experiment/dashboard.py",
    "experiment/drawing.py",
    "experiment/intervals.py",
    "experiment/report",
    "experiment/statistics.py",
    "experiment/summary.py",
    "experiment/tracking.py",
)
"""The parts of cpal that no result of a job passes through."""

_caching = ContextVar("caching", default=True)


def digest(*parts: Any) -> str:
    """A short hash of bytes, tensors and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        content: bytes | memoryview
        if isinstance(part, Tensor):
            state.update(f"{part.dtype}{tuple(part.shape)}".encode())
            content = part.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
        else:
            content = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=str).encode()
        state.update(len(content).to_bytes(8))
        state.update(content)
    return state.hexdigest()[:32]


@cache
def code_digest() -> str:
    """Changes whenever a numerical library does, or code of cpal's that a job's results depend on."""
    sources = [path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")) if shapes_results(path)]
    return digest([version(name) for name in LIBRARIES], _remembered_syntax(sources))


def _remembered_syntax(sources: list[bytes]) -> str:
    """Parsing them takes a fifth of a second, so the cache keeps the last answer."""
    question = digest(sys.version, *sources)
    memo = cache_folder() / "syntax.txt"
    with suppress(OSError, ValueError):
        asked, answer = memo.read_text(encoding="ascii").split()
        if asked == question:
            return answer
    answer = digest([syntax_digest(source) for source in sources])
    if _caching.get():
        with suppress(OSError), atomic(memo) as scratch:
            scratch.write_text(f"{question} {answer}", encoding="ascii")
    return answer


def shapes_results(path: Path) -> bool:
    """Whether `code_digest` covers a file."""
    return path.is_relative_to(PACKAGE) and not any(path.is_relative_to(PACKAGE / part) for part in PRESENTATION)


def syntax_digest(source: bytes) -> str:
    """Of Python code without its comments and layout, and without its docstrings unless it reads one.

    >>> syntax_digest(b"x = (1)  # one") == syntax_digest(b"'A docstring.'\\nx=1") != syntax_digest(b"x = 2")
    True
    """
    tree = ast.parse(source)
    if not re.search(rb"\b(_{2}doc_{2}|get[d]oc)\b", source):  # spelt so as not to match itself
        _drop_docstrings(tree)
    return digest(ast.dump(tree, annotate_fields=False).encode())


def _drop_docstrings(node: ast.AST) -> None:
    body = getattr(node, "body", [])
    body[:] = [each for each in body if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))]
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.excepthandler | ast.match_case):
            _drop_docstrings(child)


def save_record(record: Record, path: Path) -> None:
    """Write tensors and plain values in a form that loads without running code, with a checksum for each part."""
    buffer = io.BytesIO()  # torch's own writer would turn a full disk into an obscure RuntimeError
    checksums = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        torch.save(record, buffer)
    finally:
        torch.serialization.set_crc32_options(checksums)
    with atomic(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def load_record(path: Path) -> Record | None:
    """What `save_record` wrote, or None if the file is missing or holds something else. Damage is an error."""
    try:
        with path.open("rb") as file:
            require_whole(file)
            record = torch.load(file, map_location="cpu", weights_only=True, mmap=False)
    except InputError:
        raise
    except (OSError, RuntimeError, EOFError, KeyError, IndexError, ValueError, pickle.UnpicklingError):
        return None
    return record if isinstance(record, dict) else None


def require_whole(file: IO[bytes]) -> None:
    """A file of torch's is a zip archive with a CRC-32 for each part, which torch writes but never reads."""
    try:
        with zipfile.ZipFile(file) as archive:
            # torch may take a part with attributes for a folder, and leave its tensor's memory as it found it.
            is_whole = not any(part.external_attr for part in archive.infolist()) and archive.testzip() is None
    except Exception:  # a damaged header can fail anywhere in the reader
        is_whole = False
    require(is_whole, f"{file.name} is damaged, or is not a saved file of cpal's. Restore it from a copy.")
    file.seek(0)


@dataclass(frozen=True)
class Store:
    """A folder with one file for each key. Writes are renames, so parallel jobs need no lock."""

    folder: Path | None
    """None stores nothing."""
    optional: bool = False
    """Whether work goes on when the folder is full or read-only."""

    def get(self, key: str) -> Record | None:
        if self.folder is None:
            return None
        path = self.folder / f"{key}.pt"
        with suppress(OSError):
            os.utime(path)  # marks it as recently used
        with suppress(InputError):  # what is damaged is computed again
            return load_record(path)
        return None

    def family(self, prefix: str) -> Iterator[Record]:
        """Every record whose key starts with `prefix-`."""
        for path in sorted(self.folder.glob(f"{prefix}-*.pt")) if self.folder else ():
            if record := self.get(path.stem):
                yield record

    def put(self, key: str, record: Record) -> None:
        if self.folder is not None:
            with suppress(*[OSError] * self.optional):
                save_record(record, self.folder / f"{key}.pt")

    def remember(self, key: str, compute: Callable[[], Record], what: str) -> Record:
        """The stored record, or a fresh one that is stored for next time."""
        if (record := self.get(key)) is not None:
            log.info("Reused %s from the cache.", what)
            return record
        record = compute()
        self.put(key, record)
        return record

    def trim(self, limit_bytes: float) -> None:
        """Delete the least recently used files until the rest fit."""
        files = []
        for path in self.folder.glob("*.pt") if self.folder else ():
            with suppress(FileNotFoundError):  # another job is trimming too
                files.append((path.stat(), path))
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            limit_bytes -= status.st_size
            if limit_bytes < 0:
                path.unlink(missing_ok=True)


def cache_folder() -> Path:
    """cpal's folder in the user's cache; `XDG_CACHE_HOME` moves it."""
    return platformdirs.user_cache_path("cpal")


def user_cache() -> Store:
    """The store that all of a user's jobs share."""
    return Store(cache_folder() / "store" if _caching.get() else None, optional=True)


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
