import io

import numpy as np
import pytest
import torch
from PIL import Image

from cpal.data.images import ImageFormat, decode, stack_images
from cpal.errors import InputError

COLOUR = ImageFormat(4, 4, grey=False)


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def read(*contents, wanted=COLOUR):
    return stack_images([decode(content, "photo", wanted) for content in contents], wanted)


@pytest.mark.parametrize(
    "content, colour",
    [
        (saved(Image.new("RGB", (9, 7), (255, 0, 0)).convert("P")), [255, 0, 0]),
        (saved(Image.new("CMYK", (9, 7), (255, 0, 0, 0)), "TIFF"), [0, 255, 255]),
        (saved(Image.new("RGBA", (9, 7), (0, 0, 0, 0))), [255, 255, 255]),
        (saved(Image.new("L", (9, 7), 77), "PPM"), [77, 77, 77]),
        (saved(Image.new("1", (9, 7), 1), "BMP"), [255, 255, 255]),
    ],
    ids=["palette", "cmyk", "alpha", "grey", "bilevel"],
)
def test_every_mode_gives_its_colour(content, colour):
    assert read(content)[0][0, :, 2, 2].tolist() == colour


def test_exif_rotation_is_applied():
    upright = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3))
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels, _ = read(saved(upright), saved(upright.rotate(90), exif=exif))
    assert torch.equal(*pixels)


@pytest.mark.parametrize("dtype, top, kind", [(np.uint16, 4000, "PNG"), (np.float32, 1.0, "TIFF")])
def test_deep_images_share_one_range(dtype, top, kind):
    dim, bright = (saved(Image.fromarray(np.full((8, 8), value, dtype)), kind) for value in (top / 5, top))
    pixels, image_format = read(dim, bright)
    assert pixels[:, 0, 0, 0].tolist() == [51, 255]
    assert torch.equal(read(dim, wanted=image_format)[0][0], pixels[0])


@pytest.mark.parametrize("content", [b"", b"text", saved(Image.effect_noise((64, 64), 50), "JPEG")[:900]], ids=len)
def test_a_broken_image_is_named(content):
    with pytest.raises(InputError, match="photo cannot be read"):
        read(content)


def test_an_oversized_image_is_refused(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(InputError, match="too many pixels"):
        read(saved(Image.new("L", (9, 9))))
