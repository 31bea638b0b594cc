"""Read answers from a spreadsheet or a Label Studio export."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit
from python_calamine import CalamineError, CalamineWorkbook

from cpal.errors import InputError, require
from cpal.labelling.classes import CANT_TELL, fold, tidy
from cpal.labelling.label_studio import CONTROL, ID_KEY

LARGEST_FILE = 2**28
HEADER_WITHIN = 100
COLUMNS = {
    "id": (ID_KEY, "id"),
    "path": ("path", "file", "filename", "file_name", "file_path", "filepath", "image"),
    "label": ("label", "labels", "class", "category"),
    "source": ("source",),
    "annotator": ("annotator",),
    "time": ("updated_at",),
}
Table = list[list[str]]


@dataclass(frozen=True)
class Row:
    """One answer as it was written. A blank label is no answer."""

    place: str
    id: str = ""
    path: str = ""
    label: str = ""
    source: str = ""
    annotator: str = ""
    time: str = ""


def read_rows(path: Path) -> list[Row]:
    require(path.is_file(), "there is no such file.")
    require(path.stat().st_size <= LARGEST_FILE, "it is over 256 MB, which no file of labels should be. Split it.")
    content = path.read_bytes()
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        rows = [each for name, table in _sheets(content) if (each := _table_rows(table, f"sheet {name}, ")) is not None]
    else:
        text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
        if re.match(r'\s*(\[\s*[{\]]|\{\s*")', text):
            return list(_task_rows(text))
        rows = [each for delimiter in ",;\t|" if (each := _delimited_rows(text, delimiter)) is not None][:1]
    require(rows, "it is neither plain JSON nor a table with a column named label and one named id or path.")
    return [row for each in rows for row in each]


def _sheets(content: bytes) -> list[tuple[str, Table]]:
    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            unpacked = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist())
            require(unpacked <= LARGEST_FILE, "it unpacks to over 256 MB. Save it as CSV.")
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"it cannot be read as a workbook ({error}). Save it as CSV.") from None
    return [(name, [[_text(cell) for cell in row] for row in sheet]) for name, sheet in sheets.items()]


def _text(value: Any) -> str:
    return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _delimited_rows(text: str, delimiter: str) -> list[Row] | None:
    """None if no header appears with this delimiter."""
    csv.field_size_limit(LARGEST_FILE)  # Label Studio's exports can hold whole pictures
    table = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
    return _table_rows(table, "")


def _columns(header: list[str]) -> dict[str, int] | None:
    names = [re.sub(r"[ -]", "_", fold(cell[:40]).strip("*:#' ")) for cell in header]
    found = {role: next((name for name in options if name in names), None) for role, options in COLUMNS.items()}
    if not (found["label"] and (found["id"] or found["path"])) and found["id"] != ID_KEY:
        return None
    require(names.count(str(found["label"])) <= 1, f"two columns are named {found['label']}. Keep one.")
    return {role: names.index(name) for role, name in found.items() if name}


def _table_rows(table: Table, sheet: str) -> list[Row] | None:
    headers = ((i, columns) for i, cells in enumerate(table[:HEADER_WITHIN]) if (columns := _columns(cells)))
    start, columns = next(headers, (0, None))
    if columns is None:
        return None
    rows = []
    for number, cells in enumerate(table[start + 1 :], start + 2):
        place = f"{sheet}row {number}"
        swallowed = any(re.search(r"[\r\n]\"?\w{6}-\d{5}", cell) for cell in cells)
        require(not swallowed, f"{place} has a quotation mark that is never closed. Remove it.")
        values = {role: cells[i].strip() for role, i in columns.items() if i < len(cells)}
        if cells != table[start]:  # files that were pasted together repeat the header
            several = values.get("label", "").startswith('{"choices"')
            require(not several, f"{place} has several labels. Keep one.")
            rows.append(Row(place, **values | {"label": tidy(values.get("label", ""))}))
    return rows


def _task_rows(text: str) -> Iterator[Row]:
    try:
        tasks = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not whole JSON ({error}). Export it again.") from None
    for number, task in enumerate(tasks if isinstance(tasks, list) else [tasks], 1):
        try:
            yield from _annotations(task, f"task {task.get('id', number)}")
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"task {number} has no {ID_KEY}, or is not from a Label Studio export.") from None


def _annotations(task: dict[str, Any], place: str) -> Iterator[Row]:
    """A task of a JSON export, or a record of a JSON-MIN one."""
    if "data" not in task:
        label = task.get(CONTROL)
        label = _one(label["choices"], place) if isinstance(label, dict) else tidy(_text(label))
        details = {"annotator": _text(task.get("annotator")), "time": _text(task.get("updated_at"))}
        yield Row(place, _text(task[ID_KEY]), label=label, **details)
        return
    item, rows, skipped = _text(task["data"][ID_KEY]), [], False
    for annotation in task.get("annotations") or task.get("completions") or ():
        if annotation.get("was_cancelled") or annotation.get("skipped"):
            skipped = True
            continue
        given = [each for each in annotation.get("result") or () if "choices" in each["value"]]
        results = [each for each in given if fold(_text(each.get("from_name"))) == CONTROL]
        require(results or not given, f"{place} has choices, but none named {CONTROL}. Use cpal's label-studio.xml.")
        label, person = (
            _one([c for each in results for c in each["value"]["choices"]], place),
            annotation.get("completed_by"),
        )
        person = person.get("id") if isinstance(person, dict) else person
        rows.append(Row(place, item, label=label, annotator=_text(person), time=_text(annotation.get("updated_at"))))
    yield from [row for row in rows if row.label] or [Row(place, item, label=CANT_TELL if skipped else "")]


def _one(choices: list[Any], place: str) -> str:
    require(len(choices) <= 1, f"{place} has several labels. Keep one.")
    return tidy(_text(choices[0])) if choices else ""
