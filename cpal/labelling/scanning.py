"""Bring a project's records of its image folder up to date."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, get_args

from torch import Tensor

from cpal.data.backbone import Backbone
from cpal.data.embedding import embed_in_chunks
from cpal.data.files import MAX_FILE_BYTES, image_paths
from cpal.data.images import ImageFormat, decode, extremes_of, to_uint8
from cpal.data.ranges import Extremes, RangeName, misfits
from cpal.errors import InputError, require
from cpal.labelling.deep_ranges import fit_ranges, known_extremes, note_extremes
from cpal.labelling.project import Project
from cpal.progress import progress
from cpal.store import digest

MOST_IMAGES = 1_000_000
SAVED_TOGETHER = 128
"""About how many images' features are stored in one transaction. An interruption loses about that much work."""


@dataclass(frozen=True)
class File:
    path: str
    stamp: str = ""
    """Its size and times. While they stay, it is not read again."""
    sha256: str = ""
    problem: str = ""
    pixels: str = ""
    """The same for identical pictures in different files."""
    extremes: Extremes | None = None
    """Of a 16-bit or float image."""
    features: Tensor | None = None


def list_files(root: Path, known: dict[str, tuple[str, str]]) -> list[File]:
    """Every image file with its checksum; `known` has the stamp and checksum that each had before."""
    paths = list(islice(image_paths(root), MOST_IMAGES + 1))
    require(paths, f"{root} holds no images. Check the path.")
    require(len(paths) <= MOST_IMAGES, f"{root} holds over {MOST_IMAGES} images. Split it into several projects.")
    return [_identify(root, path, known.get(path)) for path in progress(paths, "Scanning", unit=" files")]


def _identify(root: Path, path: str, before: tuple[str, str] | None) -> File:
    if (printable := path.encode(errors="backslashreplace").decode()) != path:
        return File(printable, problem=f"{printable} has a name that is not Unicode. Rename it.")
    try:
        status = (root / path).stat()
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if before and before[0] == stamp:
            return File(path, *before)
        if status.st_size > MAX_FILE_BYTES or not (root / path).is_file():
            return File(path, problem=f"{path} is over 1 GiB, or is no plain file. Shrink or remove it.")
        with (root / path).open("rb") as file:
            return File(path, stamp, hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        return File(path, problem=f"{path} cannot be opened ({error.strerror}).")


def embed_files(root: Path, files: list[File], backbone: Backbone, image_format: ImageFormat) -> list[File]:
    """The files, each with its features or its problem. A deep image has neither until the format has its range."""
    return [file for chunk in _embedded_chunks(root, files, backbone, image_format) for file in chunk]


def _embedded_chunks(
    root: Path, files: list[File], backbone: Backbone, image_format: ImageFormat
) -> Iterator[list[File]]:
    """`embed_files`, in chunks to be stored as they come."""

    def load(file: File) -> tuple[File, Tensor | None]:
        file, image = read_file(root, file, image_format)
        lacks_range = file.extremes is not None and getattr(image_format, file.extremes.range_name) is None
        if image is None or lacks_range:
            return file, None
        return file, to_uint8(image, file.extremes, image_format)

    batches_per_chunk = math.ceil(SAVED_TOGETHER / backbone.batch_size)  # so that no batch is cut short
    for chunk in embed_in_chunks(backbone, files, load, batches_per_chunk * backbone.batch_size):
        yield [replace(file, features=features) for file, features in chunk]


def read_file(root: Path, file: File, image_format: ImageFormat) -> tuple[File, Tensor | None]:
    try:
        image = decode((root / file.path).read_bytes(), file.path, image_format)
    except (InputError, OSError) as error:
        return replace(file, problem=str(error)), None
    return replace(file, pixels=digest(image), extremes=extremes_of(image)), image


def project_format(project: Project) -> ImageFormat:
    """That of the stored features. A project from format 1 keeps the old reading until its next `cpal init`."""
    size = project.setting("image_size")
    ranges: Any = {name: tuple(span) for name in get_args(RangeName) if (span := project.setting(name))}
    full_depth = bool(project.setting("whole_pictures"))
    return ImageFormat(size, size, grey=False, full_depth=full_depth, **ranges)


def project_backbone(project: Project) -> Backbone:
    """Loaded, and with the weights that made the stored features."""
    backbone = Backbone(project.setting("backbone"), project.setting("image_size"), project.device)
    backbone = replace(backbone, whole_picture=bool(project.setting("whole_pictures")))
    require(
        backbone.fingerprint == project.setting("weights"),
        f"The backbone's weights have changed. Embed again: {project.command('init', '--backbone', backbone.name)}",
    )
    return backbone


def known_files(project: Project) -> dict[str, tuple[str, str]]:
    return {path: (stamp, sha256) for path, stamp, sha256 in project.rows("SELECT path, stamp, sha256 FROM files")}


def scan(
    project: Project, root: Path, files: list[File], backbone: Backbone | None
) -> tuple[Counter[str], list[str], list[str]]:
    """Embed what is new, and then record the folder in one step. Returns changes, problems and warnings."""
    problems = {file.path: file.problem for file in files if file.problem}
    broken: dict[str, File] = {}
    checksums = {file.path: file.sha256 for file in files}
    while True:
        deep = known_extremes(project, checksums)
        fit_ranges(project, deep)
        done = {sha256 for (sha256,) in project.rows("SELECT sha256 FROM contents JOIN features USING (item)")}
        todo = {file.sha256: file for file in files if file.sha256 not in done and file.sha256 not in broken}
        if not (waiting := [file for file in todo.values() if not file.problem]):
            break
        backbone = backbone or project_backbone(project)
        image_format = project_format(project)
        for chunk in _embedded_chunks(root, waiting, backbone, image_format):
            broken |= {file.sha256: file for file in chunk if file.problem}
            note_extremes(project, {file.sha256: file.extremes for file in chunk})
            # One that the range would clip waits for the wider range, even if this run is stopped before that.
            _save(project, [file for file in chunk if not file.problem and _fits(file, image_format)])
    for file in files:
        if twin := broken.get(file.sha256):
            problems[file.path] = twin.problem.replace(twin.path, file.path)
    warnings = misfits(deep, project_format(project))
    return _record(project, root, files), list(problems.values()), warnings


def _fits(file: File, image_format: ImageFormat) -> bool:
    return not file.extremes or file.extremes.within(image_format)


def _save(project: Project, files: list[File]) -> None:
    with project.transaction():
        for file in files:
            known = project.rows("SELECT item FROM contents WHERE sha256 = ?", file.sha256)
            if not known:
                known = [(item_with_pixels(project, file),)]
                project.rows("INSERT INTO contents VALUES (?, ?)", file.sha256, *known[0])
            assert file.features is not None
            vector = file.features.numpy().astype("<f4").tobytes()
            project.rows("INSERT OR IGNORE INTO features VALUES (?, ?)", *known[0], vector)
            project.rows(
                "UPDATE OR IGNORE items SET pixels = ? WHERE id = ?", file.pixels, *known[0]
            )  # after a new size


def item_with_pixels(project: Project, file: File) -> int:
    """The item of the file's picture, which is made if it is new."""
    project.rows("INSERT OR IGNORE INTO items (pixels, deep) VALUES (?, ?)", file.pixels, bool(file.extremes))
    [(item,)] = project.rows("SELECT id FROM items WHERE pixels = ?", file.pixels)
    return int(item)


def _record(project: Project, root: Path, files: list[File]) -> Counter[str]:
    with project.transaction():
        items = dict(project.rows("SELECT sha256, item FROM contents"))
        before = dict(project.rows("SELECT path, item FROM files WHERE item IS NOT NULL"))
        after = {file.path: items[file.sha256] for file in files if file.sha256 in items}
        require(after, f"None of the images in {root} can be read. Check the folder.")
        project.rows("DELETE FROM files")
        rows = [(file.path, file.stamp, file.sha256, after.get(file.path)) for file in files]
        project.db.executemany("INSERT INTO files VALUES (?, ?, ?, ?)", rows)
        project.point_at(root)
    gone = Counter(item for path, item in before.items() if path not in after)
    come = Counter(item for path, item in after.items() if path not in before)
    changed = sum(before.get(path, item) != item for path, item in after.items())
    return Counter(
        new=(come - gone).total(), moved=(come & gone).total(), changed=changed, missing=(gone - come).total()
    )


def require_unchanged(project: Project, root: Path) -> None:
    """A label belongs to a picture, and must not be written beside a file that now holds another."""
    known = known_files(project)
    now = {file.path: file.sha256 for file in list_files(root, known)}
    differing = sorted({path for path, _ in now.items() ^ {(path, sha256) for path, (_, sha256) in known.items()}})
    if differing:
        raise InputError(f"The image folder has changed, for one at {differing[0]}. Run: {project.command('init')}")
