"""Turn image files of any common kind into tensors of one size.

A "deep" image is one with more than 8 bits a channel, or with floats. It has no fixed white, so all the deep images
of a data set are scaled to uint8 by a range of values that they share.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cpal.data.decoding import Picture, read_picture
from cpal.data.high_bit_depth import Planes, as_planes
from cpal.data.ranges import Extremes, RangeName, spans
from cpal.errors import InputError, require

Size = int | tuple[int, int]
"""A side, or a height and a width."""

SUFFIXES = frozenset(
    [
        ".jpg",
        ".jpeg",
        ".jfif",
        ".png",
        ".bmp",
        ".gif",
        ".pgm",
        ".ppm",
        ".pbm",
        ".pnm",
        ".tif",
        ".tiff",
        ".webp",
        ".avif",
        ".heic",
        ".heif",
    ]
)
DEEP_MODES = ("I", "F")
"""The first letter of Pillow's grey modes with more than 8 bits."""
LUMA = (0.299, 0.587, 0.114)
"""The weights of red, green and blue in Pillow's grey."""


@dataclass(frozen=True)
class ImageFormat:
    """What every image of a data set is turned into."""

    height: int
    width: int
    grey: bool
    deep_range: tuple[float, float] | None = None
    """The values of 16-bit and float grey images that become black and white: one range for the data set."""
    full_depth: bool = True
    """Whether deep colour is read in full. It is False for a model trained on the 8 bits that Pillow reads."""
    colour_range: tuple[float, float] | None = None
    """`deep_range` for images with colour or transparency. It is separate, so that a logo cannot darken grey scans."""

    @staticmethod
    def of(size: Size, grey: bool) -> ImageFormat:
        if isinstance(size, int):
            height = size
            width = size
        else:
            height, width = size
        require(min(height, width) >= 1 and max(height, width) <= 1024, f"size must be from 1 to 1024, got {size}.")
        return ImageFormat(height, width, grey)


@contextmanager
def opened(content: bytes, name: str, side: int, full_depth: bool) -> Iterator[Picture]:
    """`read_picture`, with any failure there or in the block raised as an `InputError` that names the file."""
    has_heic_signature = content[4:10] in (b"ftyphe", b"ftypmi")
    is_heic = has_heic_signature or name.lower().endswith((".heic", ".heif"))
    try:
        yield read_picture(content, is_heic, side, full_depth)
    except ImportError:
        raise InputError(f"{name} is a HEIC image. To read those, pip install 'cpal[heic]'.") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name} has too many pixels to be read safely. Shrink or remove it.") from None
    except Exception as error:  # a damaged file can fail anywhere in a decoder
        cause = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(
            f"{name} cannot be read as an image ({cause}). Save it as PNG or JPEG, or remove it."
        ) from None


def decode(content: bytes, name: str, image_format: ImageFormat) -> Tensor:
    """The image in a file's bytes, upright and resized as by `resize_image`. `name` is for error messages."""
    with opened(content, name, decoded_side(image_format), image_format.full_depth) as picture:
        return resize_image(picture, image_format)


def decoded_side(image_format: ImageFormat) -> int:
    """The JPEG decoder shrinks with a coarse filter, so a small target is decoded at up to four times its size."""
    side = max(image_format.height, image_format.width)
    return max(side, min(4 * side, 256))


def thumbnail(content: bytes, name: str, side: int, image_format: ImageFormat) -> bytes:
    """A JPEG within a square of that side, made from the pixels alone, so that no EXIF data goes with it."""
    with opened(content, name, side * 3 // 4, full_depth=True) as picture:
        size = picture[0].size if isinstance(picture, list) else picture.size
        scale = min(1, side / max(size))
        width, height = (max(1, round(length * scale)) for length in size)
        image_format = replace(image_format, height=height, width=width, grey=False)
        [pixels], _ = stack_images([resize_image(picture, image_format)], image_format)
    jpeg = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


def resize_image(picture: Picture, image_format: ImageFormat) -> Tensor:
    """Resize a picture to (channels, height, width) uint8, with transparency on white.

    A deep image stays float, for `stack_images` to scale once the data set's range is known. Until then it has
    its alpha as one more channel, unless it is plain grey.
    """
    if isinstance(picture, list):
        return _fit_planes(picture, image_format)
    if picture.mode.startswith(DEEP_MODES):
        return _fit_planes(as_planes(np.asarray(picture)), image_format)
    return _resized(on_white(picture, "L" if image_format.grey else "RGB"), image_format, Image.Resampling.BICUBIC)


def on_white(picture: Image.Image, mode: str) -> Image.Image:
    """An 8-bit picture in that mode of Pillow's, with white behind any transparency."""
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)


def _resized(image: Image.Image, image_format: ImageFormat, resample: Image.Resampling) -> Tensor:
    pixels = np.array(image.resize((image_format.width, image_format.height), resample))
    return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)


def _fit_planes(planes: Planes, image_format: ImageFormat) -> Tensor:
    # Bicubic ringing would push a deep image past its own range.
    resized = torch.cat([_resized(plane, image_format, Image.Resampling.BILINEAR) for plane in planes])
    colour, alpha = _colour_and_alpha(resized)
    if len(resized) == 3:  # an alpha channel is how `extremes_of` tells colour files from plain grey ones
        alpha = torch.ones_like(resized[:1])
    if image_format.grey and len(colour) == 3:
        colour = (colour * torch.tensor(LUMA)[:, None, None]).sum(0, keepdim=True)
    colour = colour.expand(1 if image_format.grey else 3, -1, -1)
    if alpha is None:
        return colour
    unpremultiplied = torch.where(alpha > 0, colour / alpha, 0)
    return torch.cat([unpremultiplied, alpha])


def _colour_and_alpha(deep: Tensor) -> tuple[Tensor, Tensor | None]:
    has_alpha = len(deep) in (2, 4)
    if has_alpha:
        return deep[:-1], deep[-1:]
    return deep, None


def extremes_of(image: Tensor) -> Extremes | None:
    """The least and largest value of a deep image from `resize_image`; None for an image of 8 bits."""
    if not image.is_floating_point():
        return None
    colour, alpha = _colour_and_alpha(image)
    range_name: RangeName = "deep_range" if alpha is None else "colour_range"
    return Extremes(range_name, float(colour.min()), float(colour.max()))


def with_ranges(image_format: ImageFormat, found: Iterable[Extremes | None]) -> ImageFormat:
    """The format, with any range that it lacks set to span these images. A range that it has is kept."""
    ranges: Any = {name: span for name, span in spans(found).items() if getattr(image_format, name) is None}
    return replace(image_format, **ranges)


def stack_images(images: Sequence[Tensor], image_format: ImageFormat) -> tuple[Tensor, ImageFormat]:
    """(n, channels, height, width) uint8, and the format with the ranges that deep images were scaled by."""
    extremes = [extremes_of(image) for image in images]
    image_format = with_ranges(image_format, extremes)
    pixels = [to_uint8(image, own, image_format) for image, own in zip(images, extremes, strict=True)]
    return torch.stack(pixels), image_format


def picture_pixels(image_format: ImageFormat, picture: Picture) -> Tensor:
    """One picture as uint8, by a format that has its ranges."""
    image = resize_image(picture, image_format)
    extremes = extremes_of(image)
    return to_uint8(image, extremes, with_ranges(image_format, [extremes]))


def to_uint8(image: Tensor, extremes: Extremes | None, image_format: ImageFormat) -> Tensor:
    """Scale a deep image by the format's range, and put it on white. An 8-bit image is returned as it is."""
    if extremes is None:
        return image
    colour, alpha = _colour_and_alpha(image)
    low, high = getattr(image_format, extremes.range_name)
    scaled = ((colour - low) * (255 / (high - low))).clamp(0, 255)
    blended = scaled if alpha is None else scaled * alpha + 255 * (1 - alpha)
    return blended.round().byte()
