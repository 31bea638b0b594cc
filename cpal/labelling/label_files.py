"""Read answers from a spreadsheet or a Label Studio export."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit
from python_calamine import CalamineError, CalamineWorkbook

from cpal.errors import InputError, require
from cpal.labelling.classes import CANT_TELL, canonical, tidy
from cpal.labelling.label_studio import CONTROL, ID_KEY

MAX_FILE_BYTES = 2**28
HEADER_WITHIN = 100
"""How many rows are searched for the header."""
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""Of a zip archive (.xlsx, .ods), and of an old .xls file."""
JSON_START = re.compile(r'\s*(\[\s*[{\]]|\{\s*")')
NEXT_ROWS_ID = re.compile(r"[\r\n]\"?\w{6}-\d{5}")
"""A line break and an id, which lie in a cell only if an open quotation mark has swallowed the next row."""
COLUMNS = {
    "id": (ID_KEY, "id"),
    "path": ("path", "file", "filename", "file_name", "file_path", "filepath", "image"),
    "label": ("label", "labels", "class", "category"),
    "source": ("source",),
    "annotator": ("annotator",),
    "time": ("updated_at",),
}
"""The headers that each field of a `Row` is read from, in order of preference."""
Table = list[list[str]]


@dataclass(frozen=True)
class Row:
    """One answer as it was written. A blank label is no answer."""

    place: str
    """Where it is in the file, for error messages."""
    id: str = ""
    path: str = ""
    label: str = ""
    source: str = ""
    annotator: str = ""
    time: str = ""

    @property
    def is_answer(self) -> bool:
        """The model's own labels in an export must never come back as a person's."""
        return bool(self.label) and canonical(self.source) != "model"


def read_rows(path: Path) -> list[Row]:
    """The rows of a CSV, of every sheet of a workbook, or of a JSON export. The content tells which it is."""
    require(path.is_file(), "there is no such file.")
    require(path.stat().st_size <= MAX_FILE_BYTES, "it is over 256 MB, which no file of labels should be. Split it.")
    content = path.read_bytes()
    rows = _workbook_rows(content) if content.startswith(WORKBOOK_SIGNATURES) else _text_rows(content)
    if rows is None:
        raise InputError("it is neither plain JSON nor a table with a column named label and one named id or path.")
    return rows


def _workbook_rows(content: bytes) -> list[Row] | None:
    """None if no sheet has a header."""
    sheets = [_table_rows(table, f"sheet {name}, ") for name, table in _sheets(content)]
    with_header = [rows for rows in sheets if rows is not None]
    return list(chain.from_iterable(with_header)) if with_header else None


def _text_rows(content: bytes) -> list[Row] | None:
    """From JSON, or from a table with the first delimiter that gives a header; None if none does."""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if JSON_START.match(text):
        return list(_task_rows(text))
    csv.field_size_limit(MAX_FILE_BYTES)  # Label Studio's exports can hold whole pictures
    for delimiter in ",;\t|":
        table = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
        rows = _table_rows(table, "")
        if rows is not None:
            return rows
    return None


def _sheets(content: bytes) -> list[tuple[str, Table]]:
    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            unpacked = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist())
            require(unpacked <= MAX_FILE_BYTES, "it unpacks to over 256 MB. Save it as CSV.")
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {}
        for name in book.sheet_names:
            sheets[name] = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"it cannot be read as a workbook ({error}). Save it as CSV.") from None
    return [(name, _as_text(sheet)) for name, sheet in sheets.items()]


def _as_text(sheet: list[list[Any]]) -> Table:
    return [list(map(_text, row)) for row in sheet]


def _text(value: Any) -> str:
    """A cell as a person typed it. A workbook stores the whole number 1 as 1.0."""
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _columns(cells: list[str]) -> dict[str, int] | None:
    """The column of each field of a `Row`, if these cells are a header."""
    headers = [_header_name(cell) for cell in cells]
    header_of_field = {}
    for field, options in COLUMNS.items():
        present = [option for option in options if option in headers]
        if present:
            header_of_field[field] = present[0]
    label = header_of_field.get("label")
    names_items = "id" in header_of_field or "path" in header_of_field
    from_label_studio = header_of_field.get("id") == ID_KEY  # its export has no label column until one is given
    is_header = from_label_studio or (label and names_items)
    if not is_header:
        return None
    if label:
        require(headers.count(label) == 1, f"two columns are named {label}. Keep one.")
    return {field: headers.index(header) for field, header in header_of_field.items()}


def _header_name(cell: str) -> str:
    """As `COLUMNS` spells it.

    >>> _header_name("*File name:")
    'file_name'
    """
    start = cell[:40]  # longer than any header, while a cell may hold a whole picture
    return re.sub(r"[ -]", "_", canonical(start).strip("*:#' "))


def _table_rows(table: Table, sheet: str) -> list[Row] | None:
    """The rows below the header, or None if there is none. `sheet` starts each row's place."""
    for index, cells in enumerate(table[:HEADER_WITHIN]):
        if columns := _columns(cells):
            return _rows_below(table, index, columns, sheet)
    return None


def _rows_below(table: Table, header_index: int, columns: dict[str, int], sheet: str) -> list[Row]:
    rows = []
    for index in range(header_index + 1, len(table)):
        cells = table[index]
        place = f"{sheet}row {index + 1}"
        has_open_quote = any(NEXT_ROWS_ID.search(cell) for cell in cells)
        require(not has_open_quote, f"{place} has a quotation mark that is never closed. Remove it.")
        if cells == table[header_index]:  # files that were pasted together repeat the header
            continue
        values = {field: cells[column].strip() for field, column in columns.items() if column < len(cells)}
        label = values.pop("label", "")
        require(not label.startswith('{"choices"'), f"{place} has several labels. Keep one.")
        rows.append(Row(place, label=tidy(label), **values))
    return rows


def _task_rows(text: str) -> Iterator[Row]:
    try:
        tasks = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not whole JSON ({error}). Export it again.") from None
    if not isinstance(tasks, list):
        tasks = [tasks]
    for number, task in enumerate(tasks, 1):
        try:
            place = f"task {task.get('id', number)}"
            if "data" in task:
                yield from _json_rows(task, place)
            else:
                yield _json_min_row(task, place)
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"task {number} has no {ID_KEY}, or is not from a Label Studio export.") from None


def _json_min_row(record: dict[str, Any], place: str) -> Row:
    """From a record of Label Studio's JSON-MIN export."""
    value = record.get(CONTROL)
    label = _single_label(value["choices"], place) if isinstance(value, dict) else tidy(_text(value))
    annotator = _text(record.get("annotator"))
    return Row(place, _text(record[ID_KEY]), label=label, annotator=annotator, time=_text(record.get("updated_at")))


def _json_rows(task: dict[str, Any], place: str) -> list[Row]:
    """From a task of Label Studio's JSON export: a row for each annotation with a label, or else a single one."""
    item_id = _text(task["data"][ID_KEY])
    rows = []
    skipped = False
    for annotation in task.get("annotations") or task.get("completions") or ():
        if annotation.get("was_cancelled") or annotation.get("skipped"):
            skipped = True
            continue
        label = _annotation_label(annotation, place)
        person = annotation.get("completed_by")
        if isinstance(person, dict):
            person = person.get("id")
        if label:
            time = _text(annotation.get("updated_at"))
            rows.append(Row(place, item_id, label=label, annotator=_text(person), time=time))
    if rows:
        return rows
    return [Row(place, item_id, label=CANT_TELL if skipped else "")]


def _annotation_label(annotation: dict[str, Any], place: str) -> str:
    results = annotation.get("result") or ()
    with_choices = [result for result in results if "choices" in result["value"]]
    ours = [result for result in with_choices if canonical(_text(result.get("from_name"))) == CONTROL]
    require(ours or not with_choices, f"{place} has choices, but none named {CONTROL}. Use cpal's label-studio.xml.")
    choices = []
    for result in ours:
        choices.extend(result["value"]["choices"])
    return _single_label(choices, place)


def _single_label(choices: list[Any], place: str) -> str:
    require(len(choices) <= 1, f"{place} has several labels. Keep one.")
    return tidy(_text(choices[0])) if choices else ""
