"""Read the images of a folder or an archive, through the cache."""

import hashlib
import io
import logging
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

import torch
from torch import Tensor

from cpal.data.images import SUFFIXES, ImageFormat, decode, extremes_of, stack_images, with_ranges
from cpal.data.ranges import Extremes, range_warnings
from cpal.errors import InputError, require
from cpal.progress import progress
from cpal.store import Record, code_digest, digest, user_cache

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 2**30
"""A limit in bytes, since a file is held in memory while it is decoded."""
FILES_PER_THREAD = 16
"""How many files are read ahead for each decoding thread."""
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
ARCHIVE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, EOFError, lzma.LZMAError, zlib.error, RuntimeError)

Files = Iterator[tuple[str, bytes]]
"""Each file's path below the root, and its content."""


@dataclass(frozen=True)
class Images:
    """Decoded images, sorted by their paths below the root."""

    paths: list[PurePosixPath]
    pixels: Tensor
    image_format: ImageFormat


def read_images(root: str | Path, image_format: ImageFormat, pattern: str = ".*") -> Images:
    """Decode each image below `root` whose whole path matches `pattern`, in any letter case.

    Hidden files and files of other types are skipped. Archives are read in place, never unpacked.
    The result is cached under a checksum of the files.
    """
    path = Path(root).expanduser()
    require(path.exists(), f"data.root: {path} does not exist. Give the folder of the images, or its archive.")

    def keep(name: str) -> bool:
        return _is_image(name) and _matches(pattern, name)

    def files() -> Files:
        if path.is_dir():
            return ((name, read_file(path / name)) for name in matching_paths(path, pattern))
        return _archive_files(path, keep)

    if path.is_dir():
        checksum = digest([(name, digest(data)) for name, data in files()])
    else:
        with path.open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()
    key = digest("images", checksum, asdict(image_format), pattern, code_digest())
    record = user_cache().remember(key, lambda: _decode_all(files(), image_format, path), "the decoded images")
    log_warnings(record)
    paths = [PurePosixPath(name) for name in record["names"]]
    return Images(paths, record["pixels"], ImageFormat(**record["format"]))


def _decode_all(files: Files, image_format: ImageFormat, root: Path) -> Record:
    def decode_one(file: tuple[str, bytes]) -> tuple[str, Tensor]:
        name, content = file
        return name, decode(content, f"{root}/{name}", image_format)

    with progress(in_threads(decode_one, files), "Reading", unit=" images") as images:
        decoded = dict(images)
    require(decoded, f"data.root: {root} holds no images of this data set. Check the path.")
    names = sorted(decoded)
    fitted = fit_format({name: extremes_of(decoded[name]) for name in names}, image_format)
    pixels, _ = stack_images([decoded[name] for name in names], ImageFormat(**fitted["format"]))
    return {"names": names, "pixels": pixels, **fitted}


def fit_format(extremes: Mapping[str, Extremes | None], image_format: ImageFormat) -> Record:
    """The fields of the format with the ranges of these files, and the warnings on files that those suit badly."""
    fitted = with_ranges(image_format, extremes.values())
    return {"format": asdict(fitted), "warnings": range_warnings(extremes, fitted)}


def log_warnings(record: Record) -> None:
    """Give the warnings of `fit_format`. They are kept in its record, so that a cached one warns too."""
    for line in record["warnings"]:
        log.warning(line)


def in_threads[T, R](work: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
    """`map` in as many threads as torch has, which reads only a few tasks ahead.

    Unlike `parallel_map`, it leaves torch's thread count alone, since a network may be training meanwhile.
    """
    is_loader_worker = torch.utils.data.get_worker_info() is not None  # its siblings have the other cores
    threads = 1 if is_loader_worker else torch.get_num_threads()
    if threads == 1:
        yield from map(work, tasks)
        return
    remaining = iter(tasks)
    with ThreadPoolExecutor(threads) as workers:
        while chunk := list(islice(remaining, FILES_PER_THREAD * threads)):
            yield from workers.map(work, chunk)


@contextmanager
def naming_failures(file: Path) -> Iterator[None]:
    """Raise a failure to read the file as an `InputError` that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{file} cannot be opened ({error.strerror}). Restore it, or start without it.") from None


def read_file(file: Path) -> bytes:
    with naming_failures(file):
        return file.read_bytes()


def matching_paths(root: Path, pattern: str) -> list[str]:
    """The `image_paths` that match the pattern, sorted."""
    return sorted(name for name in image_paths(root) if _matches(pattern, name))


def _matches(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, name, re.IGNORECASE | re.DOTALL))


def _is_visible(name: str) -> bool:
    return not any(part.startswith(".") or part in SYSTEM_FOLDERS for part in PurePosixPath(name).parts)


def _is_image(name: str) -> bool:
    return _is_visible(name) and PurePosixPath(name).suffix.lower() in SUFFIXES


def image_paths(root: Path) -> Iterator[str]:
    """The visible files with an image's suffix, by their paths below the root."""

    def unreadable(error: OSError) -> None:
        raise error

    for folder, children, names in os.walk(root, followlinks=True, onerror=unreadable):
        here = Path(folder)
        ancestors = {parent.resolve() for parent in (here, *here.parents)}  # a link to one of these would loop
        children[:] = sorted(
            name for name in children if _is_visible(name) and (here / name).resolve() not in ancestors
        )
        prefix = "".join(f"{part}/" for part in here.relative_to(root).parts)
        for name in sorted(names):
            if _is_image(name):
                yield prefix + name


def _archive_files(path: Path, keep: Callable[[str], bool]) -> Files:
    try:
        with path.open("rb") as file:
            yield from _members(file, keep, outermost=True)
    except (*ARCHIVE_ERRORS, OSError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"data.root: {path} is not a folder or a whole zip or tar archive ({cause}).") from None


def _members(file: IO[bytes], keep: Callable[[str], bool], outermost: bool) -> Files:
    for raw_name, size, read in _entries(file):
        name = PurePosixPath(raw_name).as_posix()
        # Caltech101 is distributed as a zip file with this archive inside.
        is_inner_archive = outermost and PurePosixPath(name).name == "101_ObjectCategories.tar.gz"
        if is_inner_archive or keep(name):
            require(size <= MAX_FILE_BYTES, f"{name} in the archive is over 1 GiB. Remove it.")
            if is_inner_archive:
                yield from _members(io.BytesIO(read()), keep, outermost=False)
            else:
                yield name, read()


def _entries(file: IO[bytes]) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
    """The name and size of each file in a tar or zip archive, and a function that reads it."""
    if tarfile.is_tarfile(file):
        with tarfile.open(fileobj=file) as tar:
            for member in tar:
                is_file = member.isfile() or member.islnk()
                stream = tar.extractfile(member) if is_file else None
                if stream:
                    yield member.name, member.size, stream.read
    else:
        with zipfile.ZipFile(file) as archive:
            for entry in archive.infolist():
                if not entry.is_dir():
                    yield entry.filename, entry.file_size, partial(archive.read, entry)
