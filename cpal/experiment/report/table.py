"""A table of the report, and the cells that its kinds have in common."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cpal.experiment.statistics import Estimate


@dataclass(frozen=True, eq=False)
class Table:
    """One table in two forms.

    Args:
        name: the end of its files' names.
        caption: what it shows, in sentences.
        shown: formatted text, for the page and for LaTeX.
        values: one number in each cell, for CSV.
        title: a few words, for the line that unfolds it.
    """

    name: str
    caption: str
    shown: pd.DataFrame
    values: pd.DataFrame
    title: str = ""


def percent_columns(found: Estimate, sign: str = "") -> dict[str, Any]:
    """An estimate in percent, as columns of `Table.values`, with its `text` for `Table.shown`."""
    return {
        "seeds": found.n,
        "mean": 100 * found.mean,
        "half_width": 100 * found.half_width,
        "text": found.percent(sign),
    }


def in_brackets(published: float | None) -> str:
    """The paper's figure, to append to a cell; empty if the paper has none."""
    if published is None or math.isnan(published):
        return ""
    return f" [{published:.1f}]"
