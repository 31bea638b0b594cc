"""Read answers from a spreadsheet or a Label Studio export."""

import csv
import io
import re
import zipfile
from itertools import chain
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit
from python_calamine import CalamineError, CalamineWorkbook

from cpal.errors import InputError, require
from cpal.labelling.classes import tidy
from cpal.labelling.columns import find_columns
from cpal.labelling.rows import Row, cell_text
from cpal.labelling.task_rows import task_rows

MAX_FILE_BYTES = 2**28
HEADER_WITHIN = 100
"""How many rows are searched for the header."""
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""Of a zip archive (.xlsx, .ods), and of an old .xls file."""
JSON_START = re.compile(r'\s*(\[\s*[{\]]|\{\s*")')
NEXT_ROWS_ID = re.compile(r"[\r\n]\"?\w{6}-\d{5}")
"""A line break and an id, which lie in a cell only if an open quotation mark has swallowed the next row."""
Table = list[list[str]]


def read_rows(path: Path) -> list[Row]:
    return parse_rows(read_content(path))


def read_content(path: Path) -> bytes:
    require(path.is_file(), "there is no such file.")
    require(path.stat().st_size <= MAX_FILE_BYTES, "it is over 256 MB, which no file of labels should be. Split it.")
    return path.read_bytes()


def parse_rows(content: bytes) -> list[Row]:
    """The rows of a CSV, of every sheet of a workbook, or of a JSON export. The content tells which it is."""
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
        return task_rows(text)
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
    return [list(map(cell_text, row)) for row in sheet]


def _table_rows(table: Table, sheet: str) -> list[Row] | None:
    """The rows below the header, or None if there is none. `sheet` starts each row's place."""
    for index, cells in enumerate(table[:HEADER_WITHIN]):
        next_row = next(filter(any, table[index + 1 : index + HEADER_WITHIN]), [])
        if columns := find_columns(cells, next_row):
            return _rows_below(table, index, columns, sheet)
    return None


def _rows_below(table: Table, header_index: int, columns: dict[str, int], sheet: str) -> list[Row]:
    rows = []
    for index in range(header_index + 1, len(table)):
        cells = table[index]
        place = f"{sheet}row {index + 1}"
        has_open_quote = any(NEXT_ROWS_ID.search(cell) for cell in cells)
        require(not has_open_quote, f"{place} has a quotation mark that is never closed. Remove it.")
        # Files that were pasted together repeat the header, and one batch may have more columns than another.
        if "label" in cells and (other_columns := find_columns(cells)):
            columns = other_columns
        elif cells != table[header_index]:
            rows.append(_row(cells, columns, place))
    return rows


def _row(cells: list[str], columns: dict[str, int], place: str) -> Row:
    values = {field: cells[column].strip() if column < len(cells) else "" for field, column in columns.items()}
    label = values.pop("label", "")
    require(not label.startswith('{"choices"'), f"{place} has several labels. Keep one.")
    return Row.of(place, tidy(label), values)
