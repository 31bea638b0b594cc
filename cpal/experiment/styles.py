"""How each arm is drawn, so that curves differ in grey and for colour-blind readers too."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, Literal

from cpal.experiment.colours import are_alike, farthest
from cpal.experiment.report.names import unmarked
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

Fill = Literal["full", "none", "left", "bottom"]
HALVES: tuple[Fill, ...] = ("left", "bottom")
HALF_FILLED = [(shape, half) for half in HALVES for shape in SHAPES]
"""No built-in strategy has one of these markers."""


@dataclass(frozen=True)
class Style:
    """The look of one curve. `dashes` are the lengths of its strokes and gaps, and `fill` the marker's filled part."""

    colour: str
    dashes: tuple[float, ...]
    marker: str
    fill: Fill = "full"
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


def styles_of(arms: Iterable[str]) -> dict[str, Style]:
    """A style for each of a figure's arms, which are named without the settings that are at their defaults.

    It follows from the arm's name. Only a colour or a marker that would clash with another arm's is changed.
    """
    names = _names_for_styles(set(arms))
    in_turn = sorted(names, key=lambda arm: _precedence(names[arm]))
    styles = {arm: own_style(names[arm]) for arm in in_turn}
    return _with_markers_apart(_with_colours_apart(styles))


def own_style(name: str) -> Style:
    """A built-in strategy's at its defaults. Any other arm has a half-filled marker, and a look drawn from its name."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    relatives = {*RESERVED, name.partition(" ")[0]} & BUILT_IN.keys()
    colours = _unlike([BUILT_IN[relative].colour for relative in relatives])
    draws = sha256(name.encode(errors="backslashreplace")).digest()
    colour = colours[draws[0] % len(colours)]
    marker, fill = HALF_FILLED[draws[1] % len(HALF_FILLED)]
    return Style(colour, DASHES[draws[2] % len(DASHES)], marker, fill)


def _names_for_styles(arms: set[str]) -> dict[str, str]:
    """Of several versions of an arm, the newest looks as it does in its own job."""
    newest = {unmarked(arm): arm for arm in sorted(arms, key=numeric_order)}
    heirs = {arm: name for name, arm in newest.items() if name not in arms}
    return {arm: heirs.get(arm, arm) for arm in arms}


def _precedence(name: str) -> tuple[bool, bool, bool, list[str | float]]:
    """In a clash, an older version yields first, then a variant, and a built-in strategy never."""
    return name not in BUILT_IN, name != unmarked(name), " " in name, numeric_order(name)


def _unlike(taken: list[str]) -> list[str]:
    return [colour for colour in FREE_COLOURS if not any(are_alike(colour, other) for other in taken)]


def _with_colours_apart(styles: dict[str, Style]) -> dict[str, Style]:
    """Those that must yield choose last, so that they displace no other."""
    colours: dict[str, str] = {}
    for arm, style in styles.items():
        if style in BUILT_IN.values() or style.colour in _unlike(list(colours.values())):
            colours[arm] = style.colour
    for arm in styles:
        if arm not in colours:
            colours[arm] = _spare_colour(list(colours.values()))
    return {arm: replace(style, colour=colours[arm]) for arm, style in styles.items()}


def _spare_colour(taken: list[str]) -> str:
    return farthest(_unlike(taken) or FREE_COLOURS, taken)


def _with_markers_apart(styles: dict[str, Style]) -> dict[str, Style]:
    """One that must yield takes a shape that no other has, if one is left."""
    wanted = {arm: (style.marker, style.fill) for arm, style in styles.items()}
    markers: dict[str, tuple[str, Fill]] = {}
    for arm, marker in wanted.items():
        if marker in markers.values():
            marker = _spare_marker([*wanted.values(), *markers.values()])
        markers[arm] = marker
    return {arm: replace(styles[arm], marker=shape, fill=fill) for arm, (shape, fill) in markers.items()}


def _spare_marker(taken: list[tuple[str, Fill]]) -> tuple[str, Fill]:
    shapes = [shape for shape, _ in taken]
    return min(HALF_FILLED, key=lambda marker: (marker in taken, shapes.count(marker[0])))
