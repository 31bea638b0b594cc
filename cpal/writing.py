"""Write files atomically, and CSV text that a spreadsheet will not run as formulas."""

import csv
import io
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

FORMULA_START = r"[=+\-@\t\r']"
"""The characters that can start a formula, and the apostrophe that escapes them."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` on success, so no reader ever sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def csv_text(rows: Iterable[Sequence[str]]) -> str:
    """The rows as CSV. A cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in rows:
        writer.writerow([re.sub(f"^(?={FORMULA_START})", "'", cell) for cell in row])
    return text.getvalue()


def unescape(cell: str) -> str:
    """Remove the apostrophe that `csv_text` puts before a formula.

    >>> unescape("'=1"), unescape("'tis")
    ('=1', "'tis")
    """
    return re.sub(f"^'(?={FORMULA_START})", "", cell)
