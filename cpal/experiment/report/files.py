"""Keep a report's folder free of an earlier report's figures and tables, and leave the user's files alone."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cpal.writing import atomic

PAGE = "index.html"
RECORD = ".written"
"""Has a line for each figure and table that cpal wrote: the digest of its content, and its path."""

_STEM = r"[a-z0-9_]*_(?!20[0-9]{6})[0-9a-f]{8}"  # the user's own names may end in a date
_TABLES = "accuracy|balanced_accuracy|against_random|against_rivals|efficiency|sets"
UNRECORDED = rf"figures/{_STEM}_(curves|heat_map|picks|gamma)\.(png|pdf)|tables/{_STEM}_({_TABLES})\.(csv|tex)"
"""The files of the versions that kept no record."""


@contextmanager
def replacing_earlier_files(out: Path) -> Iterator[list[Path]]:
    """Yield a list for the paths that are written. On success, remove the other files of earlier reports."""
    earlier = _earlier_files(out)
    written: list[Path] = []
    try:
        yield written
        for path in earlier.difference(written):
            path.unlink(missing_ok=True)
    finally:  # after an interruption, the next report removes the files of both
        lines = [_record_line(path) for path in sorted(earlier.union(written)) if path.is_file()]
        if lines:
            with atomic(out / RECORD) as scratch:
                scratch.write_text("\n".join(lines), encoding="utf-8")


def _earlier_files(out: Path) -> set[Path]:
    """A recorded file that was changed since is the user's."""
    present = [path for path in (*out.glob("figures/*"), *out.glob("tables/*")) if path.is_file()]
    if (out / RECORD).is_file():
        lines = set(_text_of(out / RECORD).splitlines())
        names = {line.partition(" ")[2] for line in lines}
        return {path for path in present if _name(path) in names and _record_line(path) in lines}

    page = _text_of(out / PAGE) if (out / PAGE).is_file() else ""
    if "<title>cpal report</title>" not in page:
        return set()
    pattern = UNRECORDED + (r"|tables/table5\.(csv|tex)" if "Table 5: CPAL-LR" in page else "")
    return {path for path in present if re.fullmatch(pattern, _name(path))}


def _record_line(path: Path) -> str:
    return f"{hashlib.sha256(path.read_bytes()).hexdigest()} {_name(path)}"


def _name(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")
