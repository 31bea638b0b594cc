"""Decode "deep" images, those with more than 8 bits a channel, where Pillow would cut them to 8 bits or refuse them.

Pillow reads plain deep grey by itself. This module is for deep colour, and for deep grey with transparency.
"""

import logging
import re
import struct
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag

from cpal.data import tiff
from cpal.data.metadata import split_metadata

Planes = list[Image.Image]
"""One or three float images of colour. With transparency they are multiplied by alpha, which follows, from 0 to 1."""

WHITE = 2**16 - 1
"""Formats that state their own largest value, as PPM and AVIF do, are scaled to this, as Pillow scales deep grey."""
PNG_GREY = 0
PNG_HEADER_OFFSET = 16
AV1_OVER_8_BITS = 0x40
AV1_12_BITS = 0x60
TIFF_GREY = 1
TIFF_RGB = 2
TIFF_PLANAR = 2
TIFF_FLOAT = 3
TIFF_PREMULTIPLIED_ALPHA = 1
TIFF_ALPHA = 2

# libpng says this of every interlaced file, and then reads it rightly.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace handling" not in record.getMessage())


def deep_planes(content: bytes, image: Image.Image) -> Planes | None:
    """The pixels of a file that Pillow has opened as `image`; None if it can decode them in full."""
    if image.format == "PNG":
        return _png(content, image)
    if image.format == "PPM":
        return _ppm(content, image)
    if image.format == "AVIF":
        return _avif(content)
    if image.format == "HEIF" and image.info["bit_depth"] > 8 and image.mode != "I;16":
        return _heif(content)
    return None


def _png(content: bytes, image: Image.Image) -> Planes | None:
    width, height, bits, colour_type = struct.unpack_from(">IIBB", content, PNG_HEADER_OFFSET)
    has_header = content[:PNG_HEADER_OFFSET].endswith(b"IHDR")
    is_plain_grey = colour_type == PNG_GREY and "transparency" not in image.info
    if not has_header or bits != 16 or is_plain_grey:
        return None
    _require_safe(width * height)
    bare, _ = split_metadata(content)
    return as_planes(imagecodecs.png_decode(bare))


def _ppm(content: bytes, image: Any) -> Planes | None:
    decoder, _, start, arguments = image.tile[0]
    if image.mode != "RGB" or decoder == "raw":
        return None
    largest = arguments[-1]
    if largest < 256:
        return None
    count = image.height * image.width * 3
    if decoder == "ppm_plain":
        without_comments = re.sub(rb"#[^\r\n]*", b"", content[start:])
        values = np.array(without_comments.split()[:count], dtype=np.uint16)
    else:
        values = np.frombuffer(content, ">u2", count, start)
    return as_planes(values.reshape(image.height, image.width, 3) * np.float32(WHITE / largest))


def _avif(content: bytes) -> Planes | None:
    # The third byte of an AV1 configuration has one flag for over 8 bits, and one for 12.
    flags = [match[0] for match in re.findall(rb"av1C\x81.(.)", content, flags=re.DOTALL)]
    if not any(each & AV1_OVER_8_BITS for each in flags):
        return None
    values = imagecodecs.avif_decode(content, index=0)
    if values.dtype == np.uint8:  # only a gain map or a thumbnail is deep
        return None
    bits = 12 if any(each & AV1_12_BITS == AV1_12_BITS for each in flags) else 10
    return as_planes(values * np.float32(WHITE / (2**bits - 1)))


def _heif(content: bytes) -> Planes:
    import pillow_heif

    picture = pillow_heif.open_heif(content, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    values = np.asarray(picture) * np.float32(WHITE / (2 ** picture.info["bit_depth"] - 1))
    return as_planes(values, premultiplied=picture.premultiplied_alpha)


def deep_tiff_planes(content: bytes) -> Planes | None:
    """`deep_planes` for a TIFF file. It takes no Pillow image, since Pillow cannot open most deep TIFFs."""
    tags = tiff.Directory.of(content)
    bits = tags.integer(Tag.BitsPerSample)
    samples = tags.integer(Tag.SamplesPerPixel, 1)
    is_float = tags.integer(Tag.SampleFormat) == TIFF_FLOAT
    suits_pillow = bits <= 8 or (samples == 1 and (bits == 32 or not is_float))
    if suits_pillow or tags.integer(Tag.PhotometricInterpretation) not in (TIFF_GREY, TIFF_RGB):
        return None
    height = tags.integer(Tag.ImageLength)
    width = tags.integer(Tag.ImageWidth)
    tile_pixels = tags.integer(Tag.TileLength) * tags.integer(Tag.TileWidth)
    if height == 0 or width == 0:
        raise ValueError("it does not state its size")
    # Pillow's limit is meant for pixels of up to four samples, so more samples count as more pixels.
    _require_safe(max(height * width, tile_pixels) * max(4, samples) // 4)
    values = imagecodecs.tiff_decode(content)
    if tags.integer(Tag.PlanarConfiguration) == TIFF_PLANAR:
        values = np.moveaxis(values.reshape(samples, height, width), 0, -1)
    values = values.reshape(height, width, samples)
    extra_kinds = tags.integers(Tag.ExtraSamples)
    if not extra_kinds and samples == 4:  # a fourth sample that is not described counts as alpha, as in Pillow
        extra_kinds = (TIFF_ALPHA,)
    opaque = 1 if is_float else 2**bits - 1
    premultiplied = TIFF_PREMULTIPLIED_ALPHA in extra_kinds
    return as_planes(values[..., _shown_samples(samples, extra_kinds)], opaque, premultiplied)


def _shown_samples(samples: int, extra_kinds: tuple[int, ...]) -> list[int]:
    """Which of a TIFF pixel's samples make the picture: one or three colour bands, and then alpha if there is any."""
    extras = enumerate(extra_kinds, start=samples - len(extra_kinds))
    alpha = [sample for sample, kind in extras if kind in (TIFF_ALPHA, TIFF_PREMULTIPLIED_ALPHA)]
    bands = [sample for sample in range(samples) if sample not in alpha]
    colour = bands[:3] if len(bands) >= 3 else bands[:1]
    return colour + alpha[:1]


def _require_safe(pixels: int) -> None:
    """Apply Pillow's limit on the number of pixels to the decoders that have none."""
    if Image.MAX_IMAGE_PIXELS is not None and pixels > 2 * Image.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError


def as_planes(values: NDArray[Any], opaque: float = WHITE, premultiplied: bool = False) -> Planes:
    """Split (height, width, samples) values into planes. With two or four samples, the last is alpha.

    Args:
        values: the decoded pixels.
        opaque: the alpha value of a pixel with no transparency.
        premultiplied: whether the colours have been multiplied by alpha already.
    """
    planes = [plane.astype(np.float32) for plane in np.moveaxis(np.atleast_3d(values), -1, 0)]
    if not all(np.isfinite(plane).all() for plane in planes):
        raise ValueError("it holds NaN or infinity")
    if len(planes) in (2, 4):
        alpha = (planes.pop() / opaque).clip(0, 1)
        has_transparency = alpha.min() < 1 - 1e-6
        if has_transparency:
            if not premultiplied:
                planes = [plane * alpha for plane in planes]
            planes.append(alpha)
    return [Image.fromarray(plane) for plane in planes]
