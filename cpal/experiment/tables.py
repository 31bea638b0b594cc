"""The CSV files of a run."""

from pathlib import Path

import pandas as pd

from cpal.writing import FORMULA_START, atomic

RUN_KEYS = ["strategy", "setting", "seed", "acquired"]
SET_COLUMNS = ["gamma", "epsilon", "val_e", "sin_p", "avg_c", "empty"]
RESULT_COLUMNS = [
    *["data", "learner", *RUN_KEYS, "labels", "accuracy", "balanced_accuracy", "validation_accuracy", *SET_COLUMNS],
    *["eta", "eta_scale", "lam", "in_grid", "unweighted", "residual", "select_seconds"],
]
TEXT_COLUMNS = ["data", "learner", "strategy", "setting", "id", "label"]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.replace(f"^({FORMULA_START})", r"'\1", regex=True)
    with atomic(path) as scratch:
        safe.to_csv(scratch, index=False)


def read_csv(path: Path) -> pd.DataFrame:
    """What `write_csv` wrote; names such as `01` and `NA` stay text."""
    blanks = {column: [""] for column in RESULT_COLUMNS if column not in TEXT_COLUMNS}
    text = dict.fromkeys(TEXT_COLUMNS, str)
    table = pd.read_csv(path, dtype=text, keep_default_na=False, na_values=blanks)
    return table.replace(f"^'({FORMULA_START})", r"\1", regex=True)


def arm_names(table: pd.DataFrame) -> pd.Series:
    """Each row's strategy with its setting, as people see it."""
    return (table["strategy"] + " " + table["setting"]).str.strip()
