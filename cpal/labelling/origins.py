"""Name the origin of a file's rows, and remember what each origin said last."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cpal.labelling.answer import Answer, Origin
from cpal.labelling.classes import canonical
from cpal.labelling.project import Project
from cpal.labelling.rows import Row
from cpal.labelling.state import State
from cpal.labelling.store import SaidRow
from cpal.writing import unescape

SHEET_MARK = re.compile(r"(?P<token>[a-z]{12})-(?P<save>\d{1,9})-(?P<named>\d{1,15})")
"""A browser's token for one sheet, the number of the save, and `Classes.last_renamed` when the answer was given."""


@dataclass(frozen=True)
class LabelFile:
    name: str
    """As an origin."""
    was_added: bool
    written: int
    """The earliest time at which a file is known to have had this content, in milliseconds."""

    def origin(self, row: Row, batch: int | None) -> Origin:
        """`batch` is the one that the row names. An image's answers to two batches are not one that has changed."""
        name = self.name
        version = ""
        mark = SHEET_MARK.fullmatch(canonical(row.sheet))
        if mark:
            name = f"sheet {mark['token']}"
            version = mark["save"].zfill(9)
        elif row.annotator and row.created:  # each export has another file name, and repeats the earlier ones
            name = escaped(f"annotation {row.created}")
            version = escaped(row.time or row.created)
        if batch:
            name = f"batch {batch}, {name}"
        return Origin(name, version, wording(row.label), is_sheet=bool(mark), was_added=self.was_added)

    def time_of(self, row: Row) -> int:
        """A time at which the row's label meant what its author meant, in milliseconds."""
        if mark := SHEET_MARK.fullmatch(canonical(row.sheet)):
            return int(mark["named"])
        if row.annotator:
            with suppress(ValueError, OverflowError, OSError):
                return min(self.written, int(datetime.fromisoformat(row.time).timestamp() * 1000))
        return self.written


def register_file(project: Project, path: Path, content: bytes) -> LabelFile:
    """Note that a file is being added. Renaming it changes neither its content nor its time."""
    sha256 = hashlib.sha256(content).hexdigest()
    modified = path.stat().st_mtime_ns
    earlier = project.store.times_of_label_file(sha256)
    project.store.add_label_file(sha256, modified)
    return LabelFile(_file_name(project, path), modified in earlier, written=min([modified, *earlier]) // 10**6)


def _file_name(project: Project, path: Path) -> str:
    """Relative if the file is in the project's folder, which may move."""
    path = path.resolve()
    folder = project.folder.resolve()
    if path.is_relative_to(folder):
        path = path.relative_to(folder)
    return escaped(f"file {path.as_posix()}")


def wording(label: str) -> str:
    return canonical(unescape(label))


def remember_said(project: Project, answers: Iterable[Answer]) -> None:
    rows = [
        SaidRow(origin.name, answer.person, answer.item, answer.label, origin.wording, origin.version)
        for answer in answers
        if (origin := answer.origin)
    ]
    # A plain file holds all that its origin says now. The others may come in pieces, and in any order.
    project.store.forget_said({(row.origin, row.person) for row in rows if not row.version})
    project.store.add_said(rows)


def remember_export(project: Project, state: State, path: Path) -> None:
    """So that only the edited rows of an export are news, however old it is when it is added."""
    name = _file_name(project, path)
    wordings = {label: canonical(class_name) for label, class_name in state.classes.names.items()}
    with project.transaction():
        project.store.forget_said([(name, "")])
        project.store.add_said(
            SaidRow(name, "", item, label, wordings[label], "") for item, label in state.labels.items()
        )


def escaped(text: str) -> str:
    """In ASCII, since a file's name need not be Unicode."""
    return ascii(text)[1:-1]  # without the quotation marks


def unescaped(text: str) -> str:
    r"""
    >>> unescaped(escaped("C:\\né.csv"))
    'C:\\né.csv'
    """
    return text.encode().decode("unicode_escape")
