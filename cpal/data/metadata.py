"""Part an image file from its metadata, which may be damaged, and find its orientation there."""

import re
import struct
from collections.abc import Iterable
from contextlib import suppress

from PIL import Image
from PIL.ExifTags import Base as Tag

from cpal.data import tiff

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
TIFF_PIXEL_TAGS = frozenset(
    [
        *(256, 257, 258, 262, 266, 277, 284, 320, 332, 338, 339, 529, 530, 531, 532),  # size, samples and colours
        *(273, 278, 279, 322, 323, 324, 325),  # strips and tiles
        *(259, 292, 293, 317, 347, *range(512, 522), 50674),  # compression
    ]
)
JPEG_METADATA_MARKERS = frozenset([*range(0xE0, 0xF0), 0xFE])
JPEG_START_OF_SCAN = 0xDA
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""What undoes each EXIF orientation."""


def split_metadata(content: bytes) -> tuple[bytes, list[bytes]]:
    """The file with only what its pixels need, and blocks of metadata that may give its orientation."""
    if content.startswith(PNG_SIGNATURE):
        return _split_png(content)
    if content.startswith(b"\xff\xd8"):
        return _split_jpeg(content)
    if content.startswith(tiff.SIGNATURES):
        directory = tiff.Directory.of(content)
        return directory.file_with(TIFF_PIXEL_TAGS), [content, bytes(directory.integers(Tag.XMLPacket))]
    if content[4:8] == b"ftyp":  # AVIF and HEIC: decoders pass over an item of an unknown type
        return re.sub(rb"(infe.{8})(?:Exif|mime)", rb"\1skip", content, flags=re.DOTALL), []
    return content, []


def _split_png(content: bytes) -> tuple[bytes, list[bytes]]:
    kept = [PNG_SIGNATURE]
    blocks = []
    start = len(PNG_SIGNATURE)
    while start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4])
        if content[start + 4 : start + 8] in PNG_PIXEL_CHUNKS:
            kept.append(content[start:end])
        else:
            blocks.append(content[start + 8 : end - 4])
        start = end
    return b"".join(kept), blocks


def _split_jpeg(content: bytes) -> tuple[bytes, list[bytes]]:
    kept = [content[:2]]
    blocks = []
    start = 2
    while (marker := re.compile(rb"\xff[^\x00\xff]").search(content, start)) and marker[0][1] != JPEG_START_OF_SCAN:
        start = marker.end() + max(2, int.from_bytes(content[marker.end() : marker.end() + 2]))
        payload = content[marker.end() + 2 : start]
        names_colours = payload.startswith((b"JFIF", b"Adobe")) and len(payload) >= 12
        if marker[0][1] in JPEG_METADATA_MARKERS and not names_colours:
            blocks.append(payload)
        else:
            kept.append(content[marker.start() : start])
    return b"".join([*kept, content[start:]]), blocks


def pillow_orientation(image: Image.Image) -> int | None:
    """The EXIF orientation in the metadata that Pillow has read so far."""
    with suppress(Exception):  # damaged metadata can fail anywhere in its parser
        # A PNG's own method would decode the pixels.
        if (orientation := Image.Image.getexif(image).get(Tag.Orientation, 0)) in range(1, 9):
            return int(orientation)
    return find_orientation(block for key in ("exif", "xmp") if isinstance(block := image.info.get(key), bytes))


def find_orientation(blocks: Iterable[bytes]) -> int | None:
    """From whatever is sound in EXIF blocks, or else in XMP."""
    from_xmp = None
    for block in blocks:
        exif = block.removeprefix(b"Exif\0\0")
        if exif.startswith((b"II", b"MM")):
            with suppress(struct.error, OverflowError):
                if (orientation := tiff.Directory.of(exif).integer(Tag.Orientation)) in range(1, 9):
                    return orientation
        elif match := re.search(rb'tiff:Orientation(?:="|>)([1-8])', block):
            from_xmp = int(match[1])
    return from_xmp
