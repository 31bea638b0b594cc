"""Separate an image file from its metadata, which may be damaged, and find its orientation there."""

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
JPEG_SIGNATURE = b"\xff\xd8"
JPEG_MARKER = re.compile(rb"\xff[^\x00\xff]")
ORIENTATIONS = range(1, 9)
"""EXIF's values, of which 1 is upright."""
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
    if content.startswith(JPEG_SIGNATURE):
        return _split_jpeg(content)
    if content.startswith(tiff.SIGNATURES):
        directory = tiff.Directory.of(content)
        xmp = bytes(directory.integers(Tag.XMLPacket))
        return directory.file_with(TIFF_PIXEL_TAGS), [content, xmp]  # a TIFF file is its own EXIF block
    if content[4:8] == b"ftyp":  # AVIF and HEIC: give the metadata an unknown type, which decoders pass over
        return re.sub(rb"(infe.{8})(?:Exif|mime)", rb"\1skip", content, flags=re.DOTALL), []
    return content, []


def _split_png(content: bytes) -> tuple[bytes, list[bytes]]:
    kept = [PNG_SIGNATURE]
    blocks = []
    start = len(PNG_SIGNATURE)
    while start < len(content):
        # A chunk is its length, its type, its data and a CRC. All but the data take 4 bytes.
        length = int.from_bytes(content[start : start + 4])
        chunk_type = content[start + 4 : start + 8]
        end = start + 12 + length
        if chunk_type in PNG_PIXEL_CHUNKS:
            kept.append(content[start:end])
        else:
            blocks.append(content[start + 8 : end - 4])
        start = end
    return b"".join(kept), blocks


def _split_jpeg(content: bytes) -> tuple[bytes, list[bytes]]:
    kept = [JPEG_SIGNATURE]
    blocks = []
    start = len(JPEG_SIGNATURE)
    while marker := JPEG_MARKER.search(content, start):
        segment_type = marker[0][1]
        if segment_type == JPEG_START_OF_SCAN:  # the pixels follow
            break
        length = int.from_bytes(content[marker.end() : marker.end() + 2])  # it counts its own 2 bytes
        start = marker.end() + max(2, length)
        payload = content[marker.end() + 2 : start]
        states_colour_space = payload.startswith((b"JFIF", b"Adobe")) and len(payload) >= 12
        if segment_type in JPEG_METADATA_MARKERS and not states_colour_space:
            blocks.append(payload)
        else:
            kept.append(content[marker.start() : start])
    return b"".join([*kept, content[start:]]), blocks


def pillow_orientation(image: Image.Image) -> int | None:
    """The EXIF orientation in the metadata that Pillow has read so far."""
    with suppress(Exception):  # damaged metadata can fail anywhere in its parser
        # A PNG's own method would decode the pixels.
        orientation = Image.Image.getexif(image).get(Tag.Orientation, 0)
        if orientation in ORIENTATIONS:
            return int(orientation)
    blocks = [image.info.get("exif"), image.info.get("xmp")]
    return find_orientation(block for block in blocks if isinstance(block, bytes))


def find_orientation(blocks: Iterable[bytes]) -> int | None:
    """The orientation in the first EXIF block where it can be read, or else that in an XMP block."""
    from_xmp = None
    for block in blocks:
        exif = block.removeprefix(b"Exif\0\0")
        if exif.startswith((b"II", b"MM")):  # the byte order, with which EXIF starts
            with suppress(struct.error, OverflowError):
                orientation = tiff.Directory.of(exif).integer(Tag.Orientation)
                if orientation in ORIENTATIONS:
                    return orientation
        elif match := re.search(rb'tiff:Orientation(?:="|>)([1-8])', block):
            from_xmp = int(match[1])
    return from_xmp
