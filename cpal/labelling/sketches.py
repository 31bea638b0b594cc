"""A sketch is the little that a project keeps of a picture, to know it again in a file that was saved anew."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

GRID = 60
"""The side of the brightness. With this and the colours' side, a sketch fills one of SQLite's pages."""
COLOUR_GRID = 12
OUTLINE_GRID = 10

# How far recompression and resizing move a sketch, in levels of 255. A cell of a small file averages few pixels.
LEAST_TOLERANCE = 4.5
TOLERANCE_TIMES_SIDE = 900
MOST_TOLERANCE = 36
CONTRAST_TOLERANCE = 0.12
"""The mean change as a share of the contrast. It tells dark pictures apart, whose levels are all close."""
LEAST_CONTRAST = 2
"""A flatter sketch shows too little to know a picture by."""
WHITE_TOLERANCE = 0.02


class Sketch(NamedTuple):
    side: int
    """The shorter one of the file's picture."""
    white: float
    """The value that became white in a 16-bit or float picture; 0 for one of 8 bits."""
    taken: str
    """When the camera took it, if the file says so."""
    levels: bytes
    """The brightness, and then two planes of colour."""


def sketch_levels(picture: Image.Image, box: tuple[float, float, float, float] | None = None) -> bytes:
    """Those of an RGB picture, or of that part of it."""
    small = picture.resize((GRID, GRID), Image.Resampling.BILINEAR, box, reducing_gap=8)
    brightness, *colours = small.convert("YCbCr").split()
    planes = [brightness, *(colour.reduce(GRID // COLOUR_GRID) for colour in colours)]
    return b"".join(plane.tobytes() for plane in planes)


def difference(old: Sketch, new: Sketch) -> float:
    """At most 1 if saving the old picture anew explains the change. The largest change counts, however small its area.

    >>> ramp = Image.linear_gradient("L").convert("RGB")
    >>> old = Sketch(256, 0, "", sketch_levels(ramp))
    >>> difference(old, Sketch(128, 0, "", sketch_levels(ramp.reduce(2)))) <= 1
    True
    >>> ramp.paste("white", (9, 9, 13, 13))
    >>> difference(old, Sketch(256, 0, "", sketch_levels(ramp))) <= 1
    False
    """
    before = _levels(old)
    change = _levels(new) - before
    contrast = before[: GRID**2].std()
    is_rescaled = abs(new.white - old.white) > WHITE_TOLERANCE * abs(old.white)
    if contrast < LEAST_CONTRAST or is_rescaled or _are_other_shots(old.taken, new.taken):
        return np.inf
    tolerance = min(MOST_TOLERANCE, LEAST_TOLERANCE + TOLERANCE_TIMES_SIDE / min(old.side, new.side))
    largest_change = np.abs(change).max()
    mean_change = np.sqrt(np.square(change[: GRID**2]).mean())
    return float(max(largest_change / tolerance, mean_change / (CONTRAST_TOLERANCE * contrast)))


def outline(sketch: Sketch) -> NDArray[np.float32]:
    """(100,) a coarser brightness, by which to find the nearest of many sketches."""
    cell = GRID // OUTLINE_GRID
    return _levels(sketch)[: GRID**2].reshape(OUTLINE_GRID, cell, OUTLINE_GRID, cell).mean((1, 3)).ravel()


def _levels(sketch: Sketch) -> NDArray[np.float32]:
    return np.frombuffer(sketch.levels, np.uint8).astype(np.float32)


def _are_other_shots(first: str, second: str) -> bool:
    """An editor may drop the time, or its fraction of a second."""
    return not (first.startswith(second) or second.startswith(first))
