"""The ranges of values that deep images are scaled by, and the images that those do not suit."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

RangeName = Literal["deep_range", "colour_range"]
"""The fields of an `ImageFormat`."""
NEARLY_BLANK = 1 / 15
"""Of a range. A 12-bit image stays below this among 16-bit ones."""
WASHED_OUT = 2.0


@dataclass(frozen=True)
class Extremes:
    """A deep image's least and largest value, and which range it shares."""

    range_name: RangeName
    low: float
    high: float

    def fit(self, ranges: object) -> bool:
        span = getattr(ranges, self.range_name)
        return span is not None and span[0] <= self.low and self.high <= span[1]


def spans(found: Iterable[Extremes | None]) -> dict[RangeName, tuple[float, float]]:
    """Each from 0, or a negative value, to the largest.

    >>> spans([Extremes("deep_range", 5, 9), None, Extremes("deep_range", 2, 7)])
    {'deep_range': (0.0, 9)}
    """
    bounds: dict[RangeName, tuple[float, float]] = {}
    for each in filter(None, found):
        low, high = bounds.get(each.range_name, (0.0, each.high))
        bounds[each.range_name] = min(low, each.low), max(high, each.high)
    return {name: (low, high if high > low else low + 1) for name, (low, high) in bounds.items()}


def misfits(files: Mapping[str, Extremes | None], ranges: object) -> list[str]:
    """A sentence on the files that an `ImageFormat`'s ranges leave nearly black, and one on those they wash out."""
    found: dict[str, list[str]] = {"nearly black": [], "mostly white": []}
    for path, extremes in files.items():
        if extremes and (span := getattr(ranges, extremes.range_name)):
            [(low, high)] = spans([extremes]).values()
            width = span[1] - span[0]
            if not NEARLY_BLANK <= (high - low) / width <= WASHED_OUT:
                look = "nearly black" if low + high < span[0] + span[1] else "mostly white"
                found[look].append(f"{path} spans {low:g} to {high:g}, and the range is {span[0]:g} to {span[1]:g}")
    return [
        f"{len(cases)} image(s) of 16 bits or floats come out {look}: {cases[0]}. "
        "If the files differ in depth, or one marks missing pixels by a far value, save them all alike."
        for look, cases in found.items()
        if cases
    ]
