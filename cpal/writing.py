"""Write files whole, and text that a spreadsheet will not run."""

import csv
import io
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

FORMULA_START = r"[=+\-@\t\r']"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path that replaces `path` on success, so no reader ever sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def csv_text(rows: Iterable[Sequence[str]]) -> str:
    """A cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text).writerows([re.sub(f"^(?={FORMULA_START})", "'", cell) for cell in row] for row in rows)
    return text.getvalue()


def unescape(cell: str) -> str:
    """Undo that.

    >>> unescape("'=1"), unescape("'tis")
    ('=1', "'tis")
    """
    return re.sub(f"^'(?={FORMULA_START})", "", cell)
