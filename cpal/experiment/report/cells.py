"""How a table's cells are set, on the page and in LaTeX alike."""

import re

import pandas as pd

MINUS = "\N{MINUS SIGN}"
NUMBER = rf"[+{MINUS}]?[0-9][0-9.]*(?:e{MINUS}[0-9]+)?"


def with_minus_signs(text: str) -> str:
    r"""Give negative numbers a real minus sign, and zero none. A hyphen within a name stays.

    >>> with_minus_signs("resnet-18: -1.5, -0.0, -0.04 (p = 1e-05)").replace(MINUS, "~")
    'resnet-18: ~1.5, 0.0, ~0.04 (p = 1e~05)'
    """
    starts_a_number = r"(?<![^\s(\[=,:])"
    text = re.sub(rf"{starts_a_number}[-+{MINUS}](?=0\.0+(?![0-9]))", "", text)
    text = re.sub(rf"{starts_a_number}-(?=[0-9])", MINUS, text)
    return re.sub(r"(\b[0-9][0-9.]*e)-(?=[0-9]+\b)", rf"\1{MINUS}", text)


def columns_of(shown: pd.DataFrame) -> list[list[str]]:
    """The text of each column, its heading first."""
    return [[with_minus_signs(" ".join(str(cell).split())) for cell in (name, *cells)] for name, cells in shown.items()]


def holds_numbers(column: list[str]) -> bool:
    """Whether each cell below the heading is blank, a number or an interval."""
    return all(re.fullmatch(rf"({NUMBER}( ± {NUMBER}| \({NUMBER} to {NUMBER}\))?%?)?", cell) for cell in column[1:])


def naming_columns(columns: list[list[str]]) -> int:
    """How many columns, from the left, it takes to name a row. Numbers alone, such as a rank, name none."""
    for count in (1, 2):
        rows = list(zip(*columns[:count], strict=True))
        if len(set(rows)) == len(rows) and not all(map(holds_numbers, columns[:count])):
            return count
    return min(2, len(columns))
