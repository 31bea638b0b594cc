"""Read data frames: their columns as numbers, and in the order of their names."""

from collections import Counter
from numbers import Integral
from typing import Any

import numpy as np

from cpal.errors import InputError, require

NUMBERS = ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty")
"""Kinds of column, as pandas' `infer_dtype` calls them."""
TIMES = ("datetime64", "datetime", "date")
DURATIONS = ("timedelta64", "timedelta")


def is_frame(values: Any) -> bool:
    """Whether it is a data frame, of pandas or of a library like it."""
    return hasattr(values, "columns") and hasattr(values, "dtypes")


def is_sparse_frame(values: Any) -> bool:
    """Whether it is a frame with any of pandas' sparse columns."""
    return is_frame(values) and any(hasattr(kind, "fill_value") for kind in values.dtypes)


def frame_values(table: Any) -> np.ndarray:
    """(n, d) numbers from a frame, or an array of mixed objects. Times and durations become seconds."""
    import pandas as pd  # slow to import, and most callers pass tensors

    frame = table
    if not isinstance(table, pd.DataFrame):
        frame = pd.DataFrame(np.asarray(table), columns=column_names(table))
    kinds = set(frame.dtypes)
    if len(kinds) == 1 and all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
        values = frame.to_numpy()
    else:
        values = np.empty(frame.shape)
        for position, (name, column) in enumerate(frame.items()):
            values[:, position] = _column_values(name, column)
    if len(holed := frame.columns[~np.isfinite(values).all(0)]):
        raise InputError(
            f"The column {str(holed[0])!r} has missing cells (NaN) or infinity. "
            "Fill them, as with fillna and the column's median, or drop the column."
        )
    return values


def _column_values(name: Any, column: Any) -> np.ndarray:
    import pandas as pd

    if column.dtype == "category" and column.cat.categories.dtype.kind in "biuf":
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
    """A frame's distinct names, or None for an array."""
    if not is_frame(values):
        return None
    names = [str(name) for name in values.columns]
    if len(set(names)) < len(names) and all(isinstance(name, Integral) for name in values.columns):
        return None  # as pandas numbers frames without names that were joined side by side
    for name, count in Counter(names).items():
        require(count == 1, f"{count} columns have the name {name!r}. Give each column a name of its own.")
    return names


def in_order(values: Any, names: list[str] | None) -> Any:
    """A frame's columns of those names. Where either side has no names, the columns go by position.

    >>> import pandas as pd
    >>> in_order(pd.DataFrame({"age": [30], "label": ["a"], "height": [1.8]}), ["height", "age"]).values.tolist()
    [[1.8, 30.0]]
    """
    if names is None or (given := column_names(values)) is None:
        return values
    if set(names).isdisjoint(given) and (_are_positions(names) or _are_positions(given)):
        return values
    columns = dict(zip(given, values.columns, strict=True))
    if missing := [name for name in names if name not in columns]:
        unknown = [name for name in given if name not in names]
        remedy = f"Add it, or rename one of {unknown[:5]}." if unknown else "Add it."
        raise InputError(f"The column {missing[0]!r} is missing; columns are matched by name. {remedy}")
    return values[[columns[name] for name in names]]


def _are_positions(names: list[str]) -> bool:
    """pandas numbers the columns of a frame that was given no names."""
    return names == [str(position) for position in range(len(names))]
