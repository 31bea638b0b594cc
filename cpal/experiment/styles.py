"""How each arm is drawn, so that curves differ in grey and for colour-blind readers too."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from cpal.experiment.colours import farthest
from cpal.experiment.report.words import numeric_order

SOLID = ()
LONG = (5, 1.5)
DOTTED = (1, 1.2)
DASH_DOT = (5, 1.2, 1, 1.2)
SHORT = (2.5, 1.2)
DASHES = (SOLID, LONG, DOTTED, DASH_DOT, SHORT)
SIZES = {"s": 3.8, "^": 4.8, "D": 3.6, "v": 4.8, "o": 4.4, "*": 6.8, "<": 4.8, "P": 5.2, ">": 4.8, "X": 5.2, "p": 4.8}
SIZES |= {"d": 4.6, "h": 4.4, "x": 4.6, "+": 6.0}
"""Each marker with a size in points, at which all look about equally large."""
SHAPES = "s^Dvo*<P>Xpd"
"""Those that can be told apart when they are half filled."""
HALF_FILLED_SCALE = 1.2
MOST_IN_COMMON = 12
"""Of more arms in a report, the figures choose their free styles one by one, or the colours would crowd."""


@dataclass(frozen=True)
class Style:
    """The look of one curve. `dashes` are the lengths of its strokes and gaps, and `fill` the marker's filled part."""

    colour: str
    dashes: tuple[float, ...]
    marker: str
    fill: Literal["full", "none", "left", "bottom"] = "full"
    line_width: float = 1.1

    @property
    def line(self) -> dict[str, Any]:
        """As the arguments of a matplotlib line."""
        is_half = self.fill not in ("full", "none")
        return {
            "color": self.colour,
            "linestyle": (0, self.dashes) if self.dashes else "-",
            "linewidth": self.line_width,
            "marker": self.marker,
            "markersize": SIZES[self.marker] * (HALF_FILLED_SCALE if is_half else 1),
            "fillstyle": self.fill if is_half else "full",
            "markerfacecolor": "white" if self.fill == "none" else self.colour,
            "markerfacecoloralt": "white",
            "markeredgewidth": {"full": 0.3, "none": 0.9}.get(self.fill, 0.6),
        }


BUILT_IN = {
    "cpal_lr": Style("#c1121f", SOLID, "o", line_width=1.6),
    "random": Style("#000000", (3, 2), "o", "none", line_width=1.4),
    "random_all": Style("#777777", (1, 2), "h", "none", line_width=1.4),
    "mclu": Style("#0072b2", SOLID, "s"),
    "cbd": Style("#ccaadd", SOLID, "D"),
    "mclu_ecbd": Style("#99cc44", SHORT, ">"),
    "mclu_abd": Style("#771100", DASH_DOT, "v", "none"),
    "mclu_kbd": Style("#551188", DOTTED, "P"),
    "gbmal": Style("#5599ff", LONG, "^", "none"),
    "batchrank": Style("#ff6688", DASH_DOT, "X"),
    "sparse": Style("#bb7700", LONG, "*", "none"),
    "least_confidence": Style("#004466", SHORT, "p"),
    "margin": Style("#e69f00", LONG, "^"),
    "entropy": Style("#00dd88", SOLID, "D", "none"),
    "badge": Style("#8877ee", SHORT, "*"),
    "coreset": Style("#dd88bb", DASH_DOT, "<"),
    "typiclust": Style("#669966", LONG, "x", "none"),
    "probcover": Style("#aa3388", SHORT, ">", "none"),
    "maxherding": Style("#2233aa", DOTTED, "s", "none"),
    "uherding": Style("#770055", SOLID, "v"),
    "bald": Style("#00ccff", DASH_DOT, "d"),
    "dropquery": Style("#226600", DOTTED, "<", "none"),
    "bait": Style("#bb6699", LONG, "p", "none"),
    "variance": Style("#6644bb", SOLID, "+", "none"),
}
"""No two share a colour or a marker. Those that are often compared have the colours that lie farthest apart."""
RESERVED = ("cpal_lr", "random", "random_all")
"""No other arm takes their colours, even where they are absent."""
FREE_COLOURS = [style.colour for name, style in BUILT_IN.items() if name not in RESERVED]
FREE_COLOURS += ["#77ccbb", "#119922", "#774455"]


def styles_of(arms: Iterable[str], elsewhere: Iterable[str] = ()) -> dict[str, Style]:
    """A style of its own for each of a figure's arms, whatever their order.

    A built-in strategy always has the same. Its variants and users' strategies get half-filled markers, which no
    built-in one has, and the colours that are farthest from the others.

    Args:
        arms: their names, without the settings that are at their defaults.
        elsewhere: the arms of the report's other figures, in which these should look the same.
    """
    own = set(arms)
    everywhere = own.union(elsewhere)
    company = everywhere if len(everywhere) <= MOST_IN_COMMON else own
    built_in = {arm: style for arm, style in _built_in_styles(everywhere).items() if arm in company}
    styles = built_in | _free_styles(company - built_in.keys(), beside=built_in.values())
    return {arm: styles[arm] for arm in sorted(own, key=numeric_order)}


def _built_in_styles(arms: set[str]) -> dict[str, Style]:
    """A strategy's style goes to its arm at the defaults, or else to its only arm in the report."""
    variants = defaultdict(list)
    for arm in arms:
        variants[arm.partition(" ")[0]].append(arm)
    return {
        arm: BUILT_IN[strategy]
        for strategy in variants.keys() & BUILT_IN.keys()
        for arm in variants[strategy]
        if arm == strategy or len(variants[strategy]) == 1
    }


def _free_styles(arms: set[str], beside: Iterable[Style]) -> dict[str, Style]:
    """For the arms that get no built-in style. Up to 24 curves in all differ in their markers and colours."""
    strategies = {arm.partition(" ")[0] for arm in arms}
    at_defaults = [style.colour for name, style in BUILT_IN.items() if name in strategies]
    in_use = [style.colour for style in beside]
    styles = {}
    for index, arm in enumerate(sorted(arms, key=numeric_order)):
        lap, place = divmod(index, len(SHAPES))
        in_use.append(_free_colour(in_use, rather_not=at_defaults))
        is_left = (lap + place) % 2 == 0
        styles[arm] = Style(in_use[-1], DASHES[index % len(DASHES)], SHAPES[place], "left" if is_left else "bottom")
    return styles


def _free_colour(in_use: list[str], rather_not: list[str]) -> str:
    """The farthest from both lists. One of the second is taken before any is used twice."""
    unused = [colour for colour in FREE_COLOURS if colour not in in_use]
    if preferred := [colour for colour in unused if colour not in rather_not]:
        return farthest(preferred, in_use + rather_not)
    return farthest(unused or FREE_COLOURS, in_use)
