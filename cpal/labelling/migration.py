"""Read the images of a format 1 project again, as format 2 reads them, keeping every id and label.

Format 1 cut deep colour to 8 bits, which left some pictures nearly black. It knew a picture by its pixels at the
backbone's size, and kept no sketch. So it could make one item of different pictures.
The setting "whole_pictures" says that a project has been migrated; "to_reread" lists the files that were away then.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cpal.data.images import ImageFormat
from cpal.errors import InputError
from cpal.labelling.deep_ranges import save_extremes
from cpal.labelling.embedding import project_format
from cpal.labelling.identity import PREFIX
from cpal.labelling.image_files import ImageFile, read_file
from cpal.labelling.label_files import read_rows
from cpal.labelling.project import Project, item_id
from cpal.labelling.row_items import canonical_path
from cpal.labelling.scanning import item_with_pixels
from cpal.numerics.cores import parallel_map
from cpal.progress import progress
from cpal.writing import unescape

Waiting = dict[str, bool]
"""The checksum of each file that is still to be read again, and whether it keeps its item if that is split."""


LARGEST_FORMAT = ImageFormat(1024, 1024, grey=False)


class Reread(NamedTuple):
    file: ImageFile
    finest_hash: str
    """Of a supposed copy, that of its picture at the largest size that a backbone takes."""


def reread(project: Project, root: Path, files: list[ImageFile]) -> list[Reread]:
    """Decode in full those of the files that were last read as format 1 did. Unreadable ones are left out."""
    waiting = _waiting(project)
    due = {file.sha256: file for file in files if file.sha256 in waiting and not file.problem}
    if not due:
        return []
    image_format = replace(project_format(project), full_depth=True)
    items = project.store.contents()
    copies = Counter(items[sha256] for sha256 in due)

    def read(file: ImageFile) -> Reread:
        has_copies = copies[items[file.sha256]] > 1
        finest_hash = read_file(root, file, LARGEST_FORMAT)[0].resized_hash if has_copies else ""
        return Reread(read_file(root, file, image_format)[0], finest_hash)

    found = progress(parallel_map(read, due.values()), "Reading again", total=len(due), unit=" images")
    return [each for each in found if not each.file.problem]


def apply_reread(project: Project, found: list[Reread]) -> list[str]:
    """Record what `reread` gave, and drop the features of pictures that read differently.

    Returns:
        The paths of the files that were taken for copies, and have become items of their own.
    """
    waiting = _waiting(project)
    items = project.store.contents() if found else {}
    false_copies = []
    kept_hashes: dict[int, str] = {}
    due = [each for each in found if each.file.sha256 in waiting]
    keepers_first = sorted(due, key=lambda each: not waiting[each.file.sha256])
    for file, finest_hash in keepers_first:
        assert file.identity is not None
        item = items[file.sha256]
        if waiting.pop(file.sha256) or _can_stand_in(project, item, file):
            _renew(project, item, file)
            kept_hashes[item] = finest_hash
        elif finest_hash == kept_hashes.get(item):
            project.store.add_resave(file.identity.pixels, item)
        elif project.store.find_pixels(file.identity.pixels) != item:
            false_copies.append((file, item))
    _split_items(project, false_copies)
    save_extremes(project, {file.sha256: file.extremes for file, _ in due})
    project.set(whole_pictures=True, to_reread=waiting)
    return [file.path for file, _ in false_copies]


def _can_stand_in(project: Project, item: int, file: ImageFile) -> bool:
    """For the file that keeps an item, while that is away."""
    pixels, is_deep = project.store.picture(item)
    if pixels.startswith(PREFIX):
        return False
    # Copies in 8 bits are still copies, though a newer Pillow may differ a little.
    return file.resized_hash == pixels or not (is_deep or file.extremes)


def _renew(project: Project, item: int, file: ImageFile) -> None:
    """Know an item by this file's picture from now on."""
    assert file.identity is not None
    pixels, _ = project.store.picture(item)
    if pixels not in (file.resized_hash, file.identity.pixels):
        project.store.drop_vector(item)
    project.store.set_pixels(item, file.identity.pixels)
    project.store.set_deep(item, bool(file.extremes))
    project.store.drop_sketch(item)
    project.store.add_sketch(item, file.identity.sketch)


def _split_items(project: Project, false_copies: list[tuple[ImageFile, int]]) -> None:
    """Move each file from the item beside it to an item of its own."""
    moves = {}
    for file, old in false_copies:
        new = item_with_pixels(project, file)
        project.store.move_content(file.sha256, new)
        moves[file.sha256] = (old, new)
    if not moves:
        return
    paths = {}
    for row in project.store.files():
        if row.sha256 in moves:
            old, new = moves[row.sha256]
            project.store.move_file(row.path, new)
            paths[old, canonical_path(row.path)] = new
    # Where a table labelled the supposed copies differently, each answer was recorded under its file's path.
    root = canonical_path(project.setting("images")[0]) + "/"
    for answer in project.store.answers():
        path = canonical_path(unescape(answer.person)).removeprefix(root)
        if (answer.item, path) in paths:
            project.store.move_answer(answer.id, paths[answer.item, path])


def _waiting(project: Project) -> Waiting:
    if project.setting("whole_pictures"):
        return project.setting("to_reread") or {}
    contents = [(item, sha256) for sha256, item in reversed(project.store.contents().items())]
    files = [(row.item, row.path, row.sha256) for row in reversed(project.store.files()) if row.item]
    shown = _shown_paths(project)
    code = project.setting("code")
    # An item stays with the file that a batch showed, or else with the first by name, or else with the oldest.
    # Later entries overwrite earlier ones, which is why the rows are in descending order.
    keepers = dict(contents)
    keepers |= {item: sha256 for item, _, sha256 in files}
    keepers |= {item: sha256 for item, path, sha256 in files if shown.get(item_id(code, item)) == path}
    return {sha256: keepers[item] == sha256 for item, sha256 in contents}


def _shown_paths(project: Project) -> dict[str, str]:
    """For each id, its file in the last batch that held it."""
    shown: dict[str, str] = {}
    for table in sorted(project.folder.glob("batches/**/labels.csv")):
        with suppress(InputError, OSError):  # people edit these
            shown |= {row.id: unescape(row.path) for row in read_rows(table)}
    return shown
