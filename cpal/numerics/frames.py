"""Read data frames: turn their columns into numbers, and match them by name."""

from collections import Counter
from numbers import Integral
from typing import Any

import numpy as np

from cpal.errors import InputError, require

NUMBERS = ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty")
"""Kinds of column, as pandas' `infer_dtype` calls them."""
TIMES = ("datetime64", "datetime", "date")
DURATIONS = ("timedelta64", "timedelta")
NUMERIC_KINDS = "biuf"
"""NumPy's `dtype.kind` of booleans, signed and unsigned integers, and floats."""


def is_frame(values: Any) -> bool:
    """Whether it is a data frame, of pandas or of a library like it."""
    return hasattr(values, "columns") and hasattr(values, "dtypes")


def is_sparse_frame(values: Any) -> bool:
    """Whether it is a frame with any of pandas' sparse columns."""
    return is_frame(values) and any(hasattr(dtype, "fill_value") for dtype in values.dtypes)


def frame_values(table: Any) -> np.ndarray:
    """(n, d) numbers from a frame, or an array of mixed objects. Times and durations become seconds."""
    import pandas as pd  # slow to import, and most callers pass tensors

    frame = table
    if not isinstance(table, pd.DataFrame):
        frame = pd.DataFrame(np.asarray(table), columns=column_names(table))
    dtypes = set(frame.dtypes)
    are_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_KINDS for dtype in dtypes)
    if len(dtypes) == 1 and are_numeric:
        values = frame.to_numpy()
    else:
        values = np.empty(frame.shape)
        for position, (name, column) in enumerate(frame.items()):
            values[:, position] = _column_values(name, column)
    incomplete = frame.columns[~np.isfinite(values).all(0)]
    if len(incomplete):
        raise InputError(
            f"The column {str(incomplete[0])!r} has missing cells (NaN) or infinity. "
            "Fill them, as with fillna and the column's median, or drop the column."
        )
    return values


def _column_values(name: Any, column: Any) -> np.ndarray:
    import pandas as pd

    if column.dtype == "category" and column.cat.categories.dtype.kind in NUMERIC_KINDS:
        column = column.astype(float)
    kind = pd.api.types.infer_dtype(column)
    if kind in TIMES:
        column = (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    elif kind in DURATIONS:
        column = pd.to_timedelta(column).dt.total_seconds()
    elif kind not in NUMBERS:
        raise InputError(
            f"The column {str(name)!r} holds {kind} values, not numbers. "
            "Encode it, as with pandas.get_dummies, or drop it."
        )
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def column_names(values: Any) -> list[str] | None:
    """A frame's column names, which must be distinct, or None for an array."""
    if not is_frame(values):
        return None
    names = [str(name) for name in values.columns]
    if len(set(names)) < len(names) and all(isinstance(name, Integral) for name in values.columns):
        return None  # frames without names that were joined side by side repeat their column numbers
    for name, count in Counter(names).items():
        require(count == 1, f"{count} columns have the name {name!r}. Give each column a name of its own.")
    return names


def select_columns(values: Any, names: list[str] | None) -> Any:
    """Select a frame's columns by these names, in this order. If either side has no names, they go by position.

    >>> import pandas as pd
    >>> select_columns(pd.DataFrame({"age": [30], "label": ["a"], "height": [1.8]}), ["height", "age"]).values.tolist()
    [[1.8, 30.0]]
    """
    if names is None:
        return values
    given = column_names(values)
    if given is None:
        return values
    if set(names).isdisjoint(given) and (_are_positions(names) or _are_positions(given)):
        return values
    columns = dict(zip(given, values.columns, strict=True))
    missing = [name for name in names if name not in columns]
    if missing:
        unknown = [name for name in given if name not in names]
        remedy = f"Add it, or rename one of {unknown[:5]}." if unknown else "Add it."
        raise InputError(f"The column {missing[0]!r} is missing; columns are matched by name. {remedy}")
    return values[[columns[name] for name in names]]


def _are_positions(names: list[str]) -> bool:
    """Whether the names are 0, 1, 2, ..., as pandas numbers the columns of a frame that was given no names."""
    return names == [str(position) for position in range(len(names))]
