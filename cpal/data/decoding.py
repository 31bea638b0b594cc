"""From the bytes of an image file to its upright pixels."""

import io
import threading
import warnings
from contextlib import ExitStack, suppress

from PIL import Image
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from cpal.data import tiff
from cpal.data.high_bit_depth import Planes, deep_planes, deep_tiff_planes
from cpal.data.metadata import UPRIGHT, find_orientation, pillow_orientation, split_metadata

Picture = Image.Image | Planes
"""A Pillow image, or one float image for each channel where Pillow cannot hold the file's bit depth."""


def read_picture(content: bytes, is_heic: bool, side: int, full_depth: bool) -> Picture:
    """Decode a file and turn it upright. Damaged metadata is passed over.

    Args:
        content: the file's bytes.
        is_heic: whether to load the optional HEIC decoder.
        side: a large JPEG may be decoded at a reduced scale, but not below this width and height.
        full_depth: whether colour keeps more than 8 bits.
    """
    # In a TIFF, Pillow silently drops every tag after a damaged one, even those that the pixels need.
    if not content.startswith(tiff.SIGNATURES):
        try:
            picture, orientation = _decode(content, is_heic, side, full_depth)
            return _upright(picture, orientation)
        except ImportError, Image.DecompressionBombError:
            raise
        except Exception:  # the metadata may be to blame; if not, the second try fails too
            pass
    bare, metadata = split_metadata(content)
    picture, orientation = _decode(bare, is_heic, side, full_depth)
    return _upright(picture, orientation or find_orientation(metadata))


def time_taken(image: Image.Image) -> str:
    """The digits of a decoded image's EXIF time, with any fraction of a second; none if it has no such time."""
    with _quiet_pillow, suppress(Exception):  # damaged metadata can fail anywhere in its parser
        camera = image.getexif().get_ifd(IFD.Exif)
        time = f"{camera[Tag.DateTimeOriginal]}{camera.get(Tag.SubsecTimeOriginal, '')}"
        return "".join(filter(str.isdecimal, time))
    return ""


def _decode(content: bytes, is_heic: bool, side: int, full_depth: bool) -> tuple[Picture, int | None]:
    """The pixels as they are stored, and their EXIF orientation."""
    if full_depth and content.startswith(tiff.SIGNATURES):
        planes = deep_tiff_planes(content)
        if planes:
            return planes, None
    with _quiet_pillow, Image.open(io.BytesIO(content), formats=_formats(is_heic)) as image:
        planes = deep_planes(content, image) if full_depth else None
        if planes:
            orientation = pillow_orientation(image)
            if orientation is None:  # Pillow has not read the metadata that follows a PNG's pixels
                _, metadata = split_metadata(content)
                orientation = find_orientation(metadata)
            return planes, orientation
        image.draft(None, (side, side))  # a large JPEG decodes several times faster at reduced scale
        image.load()
        return image, pillow_orientation(image)


def _upright(picture: Picture, orientation: int | None) -> Picture:
    if orientation not in UPRIGHT:
        return picture
    if isinstance(picture, list):
        return [plane.transpose(UPRIGHT[orientation]) for plane in picture]
    return picture.transpose(UPRIGHT[orientation])


def _formats(is_heic: bool) -> list[str]:
    """The formats that Pillow may try. Left to itself, it would hand PostScript to an outside program."""
    Image.init()
    formats = ["JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF"]
    if is_heic:
        import pillow_heif

        pillow_heif.register_heif_opener()
        formats.append("HEIF")
    return [name for name in formats if name in Image.OPEN]


class _QuietPillow:
    """Hides Pillow's warnings while any thread is inside. `catch_warnings` alone is not safe among threads."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.threads_inside = 0
        self.filters = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.threads_inside:
                self.filters.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", module=r"PIL\.")
            self.threads_inside += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.threads_inside -= 1
            if not self.threads_inside:
                self.filters.close()


_quiet_pillow = _QuietPillow()
