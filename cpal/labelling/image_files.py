"""List, read and embed the files of an image folder. Nothing here needs a project."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from torch import Tensor

from cpal.data.backbone import Backbone
from cpal.data.embedding import embed_in_chunks
from cpal.data.files import MAX_FILE_BYTES, image_paths
from cpal.data.images import ImageFormat, extremes_of, to_uint8
from cpal.data.ranges import Extremes
from cpal.errors import InputError, require
from cpal.labelling.identity import Identity, decode_and_identify
from cpal.progress import progress
from cpal.store import digest

MAX_IMAGES = 1_000_000
IMAGES_PER_COMMIT = 128
"""About how many images' features are stored in one transaction. An interruption loses about that much work."""


@dataclass(frozen=True)
class ImageFile:
    """What is known of a file: `list_files` fills in its checksum, `read_file` its picture, `embed_files` the rest."""

    path: str
    """Below the image folder."""
    stamp: str = ""
    """Its size and times. While they stay, it is not read again."""
    sha256: str = ""
    problem: str = ""
    """Why it cannot be used, if it cannot."""
    identity: Identity | None = None
    resized_hash: str = ""
    """That of the picture at the backbone's size, by which format 1 knew it."""
    extremes: Extremes | None = None
    """Of a 16-bit or float image."""
    features: Tensor | None = None


def list_files(root: Path, known: dict[str, tuple[str, str]]) -> list[ImageFile]:
    """Every image file with its checksum; `known` has the stamp and checksum that each had before."""
    paths = list(islice(image_paths(root), MAX_IMAGES + 1))
    require(paths, f"{root} holds no images. Check the path.")
    require(len(paths) <= MAX_IMAGES, f"{root} holds over {MAX_IMAGES} images. Split it into several projects.")
    return [_identify(root, path, known.get(path)) for path in progress(paths, "Scanning", unit=" files")]


def _identify(root: Path, path: str, before: tuple[str, str] | None) -> ImageFile:
    printable = path.encode(errors="backslashreplace").decode()
    if printable != path:
        return ImageFile(printable, problem=f"{printable} has a name that is not Unicode. Rename it.")
    try:
        status = (root / path).stat()
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if before and before[0] == stamp:
            return ImageFile(path, *before)
        if status.st_size > MAX_FILE_BYTES or not (root / path).is_file():
            return ImageFile(path, problem=f"{path} is over 1 GiB, or is no plain file. Shrink or remove it.")
        with (root / path).open("rb") as file:
            return ImageFile(path, stamp, hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        return ImageFile(path, problem=f"{path} cannot be opened ({error.strerror}).")


def embed_files(root: Path, files: list[ImageFile], backbone: Backbone, image_format: ImageFormat) -> list[ImageFile]:
    """The files, each with its features or its problem. A deep image has neither until the format has its range."""
    return [file for chunk in embedded_chunks(root, files, backbone, image_format) for file in chunk]


def embedded_chunks(
    root: Path, files: list[ImageFile], backbone: Backbone, image_format: ImageFormat
) -> Iterator[list[ImageFile]]:
    """`embed_files`, in chunks to be stored as they come."""

    def load(file: ImageFile) -> tuple[ImageFile, Tensor | None]:
        file, image = read_file(root, file, image_format)
        lacks_range = file.extremes is not None and getattr(image_format, file.extremes.range_name) is None
        if image is None or lacks_range:
            return file, None
        return file, to_uint8(image, file.extremes, image_format)

    batches_per_chunk = math.ceil(IMAGES_PER_COMMIT / backbone.batch_size)  # so that no batch is cut short
    for chunk in embed_in_chunks(backbone, files, load, batches_per_chunk * backbone.batch_size):
        yield [replace(file, features=features) for file, features in chunk]


def read_file(root: Path, file: ImageFile, image_format: ImageFormat) -> tuple[ImageFile, Tensor | None]:
    """The file with its identity and extremes, and its image; or with its problem, and None."""
    try:
        image, identity = decode_and_identify(_listed_content(root, file), file.path, image_format)
    except (InputError, OSError) as error:
        return replace(file, problem=str(error)), None
    return replace(file, identity=identity, resized_hash=digest(image), extremes=extremes_of(image)), image


def _listed_content(root: Path, file: ImageFile) -> bytes:
    """Embedding takes long, and a checksum that was stored with another picture would carry its label for good."""
    content = (root / file.path).read_bytes()
    is_as_listed = not file.sha256 or hashlib.sha256(content).hexdigest() == file.sha256
    require(is_as_listed, f"{file.path} changed while the folder was read. Run this command again.")
    return content
