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

RELEASED_FILES = (
    r"figures/{0}_(curves|heat_map|picks|gamma)\.(png|pdf)"
    r"|tables/{0}_(accuracy|against_random|against_rivals|efficiency|sets)\.(csv|tex)"
)
"""Those of one section of cpal 0.1.0, which kept no record. Its page gives each section's stem."""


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
    patterns = [RELEASED_FILES.format(stem) for stem in re.findall(r"start with <code>(\w+)</code>", page)]
    patterns += [r"tables/table5\.(csv|tex)"] if "Table 5: CPAL-LR" in page else []
    return {path for path in present if re.fullmatch("|".join(patterns), _name(path))}


def _record_line(path: Path) -> str:
    return f"{hashlib.sha256(path.read_bytes()).hexdigest()} {_name(path)}"


def _name(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")
