"""Bring a project's records of its image folder up to date."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, get_args

from torch import Tensor

from cpal.data.backbone import Backbone
from cpal.data.embedding import embed_in_chunks
from cpal.data.files import MAX_FILE_BYTES, image_paths
from cpal.data.images import ImageFormat, extremes_of, to_uint8
from cpal.data.ranges import Extremes, RangeName, range_warnings
from cpal.errors import InputError, require
from cpal.labelling.deep_ranges import fit_ranges, known_extremes, save_extremes
from cpal.labelling.identity import Identity, decode_and_identify
from cpal.labelling.project import Project
from cpal.labelling.resaves import Departures, record_replacements
from cpal.labelling.store import FileRow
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


@dataclass(frozen=True)
class Changes:
    """How many files differ from the last scan, in each way."""

    new: int
    moved: int
    changed: int
    """They hold another picture, or may."""
    missing: int
    resaved: int = 0
    """They hold the same picture in other bytes."""


class Embedding(NamedTuple):
    """All that an image's features depend on."""

    weights: str
    """The backbone's fingerprint."""
    size: int
    image_format: ImageFormat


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
    return [file for chunk in _embedded_chunks(root, files, backbone, image_format) for file in chunk]


def _embedded_chunks(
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


def project_format(project: Project) -> ImageFormat:
    """How the project reads images. One from format 1 cuts deep colour to 8 bits until its next `cpal init`."""
    size = project.setting("image_size")
    ranges: dict[str, Any] = {}
    for name in get_args(RangeName):
        if span := project.setting(name):
            ranges[name] = tuple(span)
    full_depth = bool(project.setting("whole_pictures"))
    return ImageFormat(size, size, grey=False, full_depth=full_depth, **ranges)


def backbone_settings(project: Project) -> Backbone:
    """The project's backbone, whose weights are not loaded yet."""
    whole_picture = bool(project.setting("whole_pictures"))
    return Backbone(project.setting("backbone"), project.setting("image_size"), project.device, whole_picture)


def project_backbone(project: Project) -> Backbone:
    """The same, loaded, and checked to have the weights that made the stored features."""
    backbone = backbone_settings(project)
    require(
        backbone.fingerprint == project.setting("weights"),
        f"The backbone's weights have changed. Embed again: {project.command('init', '--backbone', backbone.name)}",
    )
    return backbone


def embedding_settings(project: Project) -> Embedding:
    with project.transaction(write=False):
        return Embedding(project.setting("weights"), project.setting("image_size"), project_format(project))


def require_embedding_as(project: Project, used: Embedding) -> None:
    """Raise unless the project still embeds in that way. Embedding holds no lock, so another `init` may intervene."""
    require(
        embedding_settings(project) == used,
        "Another cpal init has changed how this project embeds its images. Let it end, and run this command again.",
    )


def known_files(project: Project) -> dict[str, tuple[str, str]]:
    """The stamp and checksum of each path at the last scan."""
    return {file.path: (file.stamp, file.sha256) for file in project.store.files()}


def scan(
    project: Project, root: Path, files: list[ImageFile], backbone: Backbone | None
) -> tuple[Changes, list[str], list[str]]:
    """Embed what is new, and then record the folder in one transaction.

    Args:
        project: an open project.
        root: the image folder.
        files: its files, from `list_files`.
        backbone: None loads the project's own, if there is anything to embed.

    Returns:
        What has changed; why each unusable file was left out; and warnings.
    """
    problems = {file.path: file.problem for file in files if file.problem}
    broken: dict[str, ImageFile] = {}
    checksums = {file.path: file.sha256 for file in files}
    departures = Departures(project, checksums)
    # Deep images can widen a range, and then need embedding again, so this goes on until nothing is left.
    while True:
        deep = known_extremes(project, checksums)
        fit_ranges(project, deep)
        done = set(project.store.embedded_contents())
        todo = {file.sha256: file for file in files if file.sha256 not in done and file.sha256 not in broken}
        waiting = [file for file in todo.values() if not file.problem]
        if not waiting:
            break
        backbone = backbone or project_backbone(project)
        image_format = project_format(project)
        for chunk in _embedded_chunks(root, waiting, backbone, image_format):
            broken |= {file.sha256: file for file in chunk if file.problem}
            # One that the range would clip waits for the wider range, even if this run is stopped before that.
            embedded = [file for file in chunk if not file.problem and _is_in_range(file, image_format)]
            with project.transaction():
                require_embedding_as(project, Embedding(backbone.fingerprint, backbone.size, image_format))
                save_extremes(project, {file.sha256: file.extremes for file in chunk})
                _save_features(project, embedded, departures)
    for file in files:
        if file.sha256 in broken:
            twin = broken[file.sha256]  # of identical files, only one was decoded
            problems[file.path] = twin.problem.replace(twin.path, file.path)
    warnings = range_warnings(deep, project_format(project))
    return _record_files(project, root, files, departures), list(problems.values()), warnings


def _is_in_range(file: ImageFile, image_format: ImageFormat) -> bool:
    return not file.extremes or file.extremes.within(image_format)


def _save_features(project: Project, files: list[ImageFile], departures: Departures) -> None:
    for file in files:
        assert file.identity is not None and file.features is not None
        item = project.store.item_of_content(file.sha256)
        if item is None:
            item = _known_item(project, file) or _follow(project, file, departures)
            project.store.add_content(file.sha256, item)
        project.store.add_vector(item, file.features.numpy().astype("<f4").tobytes())
        project.store.add_sketch(item, file.identity.sketch)


def _known_item(project: Project, file: ImageFile) -> int | None:
    """That with the very same pixels. One of format 1 that could not be read again still has its old kind of hash."""
    assert file.identity is not None
    if item := project.store.find_pixels(file.identity.pixels):
        return item
    if item := project.store.find_pixels(file.resized_hash):
        project.store.set_pixels(item, file.identity.pixels)
    return item


def _follow(project: Project, file: ImageFile, departures: Departures) -> int:
    """The item that the file was saved anew from, or else a new one."""
    assert file.identity is not None
    origin = departures.origin(file.path, file.identity.sketch)
    if origin and origin.is_same:
        project.store.add_resave(file.identity.pixels, origin.item)
        return origin.item
    item = item_with_pixels(project, file)
    if origin:
        project.store.add_replaced_items({item: origin.item})
    return item


def item_with_pixels(project: Project, file: ImageFile) -> int:
    """The item of the file's picture, which is made if it is new."""
    assert file.identity is not None
    return project.store.item_with_pixels(file.identity.pixels, is_deep=bool(file.extremes))


def _record_files(project: Project, root: Path, files: list[ImageFile], departures: Departures) -> Changes:
    """Replace the stored list of files, and count what changed."""
    with project.transaction():
        items = project.store.contents()
        before = [row for row in project.store.files() if row.item]
        rows = [FileRow(file.path, file.stamp, file.sha256, items.get(file.sha256)) for file in files]
        after = [row for row in rows if row.item]
        require(after, f"None of the images in {root} can be read. Check the folder.")
        project.store.replace_files(rows)
        project.set_image_folder(root)
        record_replacements(project, departures, before, after)
    return _count_changes(before, after)


def _count_changes(before: list[FileRow], after: list[FileRow]) -> Changes:
    old = {row.path: row for row in before}
    new = {row.path: row for row in after}
    gone = [row for row in before if row.path not in new]
    arrived = [row for row in after if row.path not in old]
    rewritten = [row for row in after if row.path in old and row.sha256 != old[row.path].sha256]
    changed = sum(row.item != old[row.path].item for row in rewritten)
    moved = (Counter(row.sha256 for row in gone) & Counter(row.sha256 for row in arrived)).total()
    followed = (Counter(row.item for row in gone) & Counter(row.item for row in arrived)).total()
    return Changes(
        new=len(arrived) - followed,
        moved=moved,
        changed=changed,
        missing=len(gone) - followed,
        resaved=len(rewritten) - changed + followed - moved,
    )


def require_unchanged(project: Project, root: Path) -> None:
    """Raise if the folder differs from its last scan: a label must not go to a file with another picture."""
    known = known_files(project)
    before = {path: sha256 for path, (_, sha256) in known.items()}
    now = {file.path: file.sha256 for file in list_files(root, known)}
    differing = sorted(path for path in before.keys() | now.keys() if before.get(path) != now.get(path))
    if differing:
        raise InputError(f"The image folder has changed, for one at {differing[0]}. Run: {project.command('init')}")
