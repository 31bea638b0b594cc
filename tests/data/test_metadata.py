import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from cpal.data.images import ImageFormat, decode

pytestmark = pytest.mark.filterwarnings("error")

PICTURE = Image.fromarray(np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8))
WANTED = ImageFormat(16, 16, grey=False)
TURNED = struct.pack("<HHI4s", 274, 3, 1, b"\6")


def saved(kind, **options):
    PICTURE.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def exif(*entries):
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + b"".join(entries) + bytes(4)


def chunk(kind, data, checksum=None):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum or zlib.crc32(kind + data))


def segment(marker, data):
    return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data


def assert_reads_as(content, sound, turned):
    expected = decode(sound, "photo", WANTED)
    assert torch.equal(decode(content, "photo", WANTED), expected.rot90(-1, (1, 2)) if turned else expected)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "block, turned",
    [
        (exif(TURNED, struct.pack("<HHI4s", 282, 2, 3, b"72")), True),
        (exif(struct.pack("<HHII", 271, 2, 50, 9999), TURNED), True),
        (exif(TURNED, struct.pack("<HHII", 34665, 4, 1, 9999)), True),
        (exif(TURNED, TURNED)[:-9], True),
        (exif(struct.pack("<HHI4s", 274, 2, 3, b"up")), False),
        (b"Exif\0\0" + b"noise" * 4, False),
        (b"Exif\0\0II*", False),
    ],
    ids=["mistyped", "beyond the end", "lost directory", "cut off", "text", "noise", "stump"],
)
def test_damaged_exif_gives_what_it_can(kind, block, turned):
    assert_reads_as(saved(kind, exif=block), saved(kind), turned)


@pytest.mark.parametrize("place", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize(
    "damaged",
    [
        chunk(b"tEXt", b"Title\0text", checksum=1),
        chunk(b"zTXt", b"Title\0\7text"),
        chunk(b"zTXt", b"Title\0\0" + zlib.compress(bytes(2**21))),
        chunk(b"iCCP", b"no end"),
        chunk(b"pHYs", b"\1"),
        chunk(b"acTL", bytes(8)),
        chunk(b"tEXt", b"Raw profile type exif\0\nexif\n4\nnot hexadecimal"),
    ],
    ids=["checksum", "method", "huge", "profile", "resolution", "animation", "raw profile"],
)
def test_a_damaged_png_chunk_costs_nothing(damaged, place):
    content = saved("PNG", exif=exif(TURNED))
    assert_reads_as(content[:place] + damaged + content[place:], saved("PNG"), turned=True)


@pytest.mark.parametrize(
    "damaged",
    [
        segment(0xE2, b"ICC_PROFILE\0"),
        segment(0xE0, b"JFIF"),
        segment(0xEE, b"Adobe"),
        segment(0xE2, b"MPF\0noise"),
        segment(0xED, b"Photoshop 3.0\08BIM\4\4"),
    ],
    ids=["profile", "jfif", "adobe", "mpf", "photoshop"],
)
def test_a_damaged_jpeg_segment_costs_nothing(damaged):
    content = saved("JPEG", exif=b"Exif\0\0noise", xmp=b'\xff<x tiff:Orientation="6"')
    assert_reads_as(content[:2] + damaged + content[2:], saved("JPEG"), turned=True)


@pytest.mark.parametrize("tag", [270, 282, 700, 34675])
def test_a_damaged_tiff_tag_costs_no_other(tag, capfd):
    tags = {270: "a description", 274: 6, 282: 72, 317: 2, 700: b"<xmp></xmp>", 34675: b"a profile"}
    content = bytearray(saved("TIFF", compression="tiff_lzw", tiffinfo=tags))
    (directory,) = struct.unpack_from("<I", content, 4)
    entry = next(i for i in range(directory + 2, len(content), 12) if content[i : i + 2] == struct.pack("<H", tag))
    content[entry + 8 : entry + 12] = struct.pack("<I", 10**6)
    assert_reads_as(bytes(content), saved("PNG"), turned=True)
    assert not capfd.readouterr().err


def test_a_bigtiff_is_turned():
    assert_reads_as(saved("TIFF", big_tiff=True, tiffinfo={274: 6}), saved("PNG"), turned=True)


def test_an_avif_keeps_its_rotation_without_its_exif():
    content = saved("AVIF", exif=exif(struct.pack("<HHI4s", 271, 2, 3, b"me"), TURNED))
    damaged = content.replace(b"II*\0", b"????").replace(b"MM\0*", b"????")
    assert damaged != content
    assert_reads_as(damaged, saved("AVIF"), turned=True)


def test_no_warning_slips_through_among_threads(recwarn):
    # Pillow warns of a cut-off entry as it opens the block, but of a wrong offset only once that tag is read.
    content = saved("JPEG", exif=exif(struct.pack("<HHII", 271, 2, 50, 9999))[:-9])
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: decode(content, "photo", WANTED), range(200)))
    assert not recwarn.list
    Image.open(io.BytesIO(content)).getexif()
    assert recwarn.list
