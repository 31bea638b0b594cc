"""From the bytes of an image file to its upright pixels."""

import io
import threading
import warnings
from contextlib import ExitStack

from PIL import Image

from cpal.data import tiff
from cpal.data.deep import Planes, deep_planes, deep_tiff_planes
from cpal.data.metadata import UPRIGHT, find_orientation, pillow_orientation, split_metadata

Picture = Image.Image | Planes


def read_picture(content: bytes, is_heic: bool, side: int, full_depth: bool) -> Picture:
    """Upright, and at least `side` pixels wide and high if it was. Damaged metadata is passed over."""
    # In a TIFF, Pillow silently drops every tag after a damaged one, even those that the pixels need.
    if not content.startswith(tiff.SIGNATURES):
        try:
            return _upright(*_decode(content, is_heic, side, full_depth))
        except (ImportError, Image.DecompressionBombError):
            raise
        except Exception:  # the metadata may be to blame; if not, the second try fails too
            pass
    bare, metadata = split_metadata(content)
    picture, orientation = _decode(bare, is_heic, side, full_depth)
    return _upright(picture, orientation or find_orientation(metadata))


def _decode(content: bytes, is_heic: bool, side: int, full_depth: bool) -> tuple[Picture, int | None]:
    """The pixels as they are stored, and their EXIF orientation."""
    if full_depth and content.startswith(tiff.SIGNATURES) and (planes := deep_tiff_planes(content)):
        return planes, None
    with _quiet_pillow, Image.open(io.BytesIO(content), formats=_formats(is_heic)) as image:
        if full_depth and (planes := deep_planes(content, image)):
            # Pillow has not come to what follows a PNG's pixels.
            return planes, pillow_orientation(image) or find_orientation(split_metadata(content)[1])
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
    """Only these, whatever a file is called: Pillow would hand PostScript to an outside program."""
    Image.init()
    if is_heic:
        import pillow_heif

        pillow_heif.register_heif_opener()
    wanted = ["JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", *["HEIF"] * is_heic]
    return [name for name in wanted if name in Image.OPEN]


class _QuietPillow:
    """Hides Pillow's warnings while any thread is inside. `catch_warnings` alone is not safe among threads."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.inside = 0
        self.filters = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self.filters.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", module=r"PIL\.")
            self.inside += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                self.filters.close()


_quiet_pillow = _QuietPillow()
