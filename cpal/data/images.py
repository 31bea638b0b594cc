"""Turn image files of any common kind into tensors of one size."""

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
from cpal.data.deep import Planes, as_planes
from cpal.data.ranges import Extremes, spans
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
    """Whether colour keeps more than 8 bits. A model that was trained on what Pillow reads goes on getting that."""
    colour_range: tuple[float, float] | None = None
    """The same as `deep_range` for colour and transparency. It is apart, so that a logo cannot blacken every scan."""

    @staticmethod
    def of(size: Size, grey: bool) -> "ImageFormat":
        height, width = (size, size) if isinstance(size, int) else size
        require(min(height, width) >= 1 and max(height, width) <= 1024, f"size must be from 1 to 1024, got {size}.")
        return ImageFormat(height, width, grey)


@contextmanager
def _opened(content: bytes, name: str, side: int, full_depth: bool) -> Iterator[Picture]:
    """See `read_picture`. Any failure names the file."""
    is_heic = name.lower().endswith((".heic", ".heif")) or content[4:10] in (b"ftyphe", b"ftypmi")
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


def decode(content: bytes, name: str, wanted: ImageFormat) -> Tensor:
    """One file, upright and resized; see `fit_image`."""
    side = max(wanted.height, wanted.width)
    # Tiny pictures gain from a finer filter than the decoder's.
    with _opened(content, name, max(side, min(4 * side, 256)), wanted.full_depth) as picture:
        return fit_image(picture, wanted)


def thumbnail(content: bytes, name: str, side: int, ranges: ImageFormat) -> bytes:
    """A JPEG within a square of that side, made from the pixels alone, so that no EXIF data goes with it."""
    with _opened(content, name, side * 3 // 4, full_depth=True) as picture:
        size = picture[0].size if isinstance(picture, list) else picture.size
        width, height = (max(1, round(each * min(1, side / max(size)))) for each in size)
        wanted = replace(ranges, height=height, width=width, grey=False)
        pixels = stack_images([fit_image(picture, wanted)], wanted)[0][0]
    jpeg = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


def fit_image(picture: Picture, wanted: ImageFormat) -> Tensor:
    """(channels, height, width) uint8.

    Deep images stay float until the data set's range, and so its white, is known. Until then all but plain grey
    ones have their alpha as one more channel.
    """
    if isinstance(picture, list):
        return _fit_planes(picture, wanted)
    if picture.mode.startswith(DEEP_MODES):
        return _fit_planes(as_planes(np.asarray(picture)), wanted)
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return _resized(picture.convert("L" if wanted.grey else "RGB"), wanted, Image.Resampling.BICUBIC)


def _resized(image: Image.Image, wanted: ImageFormat, resample: Image.Resampling) -> Tensor:
    pixels = np.array(image.resize((wanted.width, wanted.height), resample))
    return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)


def _fit_planes(planes: Planes, wanted: ImageFormat) -> Tensor:
    # Bicubic ringing would push a deep image past its own range.
    resized = torch.cat([_resized(plane, wanted, Image.Resampling.BILINEAR) for plane in planes])
    colour, alpha = _colour_and_alpha(resized)
    if len(resized) == 3:
        alpha = torch.ones_like(resized[:1])
    if wanted.grey and len(colour) == 3:
        colour = (colour * torch.tensor(LUMA)[:, None, None]).sum(0, keepdim=True)
    colour = colour.expand(1 if wanted.grey else 3, -1, -1)
    if alpha is None:
        return colour
    return torch.cat([torch.where(alpha > 0, colour / alpha, 0), alpha])


def _colour_and_alpha(deep: Tensor) -> tuple[Tensor, Tensor | None]:
    return (deep[:-1], deep[-1:]) if len(deep) in (2, 4) else (deep, None)


def extremes_of(image: Tensor) -> Extremes | None:
    """None for an image of 8 bits."""
    if not image.is_floating_point():
        return None
    colour, alpha = _colour_and_alpha(image)
    return Extremes("deep_range" if alpha is None else "colour_range", float(colour.min()), float(colour.max()))


def with_ranges(wanted: ImageFormat, found: Iterable[Extremes | None]) -> ImageFormat:
    """The format with each range that it lacks, if some images need it."""
    ranges: Any = {name: span for name, span in spans(found).items() if getattr(wanted, name) is None}
    return replace(wanted, **ranges)


def stack_images(images: Sequence[Tensor], wanted: ImageFormat) -> tuple[Tensor, ImageFormat]:
    """(n, channels, height, width) uint8, and the format with the ranges that deep images were scaled by."""
    extremes = [extremes_of(image) for image in images]
    wanted = with_ranges(wanted, extremes)
    pixels = [to_uint8(image, own, wanted) for image, own in zip(images, extremes, strict=True)]
    return torch.stack(pixels), wanted


def to_uint8(image: Tensor, extremes: Extremes | None, wanted: ImageFormat) -> Tensor:
    """Scale a deep image by the format's range, and put it on white. An 8-bit image is returned as it is."""
    if extremes is None:
        return image
    colour, alpha = _colour_and_alpha(image)
    low, high = getattr(wanted, extremes.range_name)
    scaled = ((colour - low) * (255 / (high - low))).clamp(0, 255)
    on_white = scaled if alpha is None else scaled * alpha + 255 * (1 - alpha)
    return on_white.round().byte()
