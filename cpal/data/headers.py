"""Tell from an image file's header, without decoding it, that it has at most 8 bits a channel."""

import re
import struct
from typing import IO

from PIL.ExifTags import Base as Tag

from cpal.data import tiff
from cpal.data.metadata import JPEG_SIGNATURE, PNG_SIGNATURE

HEAD_BYTES = 1024
NEVER_DEEP = (JPEG_SIGNATURE, b"GIF8", b"BM", b"RIFF", b"P1", b"P4")
"""The starts of JPEG, GIF, BMP, WebP and PBM files."""
PNG_BITS = re.compile(re.escape(PNG_SIGNATURE) + rb".{4}IHDR.{8}(.)", re.DOTALL)
PPM_LARGEST = re.compile(rb"P[2356](?:\s(?:\s|#[^\r\n]*[\r\n])*(\d+)){3}\s")
"""The third number of a PGM or PPM header, which may hold comments, is its largest value."""
HEIF_BITS = re.compile(rb"pixi\0{4}.(.)", re.DOTALL)
"""The bits of the first channel. An AVIF or HEIC file states them for its picture, and for any thumbnail."""


def may_be_deep(file: IO[bytes]) -> bool:
    """False only if the header rules it out. It goes by the content, as the decoders do, since suffixes can be wrong.

    >>> import io
    >>> may_be_deep(io.BytesIO(b"P5 2 2 255 ")), may_be_deep(io.BytesIO(b"P5 2 2 4095 "))
    (False, True)
    """
    bits = _stated_bits(file)
    return not bits or max(bits) > 8


def _stated_bits(file: IO[bytes]) -> list[int]:
    """The bit depths that a file states; none if its header is unknown or damaged."""
    head = file.read(HEAD_BYTES)
    if head.startswith(NEVER_DEEP):
        return [8]
    if match := PNG_BITS.match(head):
        return [ord(match[1])]
    if match := PPM_LARGEST.match(head):
        return [int(match[1]).bit_length()]
    # The other formats may keep their header anywhere in the file.
    if head[4:8] == b"ftyp":
        return [ord(bits) for bits in HEIF_BITS.findall(head + file.read())]
    if head.startswith(tiff.SIGNATURES):
        return _tiff_bits(head + file.read())
    return []


def _tiff_bits(content: bytes) -> list[int]:
    try:
        return list(tiff.Directory.of(content).integers(Tag.BitsPerSample))
    except struct.error, OverflowError:
        return []
