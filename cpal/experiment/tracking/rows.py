"""The metrics of one round, by the names that dashboards show."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import pandas as pd

from cpal.experiment.tables import RESULT_COLUMNS
from cpal.learners.journal import Row

LABELS = "labels"
"""The x axis of a round's metrics."""
SECTIONS = {
    "test": ["accuracy", "balanced_accuracy", "coverage", "set_size", "val_e", "epsilon", "sin_p", "avg_c", "empty"],
    "validation": ["validation_accuracy"],
    "select": ["eta", "residual", "unweighted", "select_seconds"],
}
"""The columns of `results.csv` that are logged."""
NAMES = {
    column: f"{section}/{column.removeprefix(f'{section}_')}"
    for section, columns in SECTIONS.items()
    for column in columns
}


def round_row(result: Mapping[str, Any]) -> Row:
    """From a row of `results.csv`. A strategy's own diagnostics join the section "select".

    >>> round_row({"labels": 30, "seed": 0, "accuracy": 0.5, "eta": "auto", "select_seconds": 2.0, "spread": 7})
    {'labels': 30, 'test/accuracy': 0.5, 'select/seconds': 2.0, 'select/spread': 7.0}
    """
    names = NAMES | {column: f"select/{column}" for column in result if column not in RESULT_COLUMNS}
    values = {name: result.get(column) for column, name in names.items()}
    numbers = {name: float(value) for name, value in values.items() if isinstance(value, Real) and value == value}
    return {LABELS: result[LABELS]} | numbers


def mean_and_spread(rows: Sequence[Row]) -> Row:
    """Of one row for each seed. The spread is the standard deviation.

    >>> mean_and_spread([{"labels": 9, "test/accuracy": value} for value in (0.25, 0.5, 0.75)])
    {'labels': 9, 'test/accuracy': 0.5, 'test/accuracy_std': 0.25}
    """
    metrics = pd.DataFrame(rows).drop(columns=LABELS)
    summary = pd.concat([metrics.mean(), metrics.std().add_suffix("_std")]).dropna()
    return {LABELS: rows[0][LABELS]} | {str(name): value for name, value in summary.items()}
