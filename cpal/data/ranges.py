"""The ranges of values by which deep (16-bit and float) images are scaled, and warnings where they suit badly."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

RangeName = Literal["deep_range", "colour_range"]
"""The two fields of an `ImageFormat` that hold a range: for plain grey images, and for all others."""
NEARLY_BLANK = 1 / 15
"""An image that spans less than this share of the range gets a warning, as a 12-bit one among 16-bit ones does."""
WASHED_OUT = 2.0
"""So does an image that spans more than this many times the range."""


@dataclass(frozen=True)
class Extremes:
    """A deep image's least and largest value, and which range it shares."""

    range_name: RangeName
    low: float
    high: float

    def within(self, image_format: object) -> bool:
        """Whether an `ImageFormat` has a range for the image, and one that does not clip it."""
        span = getattr(image_format, self.range_name)
        return span is not None and span[0] <= self.low and self.high <= span[1]


def spans(found: Iterable[Extremes | None]) -> dict[RangeName, tuple[float, float]]:
    """The ranges that cover these images. Each starts at 0, or lower if there are negative values.

    >>> spans([Extremes("deep_range", 5, 9), None, Extremes("deep_range", 2, 7)])
    {'deep_range': (0.0, 9)}
    """
    bounds: dict[RangeName, tuple[float, float]] = {}
    for each in filter(None, found):
        low, high = bounds.get(each.range_name, (0.0, each.high))
        low = min(low, each.low)
        high = max(high, each.high)
        bounds[each.range_name] = (low, high)
    for name, (low, high) in bounds.items():
        if high <= low:  # scaling divides by the width
            bounds[name] = (low, low + 1)
    return bounds


def range_warnings(files: Mapping[str, Extremes | None], image_format: object) -> list[str]:
    """A warning on the files that an `ImageFormat`'s ranges leave nearly black, and one on those they wash out."""
    found: dict[str, list[str]] = {"nearly black": [], "mostly white": []}
    for path, extremes in files.items():
        if extremes is None or not getattr(image_format, extremes.range_name):
            continue
        black, white = getattr(image_format, extremes.range_name)
        low, high = spans([extremes])[extremes.range_name]
        share = (high - low) / (white - black)
        if not NEARLY_BLANK <= share <= WASHED_OUT:
            look = "nearly black" if low + high < black + white else "mostly white"
            found[look].append(f"{path} spans {low:g} to {high:g}, and the range is {black:g} to {white:g}")
    return [
        f"{len(cases)} image(s) of 16 bits or floats come out {look}: {cases[0]}. "
        "If the files differ in depth, or one marks missing pixels by a far value, save them all alike."
        for look, cases in found.items()
        if cases
    ]
