"""Lay a figure out from top to bottom, at the width at which it is printed.

matplotlib's own layout shrinks the panels to make room for text, and draws everything twice. Here text wraps and the
figure grows, so that neither long names nor many panels make anything smaller.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D, BboxTransformTo, ScaledTranslation

from cpal.experiment.drawing import FONT, POINTS_PER_INCH, text_width, wrapped
from cpal.experiment.styles import Style

WIDE = 5.5
"""The inches of a page's text."""
NARROW = 3.3
"""The inches of one of two columns, and about those of a phone."""
SIZE = 8
"""The points of most text."""
SMALL = 7.5
"""The points of the smallest text."""
LINE = 1.25 * SIZE / POINTS_PER_INCH
EDGE = 0.06
LEFT = 0.55
"""The room for a y axis's numbers and label."""
RIGHT = 0.14
"""The room for half of an x axis's last number."""
GAP = 0.14
TICKS = 0.2
"""The height of an x axis's numbers."""
SAMPLE = 0.42
"""The width of the stroke before a name in the legend."""

LOOK: dict[Any, Any] = {
    "font.family": FONT,
    "font.size": SIZE,
    "xtick.labelsize": SMALL,
    "ytick.labelsize": SMALL,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "axes.titlesize": SIZE,
    "axes.titlepad": 3,
    "axes.titley": 1,  # or matplotlib measures every tick to place a title
    "axes.labelpad": 3,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.5,
}


def house_style() -> Any:
    """A context or decorator in which figures get cpal's look, whatever the user's matplotlibrc says."""
    return style.context(["default", LOOK])


class Layout:
    """A figure under construction. Each method adds something below what is there. All lengths are in inches.

    Args:
        width: of the figure.
        title: its first line.
        note: what the reader must know about all of it, such as the number of seeds.
    """

    def __init__(self, width: float, title: str, note: str) -> None:
        self.width = width
        self.height = EDGE
        self._figure = Figure(figsize=(width, 1))
        self._boxes: dict[Axes, tuple[float, float, float, float]] = {}
        top_left = ScaledTranslation(0, 1, BboxTransformTo(self._figure.bbox))
        self._from_top_left = Affine2D().scale(1, -1) + self._figure.dpi_scale_trans + top_left

        heading = "\n".join(wrapped(part, width - 2 * EDGE, SIZE) for part in (title, note) if part)
        self._figure.suptitle(heading, x=EDGE, y=EDGE, ha="left", size=SIZE, transform=self._from_top_left)
        self.height += _height_of(heading) + GAP / 2

    def text(self, text: str) -> None:
        """A paragraph that introduces the panels below it."""
        lines = wrapped(text, self.width - 2 * EDGE, SIZE)
        self.height += GAP / 2
        self._write(lines, EDGE, self.height)
        self.height += _height_of(lines) + GAP / 3

    def x_label(self, text: str) -> None:
        """One label for the x axes of the panels above."""
        room = self.width - LEFT - RIGHT
        lines = wrapped(text, room, SIZE)
        self._write(lines, LEFT + room / 2, self.height, ha="center")
        self.height += _height_of(lines) + GAP / 2

    def legend(self, styles: Mapping[str, Style]) -> None:
        """The names with their strokes, row by row, in as many columns as fit."""
        room = self.width - 2 * EDGE
        widest = SAMPLE + max(text_width(name, SIZE) for name in styles) + GAP
        across = _even_columns(len(styles), int(room / widest))
        step = min(room / across, widest + GAP)
        names = list(styles)
        for start in range(0, len(names), across):
            row = {name: wrapped(name, step - SAMPLE, SIZE) for name in names[start : start + across]}
            for column, (name, lines) in enumerate(row.items()):
                left = EDGE + column * step
                self._stroke(styles[name], left, self.height + LINE * 0.4)
                self._write(lines, left + SAMPLE, self.height)
            self.height += max(map(_height_of, row.values())) + 0.02
        self.height += GAP / 2

    def panels(
        self,
        titles: Sequence[str],
        least_width: float,
        height: float,
        left: float = LEFT,
        gap: float = GAP,
        right: float = RIGHT,
        below: float = TICKS,
    ) -> list[list[Axes]]:
        """Rows of panels, one for each title.

        Args:
            titles: may be empty text, or hold line breaks.
            least_width: a row has as many panels as fit at this width. They then widen to fill it.
            height: of each panel.
            left: the room before a row.
            gap: the room between two panels.
            right: the room after a row.
            below: the room under a row.
        """
        room = self.width - left - right + gap
        across = _even_columns(len(titles), int(room / (least_width + gap)))
        width = room / across - gap
        rows = []
        for start in range(0, len(titles), across):
            headings = [_wrapped_lines(title, width + GAP / 2) for title in titles[start : start + across]]
            self.height += max(map(_height_of, headings)) + GAP / 2
            row = [self._panel(left + i * (width + gap), width, height) for i in range(len(headings))]
            for axes, heading in zip(row, headings, strict=True):
                axes.set_title(heading)
            rows.append(row)
            self.height += height + below
        return rows

    def finish(self) -> Figure:
        """The figure, as high as its content."""
        total = self.height + EDGE
        self._figure.set_size_inches(self.width, total)
        for axes, (left, top, width, height) in self._boxes.items():
            axes.set_position((left / self.width, 1 - (top + height) / total, width / self.width, height / total))
        return self._figure

    def _panel(self, left: float, width: float, height: float) -> Axes:
        axes = self._figure.add_axes((left / self.width, 0, width / self.width, 1))
        self._boxes[axes] = (left, self.height, width, height)
        return axes

    def _write(self, text: str, left: float, top: float, ha: str = "left") -> None:
        self._figure.text(left, top, text, ha=ha, va="top", transform=self._from_top_left)

    def _stroke(self, look: Style, left: float, top: float) -> None:
        length = SAMPLE - 0.06
        x = [left, left + length / 2, left + length]
        self._figure.add_artist(Line2D(x, [top] * 3, markevery=[1], transform=self._from_top_left, **look.line))


def width_of(axes: Axes) -> float:
    """A panel's width in inches."""
    return axes.bbox.width / axes.figure.dpi


def _even_columns(count: int, most: int) -> int:
    """The fewest columns that need no more rows than `most` columns do.

    >>> _even_columns(9, most=4), _even_columns(2, most=0)
    (3, 1)
    """
    rows = math.ceil(count / max(most, 1))
    return math.ceil(count / rows)


def _wrapped_lines(text: str, width: float) -> str:
    return "\n".join(wrapped(line, width, SIZE) for line in text.splitlines())


def _height_of(text: str) -> float:
    return len(text.splitlines()) * LINE
