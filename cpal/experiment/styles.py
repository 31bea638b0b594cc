"""How each arm is drawn, so that curves differ in grey and for colour-blind readers too."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cpal.experiment.report.words import numeric_order

SOLID = ()
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#332288", "#56b4e9", "#999933")
"""From the palettes of Okabe and Ito and of Paul Tol."""
DASHES = (SOLID, (5, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (2.5, 1.2))
SHAPES = {"s": 3.8, "^": 4.8, "D": 3.6, "v": 4.8, "P": 5.2, "*": 6.8, "X": 5.2, "<": 4.8, "p": 4.8, ">": 4.8, "d": 4.6}
"""Each marker with a size in points, at which all look about equally large."""


@dataclass(frozen=True)
class Style:
    """The look of one curve. `dashes` are the lengths of its strokes and gaps."""

    colour: str
    dashes: tuple[float, ...]
    marker: str
    size: float = 4.4
    hollow: bool = False
    line_width: float = 1.1

    @property
    def line(self) -> dict[str, Any]:
        """As the arguments of a matplotlib line."""
        return {
            "color": self.colour,
            "linestyle": (0, self.dashes) if self.dashes else "-",
            "linewidth": self.line_width,
            "marker": self.marker,
            "markersize": self.size,
            "markerfacecolor": "white" if self.hollow else self.colour,
            "markeredgewidth": 0.9 if self.hollow else 0.3,
        }


RESERVED = {
    "cpal_lr": Style("#c1121f", SOLID, "o", line_width=1.6),
    "random": Style("#000000", (3, 2), "o", hollow=True, line_width=1.4),
    "random_all": Style("#777777", (1, 2), "h", hollow=True, line_width=1.4),
}
"""The arms that look the same in every figure."""


def styles_of(arms: Iterable[str]) -> dict[str, Style]:
    """A style of its own for each arm, whatever their order."""
    names = sorted(set(arms), key=numeric_order)
    others = [name for name in names if name not in RESERVED]
    return {name: RESERVED[name] if name in RESERVED else nth_style(others.index(name)) for name in names}


def nth_style(index: int) -> Style:
    """The first 11 differ in shape, the first 22 in shape or filling, and the first 110 in those or in dashes."""
    lap, place = divmod(index, len(SHAPES))
    marker = list(SHAPES)[place]
    return Style(
        colour=COLOURS[index % len(COLOURS)],
        dashes=DASHES[index % len(DASHES)],
        marker=marker,
        size=SHAPES[marker],
        hollow=(marker in "DvX>") != (lap % 2 == 1),
    )
