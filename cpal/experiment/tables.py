"""Write a run's CSV files, and read them back even after a spreadsheet has saved them again."""

import csv
import io
from pathlib import Path

import pandas as pd
from bs4 import UnicodeDammit

from cpal.errors import InputError, require
from cpal.writing import FORMULA_START, atomic

RUN_KEYS = ["strategy", "setting", "seed", "acquired"]
"""The columns that identify a row of `results.csv`."""
ACCURACY_COLUMNS = ["accuracy", "balanced_accuracy", "validation_accuracy"]
SET_COLUMNS = ["gamma", "epsilon", "val_e", "sin_p", "avg_c", "empty", "coverage", "set_size"]
SELECTION_COLUMNS = ["eta", "eta_scale", "lam", "in_grid", "unweighted", "residual", "select_seconds"]
RESULT_COLUMNS = ["data", "learner", *RUN_KEYS, "labels", *ACCURACY_COLUMNS, *SET_COLUMNS, *SELECTION_COLUMNS]
COLUMNS = {
    "results.csv": RESULT_COLUMNS,
    "picks.csv": ["data", *RUN_KEYS, "rank", "id", "label"],
    "sets.csv": ["data", *RUN_KEYS, *SET_COLUMNS],
    "points.csv": ["x", "y", "seed", "id", "label"],
}
"""The columns that are read from each file. Any others are ignored."""
OPTIONAL_COLUMNS = ["coverage", "set_size"]
"""Runs of cpal 0.1.0 lack these; `with_coverage` derives them."""

TEXT_COLUMNS = ["data", "learner", "strategy", "setting", "id", "label"]
INTEGER_COLUMNS = ["seed", "acquired", "labels", "rank"]
FRACTION_COLUMNS = [*ACCURACY_COLUMNS, "gamma", "epsilon", "val_e", "sin_p", "avg_c", "empty", "coverage"]
NEVER_BLANK = [*INTEGER_COLUMNS, "accuracy", "x", "y"]
BOOLEANS = {"true": True, "1": True, "false": False, "0": False}

DELIMITERS = ",;\t|"
HEADER_WITHIN = 100
"""How many lines from the top are searched for the header."""


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.replace(f"^({FORMULA_START})", r"'\1", regex=True)
    with atomic(path) as scratch:
        safe.to_csv(scratch, index=False, errors="backslashreplace")


def read_csv(path: Path) -> pd.DataFrame:
    """Read one of the files in `COLUMNS`, and check every cell. Names such as `01` stay text."""
    cells = _read_cells(path)
    columns = {name: _parse_column(cells[name], path) for name in cells}
    return pd.DataFrame(columns).reset_index(drop=True)


def with_coverage(table: pd.DataFrame, classes: int) -> pd.DataFrame:
    """A table of set metrics with `coverage` and `set_size`. If one is missing, it follows from ValE or AvgC."""
    table = table.copy()
    derived = {"coverage": 1 - table["val_e"], "set_size": classes * table["avg_c"]}
    for name, values in derived.items():
        if name not in table:
            previous = SET_COLUMNS[SET_COLUMNS.index(name) - 1]
            table.insert(list(table).index(previous) + 1, name, values)
    return table


def arm_names(table: pd.DataFrame) -> pd.Series:
    """Each row's strategy with its setting, such as "cpal_lr lam=2"."""
    return (table["strategy"] + " " + table["setting"]).str.strip()


def _read_cells(path: Path) -> pd.DataFrame:
    """The text in the file's known columns, indexed by each row's number in a spreadsheet."""
    require(path.is_file(), f"{path} is missing.")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    require("\0" not in text, f"{path} is damaged: it holds more than text.")
    try:
        rows = _rows_from_header_on(text, COLUMNS[path.name])
    except csv.Error as error:
        raise InputError(f"{path} is cut off or damaged ({error}).") from None
    require(rows, f"{path} is empty.")

    header = _column_names(rows.pop(min(rows)))
    columns = [name for name in COLUMNS[path.name] if name in header or name not in OPTIONAL_COLUMNS]
    for name in columns:
        require(header.count(name) == 1, f"{path} needs one column {name} in its header, and has {header.count(name)}.")
    require(rows, f"{path} has no rows.")
    last_row = max(rows)
    ends_whole = text.endswith(("\n", "\r")) or len(rows[last_row]) >= len(header)
    require(ends_whole, f"{path} is cut off in row {last_row}.")

    cells = pd.DataFrame(list(rows.values()), index=list(rows)).fillna("")
    too_long = cells.iloc[:, len(header) :].ne("").any(axis=1)
    require(not too_long.any(), f"{path}, row {too_long.idxmax()}: there are more cells than columns.")
    cells = cells.reindex(columns=range(len(header)), fill_value="").set_axis(header, axis=1)
    return cells[columns]


def _rows_from_header_on(text: str, columns: list[str]) -> dict[int, list[str]]:
    """The header and the rows below it that are not blank, by row number."""
    lines = io.StringIO(text, newline="").readlines()
    skipped, delimiter = _find_header(lines, columns)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, strict=True)
    return {number: row for number, row in enumerate(reader, skipped + 1) if "".join(row).strip()}


def _find_header(lines: list[str], columns: list[str]) -> tuple[int, str]:
    """The index of the line that names the most of the columns, and its delimiter.

    People put titles and notes above the header, and Excel a line such as `sep=;`. Each line is parsed alone, so that
    a stray quotation mark in a title cannot swallow the header.
    """
    best = (0, DELIMITERS[0])
    most_named = 0
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        for delimiter in DELIMITERS:
            [cells] = csv.reader([line], delimiter=delimiter)
            named = len(set(columns).intersection(_column_names(cells)))
            if named > most_named:
                best = (index, delimiter)
                most_named = named
    return best


def _column_names(header: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in header]


def _parse_column(cells: pd.Series, path: Path) -> pd.Series:
    """Turn one column's text into values of its type."""
    if cells.name not in ("id", "label"):  # spaces in these may be part of a file's or a class's name
        cells = cells.str.strip()
    if cells.name in TEXT_COLUMNS:
        return cells.str.replace(f"^'({FORMULA_START})", r"\1", regex=True)
    if cells.name == "in_grid":
        _require_all(cells.str.lower().isin(BOOLEANS), cells, path, "True or False")
        return cells.str.lower().map(BOOLEANS)
    if cells.name in INTEGER_COLUMNS:  # 18 digits fit in an int64; a spreadsheet may write 7 as 7.0
        _require_all(cells.str.fullmatch(r"-?[0-9]{1,18}([.,]0*)?"), cells, path, "a whole number")
        return cells.str.replace("[.,]0*", "", regex=True).astype("int64")

    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")  # some spreadsheets write 0,5
    may_be_blank = cells.name not in NEVER_BLANK
    blank = cells.eq("") & may_be_blank
    _require_all(numbers.notna() | blank, cells, path, "a number")
    if cells.name in FRACTION_COLUMNS:
        _require_all(numbers.between(0, 1) | blank, cells, path, "between 0 and 1")
    if cells.name == "set_size":
        _require_all(numbers.ge(0) | blank, cells, path, "0 or more")
    return numbers.astype(float)


def _require_all(valid: pd.Series, cells: pd.Series, path: Path, wanted: str) -> None:
    """Raise an error that names the first cell that is not valid."""
    row = valid.idxmin()
    require(valid.all(), f"{path}, row {row}: {cells.name} must be {wanted}, got {cells[row]!r}.")
