"""Turn image files of any common kind into tensors of one size."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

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


@dataclass(frozen=True)
class ImageFormat:
    """What every image of a data set is turned into."""

    height: int
    width: int
    grey: bool
    deep_range: tuple[float, float] | None = None
    """The values of 16-bit and float images that become black and white: one range for the data set."""

    @staticmethod
    def of(size: Size, grey: bool) -> "ImageFormat":
        height, width = (size, size) if isinstance(size, int) else size
        require(min(height, width) >= 1 and max(height, width) <= 1024, f"size must be from 1 to 1024, got {size}.")
        return ImageFormat(height, width, grey)


@contextmanager
def _opened(content: bytes, name: str, side: int) -> Iterator[Image.Image]:
    """Upright, and at least `side` pixels wide and high if it was. Any failure names the file."""
    is_heic = name.lower().endswith((".heic", ".heif")) or content[4:10] in (b"ftyphe", b"ftypmi")
    try:
        if is_heic:
            import pillow_heif

            pillow_heif.register_heif_opener()
        with Image.open(io.BytesIO(content), formats=_formats(is_heic)) as image:
            image.draft(None, (side, side))  # a large JPEG decodes several times faster at reduced scale
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except ImportError:
        raise InputError(f"{name} is a HEIC image. To read those, pip install 'cpal[heic]'.") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name} has too many pixels to be read safely. Shrink or remove it.") from None
    except Exception as error:  # a damaged file can fail anywhere in a decoder
        cause = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(
            f"{name} cannot be read as an image ({cause}). Save it as PNG or JPEG, or remove it."
        ) from None


def _formats(is_heic: bool) -> list[str]:
    """Only these, whatever a file is called: Pillow would hand PostScript to an outside program."""
    Image.init()
    wanted = ["JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", *["HEIF"] * is_heic]
    return [name for name in wanted if name in Image.OPEN]


def decode(content: bytes, name: str, wanted: ImageFormat) -> Tensor:
    """One file, upright and resized; see `fit_image`."""
    side = max(wanted.height, wanted.width)
    # Tiny pictures gain from a finer filter than the decoder's.
    with _opened(content, name, max(side, min(4 * side, 256))) as image:
        return fit_image(image, wanted)


def thumbnail(content: bytes, name: str, side: int, deep_range: tuple[float, float] | None) -> bytes:
    """A JPEG within a square of that side, made from the pixels alone, so that no EXIF data goes with it."""
    with _opened(content, name, side * 3 // 4) as image:
        height, width = (max(1, round(each * min(1, side / max(image.size)))) for each in image.size[::-1])
        wanted = ImageFormat(height, width, grey=False, deep_range=deep_range)
        pixels = stack_images([fit_image(image, wanted)], wanted)[0][0]
    jpeg = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


def fit_image(image: Image.Image, wanted: ImageFormat) -> Tensor:
    """(channels, height, width) uint8; deep images stay float until the data set's range is known."""
    if image.mode.startswith(DEEP_MODES):
        values = np.asarray(image, dtype=np.float32)
        require(np.isfinite(values).all(), "it holds NaN or infinity")
        image = Image.fromarray(values)
    else:
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if wanted.grey else "RGB")
    # Bicubic ringing would push a deep image past its own range.
    resample = Image.Resampling.BILINEAR if image.mode == "F" else Image.Resampling.BICUBIC
    pixels = torch.from_numpy(np.atleast_3d(np.array(image.resize((wanted.width, wanted.height), resample))))
    return pixels.permute(2, 0, 1).expand(1 if wanted.grey else 3, -1, -1)


def value_range(deep: Sequence[Tensor]) -> tuple[float, float]:
    """From 0, or a negative value, to the largest."""
    low, high = min(0.0, *(float(image.min()) for image in deep)), max(float(image.max()) for image in deep)
    return low, high if high > low else low + 1


def stack_images(images: Sequence[Tensor], wanted: ImageFormat) -> tuple[Tensor, ImageFormat]:
    """(n, channels, height, width) uint8, and the format with the range that deep images were scaled by."""
    deep = [image for image in images if image.is_floating_point()]
    if deep and wanted.deep_range is None:
        wanted = replace(wanted, deep_range=value_range(deep))
    low, high = wanted.deep_range or (0, 1)

    def to_bytes(image: Tensor) -> Tensor:
        return ((image - low) * (255 / (high - low))).round().clamp(0, 255).byte()

    return torch.stack([to_bytes(image) if image.is_floating_point() else image for image in images]), wanted
