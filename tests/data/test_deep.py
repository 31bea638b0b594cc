"""Files with more than 8 bits, most of them written here byte by byte, apart from the decoders."""

import io
import itertools
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image

from cpal.data import from_dataset, image_folder
from cpal.data.images import ImageFormat, decode, stack_images, thumbnail
from cpal.errors import InputError
from cpal.saved.predictor import load_model
from tests.released.format_1 import downgrade_model

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 3))
PIXELS[0, 0] = 255
OWN_SIZE = ImageFormat(6, 8, grey=False)
ALPHA = np.resize([0, 0.2, 1, 1], (6, 8, 1))[:, ::-1]
ONE_TILE = {256: [8], 257: [6], 273: [], 279: [], 322: [16], 323: [16], 324: [8], 325: [16 * 16 * 6]}


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(values, before=b"", after=b""):
    height, width, samples = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[samples], 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before + chunk(b"IDAT", data) + after + chunk(b"IEND", b"")


def tiff(values, dtype, planar=False, more=None):
    """Uncompressed, in the byte order of `dtype`, with every tag's values as 16-bit integers."""
    order = dtype[0]
    (height, width, samples) = values.shape
    data = (values.transpose(2, 0, 1) if planar else values).astype(dtype).tobytes()
    strips = samples if planar else 1
    tags = {
        256: [width],
        257: [height],
        258: [8 * int(dtype[2])] * samples,
        262: [2 if samples >= 3 else 1],
        273: list(range(8, 8 + len(data), len(data) // strips)),
        277: [samples],
        279: [len(data) // strips] * strips,
        284: [1 + planar],
        339: ["uif".index(dtype[1]) + 1] * samples,
    } | (more or {})
    tags = {tag: numbers for tag, numbers in tags.items() if numbers}
    entries = b""
    for tag, numbers in sorted(tags.items()):
        field = struct.pack(f"{order}{len(numbers)}H", *numbers)
        if len(field) > 4:
            offset = 8 + len(data)
            data = data + field
            field = struct.pack(f"{order}I", offset)
        entries += struct.pack(f"{order}HHI4s", tag, 3, len(numbers), field)
    header = struct.pack(f"{order}2sHI", b"II" if order == "<" else b"MM", 42, 8 + len(data))
    return header + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def heic(values):
    picture = pytest.importorskip("pillow_heif").from_bytes("RGB;16", (8, 6), (values << 6).astype("<u2").tobytes())
    picture.save(file := io.BytesIO(), quality=-1, chroma=444, matrix_coefficients=0)
    return file.getvalue()


def read(*contents, wanted=OWN_SIZE):
    pixels, _ = stack_images([decode(content, "photo", wanted) for content in contents], wanted)
    return pixels.permute(0, 2, 3, 1).numpy().astype(int)


WRITERS = {
    "png": png,
    "opaque png": lambda values: png(np.dstack([values, np.full((6, 8), 65535)])),
    "tiff": lambda values: tiff(values, "<u2"),
    "big-endian planar tiff": lambda values: tiff(values, ">u2", planar=True),
    "signed tiff": lambda values: tiff(values, "<i2"),
    "32-bit tiff": lambda values: tiff(values * 100_000, "<u4"),
    "half tiff": lambda values: tiff(values, "<f2"),
    "float tiff": lambda values: tiff(values / 1000, ">f4"),
    "planar double tiff": lambda values: tiff(values / 1000, "<f8", planar=True),
    "five bands": lambda values: tiff(np.dstack([values, values[..., :2] * 9]), "<u2", more={262: [1], 338: [0] * 4}),
    "tiled tiff": lambda values: tiff(np.pad(values, [(0, 10), (0, 8), (0, 0)]), "<u2", more=ONE_TILE),
    "ppm": lambda values: b"P6 8 6\n# a comment\n4095\n" + values.astype(">u2").tobytes(),
    "plain ppm": lambda values: b"P3 8 6 65535\n# 7\n" + " ".join(map(str, values.ravel())).encode(),
    "avif": lambda values: imagecodecs.avif_encode(values.astype("u2"), 100, bitspersample=12, speed=10),
    "heic": heic,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_dark_colour_files_are_scaled_by_one_range(kind):
    bright, dim = read(WRITERS[kind](PIXELS * 3), WRITERS[kind](PIXELS))
    assert np.array_equal(bright, PIXELS) and np.array_equal(dim, (PIXELS / 3).round())


def test_grey_has_pillows_weights():
    content = png(PIXELS)
    wanted = ImageFormat(6, 8, grey=True)
    values = decode(content, "photo", wanted)[0].numpy()
    assert np.abs(values - np.asarray(Image.fromarray(PIXELS.astype("u1")).convert("L"))).max() <= 0.51


@pytest.mark.parametrize(
    "content, colours",
    [
        (png(np.dstack([np.where(ALPHA, PIXELS * 4, 60_000), ALPHA * 65535])), PIXELS),
        (png(np.dstack([PIXELS[..., :1] * 4, ALPHA * 65535])), PIXELS[..., :1]),
        (tiff(np.dstack([PIXELS * 4, ALPHA * 65535]), "<u2", more={338: [2]}), PIXELS),
        (tiff(np.dstack([PIXELS * ALPHA, ALPHA]), "<f4", planar=True, more={338: [1]}), PIXELS),
        (tiff(np.dstack([PIXELS[..., :1], ALPHA]), "<f4", more={338: [2]}), PIXELS[..., :1]),
    ],
    ids=["png", "grey png", "tiff", "premultiplied tiff", "grey tiff"],
)
def test_transparency_lies_on_the_white_of_the_range(content, colours):
    assert np.abs(read(content)[0] - (colours * ALPHA + 255 * (1 - ALPHA))).max() <= 0.51


@pytest.mark.parametrize("samples", [1, 3])
def test_a_transparent_colour_is_white_and_outside_the_range(samples):
    values = np.where(ALPHA, PIXELS[..., :samples], 60_000)
    content = png(values, before=chunk(b"tRNS", struct.pack(">H", 60_000) * samples))
    assert (read(content)[0] == np.where(ALPHA, values, 255)).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_files_are_turned_as_pillow_turns_others(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    square = ImageFormat(8, 8, grey=False, colour_range=(0, 255))
    values = np.vstack([PIXELS, PIXELS[:2]])
    Image.fromarray(values.astype("u1")).save(plain := io.BytesIO(), "TIFF", exif=exif)
    block = chunk(b"eXIf", exif.tobytes()[6:])
    files = png(values, before=block), png(values, after=block), tiff(values, ">u2", more={274: [orientation]})
    assert (read(*files, plain.getvalue(), wanted=square) == np.asarray(Image.open(plain))).all()


def test_a_thumbnail_shows_the_projects_range():
    content = png(np.full((20, 40, 3), [1000, 500, 0]))
    small = Image.open(io.BytesIO(thumbnail(content, "photo", 10, ImageFormat(1, 1, False, colour_range=(0, 2000)))))
    assert small.size == (10, 5) and small.getpixel((2, 2)) == pytest.approx((128, 64, 0), abs=2)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_cut_off_or_oversized_file_is_named(kind, monkeypatch):
    content = WRITERS[kind](PIXELS)
    with pytest.raises(InputError, match="photo cannot be read"):
        read(content[: len(content) * 2 // 3])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 23)
    with pytest.raises(InputError, match="too many pixels"):
        read(content)


@pytest.mark.parametrize("tags", [{256: [60_000], 257: [60_000]}, {322: [32_768], 323: [32_768]}])
def test_a_tiff_is_measured_before_it_is_decoded(tags):
    with pytest.raises(InputError, match="too many pixels"):
        read(tiff(PIXELS, "<f4", more=tags))


def test_nan_is_refused():
    with pytest.raises(InputError, match="NaN"):
        read(tiff(PIXELS * np.nan, "<f4"))


def test_a_saved_model_reads_files_as_its_training_did(run, tmp_path):
    rng = np.random.default_rng(0)
    for channel, i in itertools.product(range(2), range(15)):
        (folder := tmp_path / "photos" / str(channel)).mkdir(parents=True, exist_ok=True)
        (folder / f"{i:02}.png").write_bytes(png(rng.integers(400, size=(6, 8, 3)) + 600 * np.eye(3)[channel]))
    run("data=folder", f"data.root={folder.parent}", "learner=logistic", "trials=1", "budgets=[2]", "baselines=[]")
    path = tmp_path / "run" / "model.pt"
    files = sorted(folder.parent.glob("*/*.png"))
    model = load_model(path)
    assert torch.equal(model.outputs(files[:1]), model.outputs(image_folder(folder.parent).inputs[:1]))
    assert model.predict(files) == ["0"] * 15 + ["1"] * 15

    downgrade_model(path)
    by_pillow = from_dataset([(Image.open(file), file.parent.name) for file in files])
    assert torch.equal(load_model(path).outputs(files), model.outputs(by_pillow.inputs))
    assert not by_pillow.image_format.full_depth


def test_a_deep_colour_file_leaves_deep_grey_ones_alone():
    grey = tiff(PIXELS[..., :1] / 255, "<f4")
    assert np.array_equal(read(grey, png(PIXELS * 257))[0], read(grey)[0]) and read(grey)[0].max() == 255


def test_a_model_of_8_bit_files_reads_each_deep_one_alike_in_any_call(run, photos, tmp_path):
    run("data=folder", f"data.root={photos}", "data.size=8", "learner=logistic", "trials=1", "budgets=[5]")
    model = load_model(tmp_path / "run" / "model.pt")
    files = [tmp_path / name for name in ("a.png", "b.png", "c.png")]
    for file, factor in zip(files, (40, 257, 4), strict=True):
        file.write_bytes(png(PIXELS * factor))
    torch.testing.assert_close(model.outputs(files[:1])[0], model.outputs(files[:2])[0])
    with pytest.warns(UserWarning, match=r"nearly black: .*c\.png spans"):
        model.outputs(files)


def test_a_job_names_files_of_another_depth(tmp_path, caplog):
    for name, factor in {"a/12.png": 16, "b/16.png": 257}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(png(PIXELS * factor))
    for _ in ("decoded", "cached"):
        caplog.clear()
        image_folder(str(tmp_path), size=(6, 8))
        assert "nearly black: a/12.png spans 0 to 4080, and the range is 0 to 65535" in caplog.text
