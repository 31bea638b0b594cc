"""Read the images of a format 1 project again, as format 2 reads them, keeping every id and label.

Format 1 cut deep colour to 8 bits. That left some pictures nearly black, and made one item of different ones.
The setting "whole_pictures" says that a project has been migrated; "to_reread" lists the files that were away then.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cpal.errors import InputError
from cpal.labelling.deep_ranges import save_extremes
from cpal.labelling.label_files import read_rows
from cpal.labelling.project import Project, item_id
from cpal.labelling.row_items import canonical_path
from cpal.labelling.scanning import ImageFile, item_with_pixels, project_format, read_file
from cpal.numerics.cores import parallel_map
from cpal.progress import progress
from cpal.writing import unescape

Waiting = dict[str, bool]
"""The checksum of each file that is still to be read again, and whether it keeps its item if that is split."""


def reread(project: Project, root: Path, files: list[ImageFile]) -> list[ImageFile]:
    """Decode in full those of the files that were last read as format 1 did. Unreadable ones are left out."""
    waiting = _waiting(project)
    due = {file.sha256: file for file in files if file.sha256 in waiting and not file.problem}
    if not due:
        return []
    image_format = replace(project_format(project), full_depth=True)
    read = parallel_map(lambda file: read_file(root, file, image_format)[0], due.values())
    return [file for file in progress(read, "Reading again", total=len(due), unit=" images") if not file.problem]


def apply_reread(project: Project, files: list[ImageFile]) -> list[str]:
    """Record what `reread` gave, and drop the features of pictures that read differently.

    Returns:
        The paths of the files that were taken for copies, and have become items of their own.
    """
    waiting = _waiting(project)
    items = project.store.contents() if files else {}
    false_copies = []
    kept_pixels: dict[int, str] = {}
    due = [file for file in files if file.sha256 in waiting]
    keepers_first = sorted(due, key=lambda file: not waiting[file.sha256])
    for file in keepers_first:
        item = items[file.sha256]
        pixels, is_deep = project.store.picture(item)
        keeps_item = waiting.pop(file.sha256)
        if file.pixel_hash == kept_pixels.get(item, pixels):
            continue
        if keeps_item:
            kept_pixels[item] = file.pixel_hash
            project.store.set_pixels(item, file.pixel_hash)
            project.store.set_deep(item, bool(file.extremes))
            project.store.drop_vector(item)
        elif is_deep or file.extremes:  # copies in 8 bits are still copies, though a newer Pillow may differ a little
            false_copies.append((file, item))
    _split_items(project, false_copies)
    save_extremes(project, {file.sha256: file.extremes for file in due})
    project.set(whole_pictures=True, to_reread=waiting)
    return [file.path for file, _ in false_copies]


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
