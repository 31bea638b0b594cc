"""A folder of images as items that are decoded only when they are asked for."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from cpal.data.files import fit_format, in_threads, log_warnings, matching_paths, naming_failures, read_file
from cpal.data.headers import may_be_deep
from cpal.data.images import ImageFormat, Size, decode, extremes_of, to_uint8
from cpal.data.ranges import Extremes
from cpal.errors import require
from cpal.items import Items
from cpal.numerics.devices import CPU
from cpal.numerics.memory import free_memory
from cpal.numerics.modes import default_modes
from cpal.progress import progress
from cpal.store import Record, code_digest, digest, user_cache


class FolderItems(Items):
    """The images below a folder, at any depth and in the order of their paths, as (channels, height, width) uint8.

    Files are decoded whenever their rows are read, so a broken one may raise its `InputError` only then.

    Args:
        root: the folder. Hidden files and files of other types are skipped.
        size: the side, or (height, width), that the images are resized to.
        grey: one channel in place of three.
        pattern: a regular expression that a file's whole path below the root must match, in any letter case.

    Attributes:
        root: the folder, as an absolute path.
        image_format: how files become pixels, with the ranges of the folder's 16-bit and float images.

    Example:
        >>> import tempfile
        >>> from PIL import Image
        >>> from cpal.store import caching
        >>> with tempfile.TemporaryDirectory() as root, caching(False, 0):  # leave nothing on the disk
        ...     for colour in ("red", "blue"):
        ...         Image.new("RGB", (40, 30), colour).save(Path(root, f"{colour}.png"))
        ...     items = FolderItems(root, size=8)
        ...     image = items[1]
        >>> items.paths[1].name, image.shape, image[:, 0, 0].tolist()
        ('red.png', torch.Size([3, 8, 8]), [255, 0, 0])
    """

    @default_modes
    def __init__(self, root: str | Path, size: Size = 224, grey: bool = False, *, pattern: str = ".*") -> None:
        wanted = ImageFormat.of(size, grey)
        self.root = Path(root).expanduser().absolute()  # the working directory may change before a file is read
        require(self.root.exists(), f"{root} does not exist. Give a folder of images.")
        require(self.root.is_dir(), f"{root} is not a folder. Give a folder of images; unpack an archive first.")
        self._names = matching_paths(self.root, pattern)
        require(self._names, f"{root} holds no images. Check the path.")
        self._rows = torch.arange(len(self._names))
        record = _cached_survey(self.root, self._names, wanted, pattern)
        log_warnings(record)
        self.image_format = ImageFormat(**record["format"])

    @cached_property
    def paths(self) -> list[Path]:
        """Each row's file, as an absolute path."""
        return list(self._files(self._rows))

    @property
    def shape(self) -> torch.Size:
        return pixels_shape(len(self._rows), self.image_format)

    @property
    def dtype(self) -> torch.dtype:
        return torch.uint8

    @cached_property
    def fingerprint(self) -> str:
        checksums = in_threads(_checksum, self._files(self._rows))
        shown = progress(checksums, "Checking", total=len(self), unit=" images")
        return digest(list(shown), asdict(self.image_format))

    @default_modes
    def __getitem__(self, rows: int | slice | Tensor) -> Tensor:
        chosen = self._rows[rows.cpu() if isinstance(rows, Tensor) else rows]
        if not chosen.ndim:
            [file] = self._files(chosen)
            return self._read(file).contiguous()
        return self._stack(self._images(chosen), chosen.shape)

    def subset(self, rows: Tensor) -> FolderItems:
        subset = copy(self)  # it keeps the whole folder's ranges, and so its pixels
        subset._rows = self._rows[rows.cpu()]
        for cached in ("paths", "fingerprint"):
            vars(subset).pop(cached, None)
        return subset

    @default_modes
    def read_all(self) -> Tensor:
        needed = self.shape.numel()
        free = free_memory(CPU)
        require(
            needed <= free,
            f"The {len(self)} images of {self.root} take {needed / 1e9:.1f} GB at {self.shape[2]} x {self.shape[3]} "
            f"pixels, and {free / 1e9:.1f} GB of memory is free. Lower their size, with data.size or "
            "cpal.data.FolderItems(folder, size=64), or learn from a backbone's features, as with features=dinov2.",
        )
        with progress(self._images(self._rows), "Reading", total=len(self), unit=" images") as images:
            return self._stack(images, self._rows.shape)

    def _files(self, rows: Tensor) -> Iterator[Path]:
        return (self.root / self._names[row] for row in rows.flatten().tolist())

    def _images(self, rows: Tensor) -> Iterator[Tensor]:
        return in_threads(self._read, self._files(rows))

    def _stack(self, images: Iterable[Tensor], leading: torch.Size) -> Tensor:
        """Copy each image into place as it arrives. `torch.stack` would hold them all twice."""
        batch = torch.empty(pixels_shape(leading.numel(), self.image_format), dtype=self.dtype)
        # NumPy copies on one core. torch's threads would compete with the decoders'.
        for place, image in zip(batch.numpy(), images, strict=True):
            place[:] = image.numpy()
        return batch.unflatten(0, leading)

    def _read(self, file: Path) -> Tensor:
        image = decode(read_file(file), str(file), self.image_format)
        extremes = extremes_of(image)
        has_range = extremes is None or getattr(self.image_format, extremes.range_name) is not None
        require(has_range, f"{file} has changed to more than 8 bits since its folder was opened. Open the folder anew.")
        return to_uint8(image, extremes, self.image_format)


def pixels_shape(count: int, image_format: ImageFormat) -> torch.Size:
    """(count, channels, height, width). Its `numel` is the bytes that so many decoded images take."""
    channels = 1 if image_format.grey else 3
    return torch.Size([count, channels, image_format.height, image_format.width])


def _cached_survey(root: Path, names: list[str], wanted: ImageFormat, pattern: str) -> Record:
    """`_survey`, which is made anew once any file has been touched.

    Only jobs trim the cache, so a folder's new record replaces its old one.
    """
    cache = user_cache()
    key = digest("ranges", root, asdict(wanted), pattern)
    state = digest(names, [_stamp(root / name) for name in names], code_digest())
    record = cache.get(key)
    if record is None or record["state"] != state:
        record = _survey(root, names, wanted) | {"state": state}
        cache.put(key, record)
    return record


def _survey(root: Path, names: list[str], wanted: ImageFormat) -> Record:
    """`fit_format` for a folder. It decodes only the files that may be deep, and keeps no pixels."""

    def extremes_of_file(file: Path) -> Extremes | None:
        return extremes_of(decode(read_file(file), str(file), wanted))

    listed = progress(names, "Listing", unit=" images")
    candidates = [name for name in listed if _may_be_deep(root / name)]
    found = in_threads(extremes_of_file, (root / name for name in candidates))
    shown = progress(found, "Finding ranges", total=len(candidates), unit=" images")
    return fit_format(dict(zip(candidates, shown, strict=True)), wanted)


def _may_be_deep(file: Path) -> bool:
    with naming_failures(file), file.open("rb") as stream:
        return may_be_deep(stream)


def _stamp(file: Path) -> tuple[int, int, int]:
    """It changes when the file is written, and takes no reading."""
    with naming_failures(file):
        status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _checksum(file: Path) -> str:
    return digest(read_file(file))
