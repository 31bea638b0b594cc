"""The CSV files of a run."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from bs4 import UnicodeDammit

from cpal.errors import InputError, require
from cpal.writing import FORMULA_START, atomic

RUN_KEYS = ["strategy", "setting", "seed", "acquired"]
SET_COLUMNS = ["gamma", "epsilon", "val_e", "sin_p", "avg_c", "empty"]
RESULT_COLUMNS = [
    *["data", "learner", *RUN_KEYS, "labels", "accuracy", "balanced_accuracy", "validation_accuracy", *SET_COLUMNS],
    *["eta", "eta_scale", "lam", "in_grid", "unweighted", "residual", "select_seconds"],
]
COLUMNS = {
    "results.csv": RESULT_COLUMNS,
    "picks.csv": ["data", *RUN_KEYS, "rank", "id", "label"],
    "sets.csv": ["data", *RUN_KEYS, *SET_COLUMNS],
    "points.csv": ["x", "y", "seed", "id", "label"],
}
TEXT_COLUMNS = ["data", "learner", "strategy", "setting", "id", "label"]
WHOLE_NUMBERS = ["seed", "acquired", "labels", "rank"]
SHARES = ["accuracy", "balanced_accuracy", "validation_accuracy", *SET_COLUMNS]
NEVER_BLANK = [*WHOLE_NUMBERS, "accuracy", "x", "y"]
TRUTH = {"true": True, "1": True, "false": False, "0": False}


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.replace(f"^({FORMULA_START})", r"'\1", regex=True)
    with atomic(path) as scratch:
        safe.to_csv(scratch, index=False, errors="backslashreplace")


def read_csv(path: Path) -> pd.DataFrame:
    """One of a run's tables, as cpal wrote it or a spreadsheet saved it again. Names such as `01` stay text."""
    cells = _cells(path, COLUMNS[path.name])
    return pd.DataFrame({name: _parsed(cells[name], path) for name in cells}).reset_index(drop=True)


def arm_names(table: pd.DataFrame) -> pd.Series:
    """Each row's strategy with its setting, as people see it."""
    return (table["strategy"] + " " + table["setting"]).str.strip()


def _cells(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """The text of those columns, indexed by the row's number in a spreadsheet."""
    require(path.is_file(), f"{path} is missing.")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    require("\0" not in text, f"{path} is damaged: it holds more than text.")
    delimiter = max(",;\t", key=text.lstrip()[:60].count)
    try:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
        rows = {number: row for number, row in enumerate(reader, 1) if "".join(row).strip()}
    except csv.Error as error:
        raise InputError(f"{path} is cut off or damaged ({error}).") from None
    require(rows, f"{path} is empty.")
    header = [name.strip().lower() for name in rows.pop(min(rows))]
    for name in columns:
        require(
            header.count(name) == 1, f"{path} needs one column {name} in its first row, and has {header.count(name)}."
        )
    require(rows, f"{path} has no rows.")
    require(
        text.endswith(("\n", "\r")) or len(rows[max(rows)]) >= len(header), f"{path} is cut off in row {max(rows)}."
    )
    cells = pd.DataFrame(list(rows.values()), index=list(rows)).fillna("")
    beyond = cells.iloc[:, len(header) :].ne("").any(axis=1)
    require(not beyond.any(), f"{path}, row {beyond.idxmax()}: there are more cells than columns.")
    cells = cells.reindex(columns=range(len(header)), fill_value="").set_axis(header, axis=1)
    return cells[list(columns)]


def _parsed(cells: pd.Series, path: Path) -> pd.Series:
    if cells.name not in ("id", "label"):  # whose spaces are the user's own
        cells = cells.str.strip()
    if cells.name in TEXT_COLUMNS:
        return cells.str.replace(f"^'({FORMULA_START})", r"\1", regex=True)
    if cells.name == "in_grid":
        _require_all(cells.str.lower().isin(TRUTH), cells, path, "True or False")
        return cells.str.lower().map(TRUTH)
    if cells.name in WHOLE_NUMBERS:
        _require_all(cells.str.fullmatch(r"-?[0-9]{1,18}([.,]0*)?"), cells, path, "a whole number")
        return cells.str.replace("[.,]0*", "", regex=True).astype("int64")
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")  # some spreadsheets write 0,5
    blank = cells.eq("") & (cells.name not in NEVER_BLANK)
    _require_all(numbers.notna() | blank, cells, path, "a number")
    if cells.name in SHARES:
        _require_all(numbers.between(0, 1) | blank, cells, path, "between 0 and 1")
    return numbers.astype(float)


def _require_all(valid: pd.Series, cells: pd.Series, path: Path, wanted: str) -> None:
    row = valid.idxmin()
    require(valid.all(), f"{path}, row {row}: {cells.name} must be {wanted}, got {cells[row]!r}.")
