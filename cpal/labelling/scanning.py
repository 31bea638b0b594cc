"""Bring a project's records of its image folder up to date."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from cpal.data.backbone import Backbone
from cpal.data.images import ImageFormat
from cpal.data.ranges import range_warnings
from cpal.errors import require
from cpal.labelling.deep_ranges import fit_ranges, known_extremes, save_extremes
from cpal.labelling.embedding import Embedding, project_backbone, project_format, require_embedding_as
from cpal.labelling.image_files import ImageFile, embedded_chunks, list_files
from cpal.labelling.project import FolderChanged, Project
from cpal.labelling.resaves import Departures, record_replacements
from cpal.labelling.store import FileRow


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
        for chunk in embedded_chunks(root, waiting, backbone, image_format):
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
        raise FolderChanged(f"The image folder has changed, for one at {differing[0]}. Run: {project.command('init')}")
