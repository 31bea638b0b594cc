"""Read what says which picture a file holds: a hash and a sketch. The backbone's size has no part in either."""

import io
import math
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from torch import Tensor

from cpal.data.decoding import Picture, time_taken
from cpal.data.images import (
    DEEP_MODES,
    ImageFormat,
    decoded_side,
    extremes_of,
    on_white,
    opened,
    picture_pixels,
    resize_image,
)
from cpal.data.metadata import JPEG_SIGNATURE, find_orientation, split_metadata
from cpal.labelling.sketches import GRID, Sketch, sketch_levels
from cpal.store import digest

PREFIX = "whole "
"""It tells these hashes from those of format 1, which were of the resized picture."""
LEAST_DECODED_SIDE = 256
LARGE_JPEG_SIDE = 2 * LEAST_DECODED_SIDE
"""Such a JPEG is decoded at a reduced scale, which is several times quicker. So its compressed pixels are hashed."""


class Identity(NamedTuple):
    pixels: str
    """A hash that is the same only for identical pictures, whatever their metadata."""
    sketch: Sketch


def decode_and_identify(content: bytes, name: str, image_format: ImageFormat) -> tuple[Tensor, Identity]:
    """What `decode` gives, and the picture's identity. Only a JPEG for a very small size is decoded twice."""
    side = decoded_side(image_format)
    is_jpeg = content.startswith(JPEG_SIGNATURE)
    with opened(content, name, side, image_format.full_depth) as picture:
        image = resize_image(picture, image_format)
        if side >= LEAST_DECODED_SIDE or not is_jpeg:
            return image, _identify(content, picture)
    with opened(content, name, LEAST_DECODED_SIDE, image_format.full_depth) as picture:
        return image, _identify(content, picture)


def _identify(content: bytes, picture: Picture) -> Identity:
    if isinstance(picture, list) or picture.mode.startswith(DEEP_MODES):
        return _identify_deep(picture)
    taken = time_taken(picture)
    picture = on_white(picture, "RGB")
    if content.startswith(JPEG_SIGNATURE):
        bare, metadata = split_metadata(content)
        size = JpegImageFile(io.BytesIO(bare)).size
        if min(size) >= LARGE_JPEG_SIDE:
            orientation = find_orientation(metadata) or 1
            levels = sketch_levels(picture, _without_padding(picture.size, size, orientation))
            return Identity(PREFIX + digest(_without_jfif(bare), orientation), Sketch(min(size), 0, taken, levels))
    sketch = Sketch(min(picture.size), 0, taken, sketch_levels(picture))
    return Identity(PREFIX + digest(picture.size, picture.tobytes()), sketch)


def _identify_deep(picture: Picture) -> Identity:
    """Its sketch is scaled by its own range, since the project's may change."""
    planes = picture if isinstance(picture, list) else [picture]
    pixels = digest(planes[0].size, *(digest(np.asarray(plane, "<f4").tobytes()) for plane in planes))
    grid = ImageFormat(GRID, GRID, grey=False)
    extremes = extremes_of(resize_image(picture, grid))
    assert extremes is not None
    small = Image.fromarray(picture_pixels(grid, picture).permute(1, 2, 0).numpy())
    white = extremes.high - min(0, extremes.low) or 1
    return Identity(PREFIX + pixels, Sketch(min(planes[0].size), white, "", sketch_levels(small)))


def _without_jfif(bare: bytes) -> bytes:
    """Programs that edit metadata add or drop that first segment, and set the resolution in it."""
    start = len(JPEG_SIGNATURE)
    if bare[start + 4 :].startswith(b"JFIF"):
        start += 2 + int.from_bytes(bare[start + 2 : start + 4])
    return bare[start:]


def _without_padding(
    decoded: tuple[int, int], stored: tuple[int, int], orientation: int
) -> tuple[float, float, float, float]:
    """The box of an upright, reduced JPEG that is the file's picture. The decoder rounds the sides up.

    >>> _without_padding((501, 300), (1001, 600), 1), _without_padding((300, 501), (1001, 600), 8)
    ((0, 0, 500.5, 300.0), (0, 0.5, 300.0, 501.0))
    """
    scale = math.ceil(max(stored) / max(decoded))
    is_turned = orientation >= 5
    width, height = (length / scale for length in (stored[::-1] if is_turned else stored))
    if (math.ceil(width), math.ceil(height)) != decoded:  # damaged metadata was read another way
        return 0, 0, *decoded
    left = decoded[0] - width if orientation in (2, 3, 6, 7) else 0
    top = decoded[1] - height if orientation in (3, 4, 7, 8) else 0
    return left, top, left + width, top + height
