"""Turn image files of any common kind into tensors of one size."""

import io
from collections.abc import Sequence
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


def decode(content: bytes, name: str, wanted: ImageFormat) -> Tensor:
    """One file, upright and resized; see `fit_image`."""
    try:
        with Image.open(io.BytesIO(content)) as image:
            side = max(wanted.height, wanted.width)
            side = max(side, min(4 * side, 256))  # tiny pictures gain from a finer filter than the decoder's
            image.draft(None, (side, side))  # a large JPEG decodes several times faster at reduced scale
            return fit_image(ImageOps.exif_transpose(image), wanted)
    except Image.DecompressionBombError:
        raise InputError(f"{name} has too many pixels to be read safely. Shrink or remove it.") from None
    except (OSError, ValueError, SyntaxError) as error:
        cause = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(
            f"{name} cannot be read as an image ({cause}). Save it as PNG or JPEG, or remove it."
        ) from None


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


def stack_images(images: Sequence[Tensor], wanted: ImageFormat) -> tuple[Tensor, ImageFormat]:
    """(n, channels, height, width) uint8, and the format with the range that deep images were scaled by."""
    deep = [image for image in images if image.is_floating_point()]
    if deep and wanted.deep_range is None:
        low, high = (min(0.0, *(float(image.min()) for image in deep)), max(float(image.max()) for image in deep))
        wanted = replace(wanted, deep_range=(low, high if high > low else low + 1))
    low, high = wanted.deep_range or (0, 1)

    def to_bytes(image: Tensor) -> Tensor:
        return ((image - low) * (255 / (high - low))).round().clamp(0, 255).byte()

    return torch.stack([to_bytes(image) if image.is_floating_point() else image for image in images]), wanted
