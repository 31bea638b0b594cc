"""Write a table as LaTeX that fits a plain article, with no package but booktabs.

Text wraps, and a table that is still too wide or too long goes on in further blocks, so nothing is scaled down.
All widths are in ems.
"""

import math
import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

from cpal.experiment.drawing import character_width, code_of
from cpal.experiment.report.cells import MINUS, columns_of, holds_numbers, naming_columns
from cpal.experiment.report.table import Table

TEXT_WIDTH = 37
r"""An article's text in \small type has 37.3 ems."""
COLUMN_GAP = 0.9
WRAP_TO = 8
"""Rather than start another block, a column of text wraps to this width, or to that of its longest word."""
LONGEST_WORD = 11
"""A longer word may break anywhere."""
MOST_LINES = 40
"""Of one block, so that it fits on a page."""

LETTERS = {"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L"}
GREEK = {"ε": "epsilon", "η": "eta", "λ": "lambda"}
SYMBOLS = {
    **{character: "\\" + character for character in "&%#_{}"},
    "$": r"{\char36}",  # \$ takes a bitmap font where cm-super is not installed
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "`": "{}`",  # or ?` would turn the question mark over
    "±": r"$\pm$",
    MINUS: "$-$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{EN DASH}": "--",
    "\N{EM DASH}": "---",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "·": r"$\cdot$",
    "…": r"\dots{}",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    **{letter: f"\\{name}{{}}" for letter, name in LETTERS.items()},
    **{letter: f"$\\{name}$" for letter, name in GREEK.items()},
}
ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
"""The combining marks that LaTeX's default font encoding has, with their commands."""


@dataclass(frozen=True)
class Column:
    """A heading with the cells below it, and the width that they are given."""

    cells: list[str]
    width: float

    @cached_property
    def unwrapped_width(self) -> float:
        return max(map(_width, self.cells))

    @property
    def wraps(self) -> bool:
        return self.width < self.unwrapped_width


def latex_of(table: Table) -> str:
    r"""One or more `tabular`s, to `\input` in the text or in a `table`. The caption is a comment above them."""
    texts = columns_of(table.shown)
    columns = [Column(cells, _least_width(cells)) for cells in texts]
    naming = naming_columns(texts)
    blocks = [_widened(block) for block in _blocks(columns[:naming], columns[naming:])]
    tabulars = [_tabular(block, rows) for block in blocks for rows in _pages(block)]
    caption = " ".join(table.caption.split())
    caption = "".join(character if character.isprintable() else code_of(character) for character in caption)
    start = f"% {caption}\n" + r"{\small\setlength{\tabcolsep}{" + f"{COLUMN_GAP / 2}em}}%\n"
    return start + "\\par\\bigskip\n".join(tabulars) + "}\n"


def escaped(text: str) -> str:
    r"""The text as pdflatex prints it. A character that its fonts lack is spelled as its code.

    >>> print(escaped("R&D_é <照>"))
    R\&D\_\'{e} \textless{}\textbackslash{}u7167\textgreater{}
    """
    return "".join(map(_escaped_character, _printable(text)))


def _printable(text: str) -> str:
    """The text with each character that LaTeX cannot print replaced by its code."""
    composed = unicodedata.normalize("NFC", text)
    return "".join(character if _escaped_character(character) else code_of(character) for character in composed)


@cache
def _escaped_character(character: str) -> str:
    """Empty if there is no way to print it."""
    if character in SYMBOLS:
        return SYMBOLS[character]
    if character.isascii():
        return character if character.isprintable() else ""
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and len(marks) == 1 and marks[0] in ACCENTS:
        base = r"\i" if letter == "i" else letter
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    return ""


@lru_cache(maxsize=4096)
def _width(text: str) -> float:
    """At least the printed width, by the copy of LaTeX's font that comes with matplotlib."""
    return 1.02 * sum(map(_character_width, _printable(text)))


@cache
def _character_width(character: str) -> float:
    letter = unicodedata.normalize("NFD", character)[0]
    if letter in "_{}\\^~|$·":
        return 0.5
    if letter in SYMBOLS:
        return 0.78 if letter in f"±<>&{MINUS}" else 1.2
    return character_width(letter, "cmr10") or 1


def _words(cell: str) -> list[str]:
    """The parts between which a line may break. An interval is one."""
    return re.split(r"(?<!±) (?!±)", cell)


def _least_width(cells: list[str]) -> float:
    body = max(map(_width, cells[1:]), default=0)
    if holds_numbers(cells):
        return max(body, min(LONGEST_WORD, max(map(_width, _words(cells[0])))))
    longest_word = max(_width(word) for cell in cells for word in _words(cell))
    return max(min(body, WRAP_TO), min(longest_word, LONGEST_WORD))


def _total_width(columns: list[Column]) -> float:
    return sum(column.width for column in columns) + COLUMN_GAP * (len(columns) - 1)


def _blocks(naming: list[Column], others: list[Column]) -> list[list[Column]]:
    """The fewest blocks that fit, about equal in size. Each repeats the columns that name the rows."""
    for count in range(1, len(others) + 1):
        size = math.ceil(len(others) / count)
        blocks = [[*naming, *others[start : start + size]] for start in range(0, len(others), size)]
        if size == 1 or max(map(_total_width, blocks)) <= TEXT_WIDTH:
            return blocks
    return [naming]


def _widened(block: list[Column]) -> list[Column]:
    """Share out the spare width, first to the columns that need least to stop wrapping."""
    spare = TEXT_WIDTH - _total_width(block)
    needs = {i: column.unwrapped_width - column.width for i, column in enumerate(block) if column.wraps}
    wider = list(block)
    for served, i in enumerate(sorted(needs, key=lambda i: needs[i])):
        share = spare / (len(needs) - served)
        wider[i] = replace(block[i], width=min(block[i].unwrapped_width, block[i].width + share))
        spare -= wider[i].width - block[i].width
    return wider


def _pages(block: list[Column]) -> list[list[int]]:
    """The numbers of the rows, from 1, in groups that fit on a page with their heading."""
    heights = [max(_lines(column, row) for column in block) for row in range(len(block[0].cells))]
    pages: list[list[int]] = [[]]
    for row in range(1, len(heights)):
        if pages[-1] and sum(heights[each] for each in (0, *pages[-1], row)) > MOST_LINES:
            pages.append([])
        pages[-1].append(row)
    return pages


def _lines(column: Column, row: int) -> int:
    """At most how many lines a cell takes: two lines in a row always hold more than one full line of text."""
    width = _width(column.cells[row])
    return 1 if width <= column.width else math.ceil(2 * width / column.width) - 1


def _tabular(block: list[Column], rows: list[int]) -> str:
    heading, *body = (_row(block, row) for row in (0, *rows))
    begin = r"\noindent\begin{tabular}{@{}" + "".join(map(_column_type, block)) + "@{}}"
    return "\n".join([begin, r"\toprule", heading, r"\midrule", *body, r"\bottomrule", r"\end{tabular}%", ""])


def _row(block: list[Column], row: int) -> str:
    cells = " & ".join(_cell(column, row) for column in block)
    end = r"\tabularnewline" if block[-1].wraps else r"\\"  # \raggedright redefines \\
    # The line before would take a leading [ or * for its argument.
    return re.sub(r"^(?=[\[*])", "{}", f"{cells} {end}")


def _column_type(column: Column) -> str:
    if column.wraps:
        return f"p{{{column.width:.2f}em}}"
    return "r" if holds_numbers(column.cells) else "l"


def _cell(column: Column, row: int) -> str:
    text = column.cells[row]
    if not column.wraps:
        return escaped(text)
    alignment = r"\raggedleft" if holds_numbers(column.cells) else r"\raggedright"
    return " ".join([alignment, *(_breakable(word, column.width) for word in _words(text))])


def _breakable(word: str, width: float) -> str:
    if _width(word) <= width:
        return escaped(word).replace(" ", "~")
    return r"\allowbreak ".join(map(_escaped_character, _printable(word)))
