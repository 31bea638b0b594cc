"""Write files atomically, and CSV text that a spreadsheet will not run as formulas."""

import csv
import io
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

FORMULA_START = r"[=+\-@\t\r']"
"""The characters that can start a formula, and the apostrophe that escapes them."""
SCRATCH_NAME = re.compile(r"\.[0-9a-f]{32}\.partial(\.[^.]*)?")
"""What a kill leaves of `atomic`."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` on success, so no reader ever sees half a file.

    As with plain writing, a link is followed, and a file keeps its permissions.
    """
    target = path.resolve() if path.is_file() or not path.exists() else path  # a linked device is never replaced
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        if target.is_file():
            scratch.touch(mode=0o600)  # the file may be private
        yield scratch
        with suppress(OSError):  # there is no file yet, or its disk knows no permissions
            shutil.copymode(target, scratch)
        scratch.replace(target)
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
