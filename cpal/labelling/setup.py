"""`cpal init`: make a project, or bring it up to date."""

import csv
import random
import secrets
from pathlib import Path

from cpal.data.backbone import DEFAULT_BACKBONE, Backbone
from cpal.errors import require
from cpal.labelling.checksums import DamagedTable
from cpal.labelling.classes import Classes, add_classes, checked_name, fold
from cpal.labelling.project import STORE, Project, open_project, require_outside
from cpal.labelling.rereading import reread, take_in
from cpal.labelling.scanning import known_files, list_files, scan
from cpal.labelling.state import State

SHOWN_PROBLEMS = 200


def initialise(
    folder: Path,
    images: Path | None = None,
    classes: str = "",
    backbone: str | None = None,
    image_size: int | None = None,
    calibrate: int = 0,
    seed: int | None = None,
    device: str = "auto",
) -> str:
    """Returns what happened, in words. Bad input leaves no project behind."""
    folder, images, names = folder.expanduser(), images and images.expanduser(), _class_names(classes)
    if images:
        require(images.is_dir(), f"{images} is not a folder. Give the folder of the images with --images.")
        require_outside(folder, images)
    files, network = None, None
    if not (folder / STORE).exists():
        require(images, "A new project needs --images FOLDER.")
        require(len(names) >= 2, "A new project needs at least two classes, as in --classes cat,dog.")
        files = list_files(Path(str(images)), {})
        require(calibrate < len(files), f"--calibrate must be below the number of images, {len(files)}.")
        network = _load(backbone or DEFAULT_BACKBONE, image_size or Backbone.size, device)
    with open_project(folder, create=True, device=device) as project:
        root = images or project.images()
        require_outside(folder, root)
        files = files or list_files(root, known_files(project))
        lines = _verify(project)
        is_settled = project.setting("backbone") and project.setting("whole_pictures")
        if not network and (backbone or image_size or not is_settled):
            name = backbone or project.setting("backbone") or DEFAULT_BACKBONE
            network = _load(name, image_size or project.setting("image_size") or Backbone.size, device)
        read_again = reread(project, root, files)
        lines += ["The images of this older project were read again."] * bool(read_again)
        with project.transaction():
            lines += _parted_words(take_in(project, read_again))
            added = add_classes(project, names)
            require(len(Classes.of(project).names) >= 2, "A project needs at least two classes: --classes cat,dog.")
            if project.setting("seed") is None:
                project.set(seed=secrets.randbits(32) if seed is None else seed)
                project.point_at(root)
            if network:
                _adopt(project, network)
        changes, problems, warnings = scan(project, root, files, network)
        lines += warnings
        lines += [f"Left out: {problem}" for problem in problems[:SHOWN_PROBLEMS]]
        lines += [f"Left out: {len(problems) - SHOWN_PROBLEMS} more files."] * (len(problems) > SHOWN_PROBLEMS)
        if calibrate:
            _reserve(project, calibrate)
        state = State.read(project)
    counts = ", ".join(f"{count} {kind}" for kind, count in changes.items() if count) or "no change"
    lines.append(f"{len(state.paths)} distinct images in {len(state.files)} files ({counts}).")
    lines += ["A changed file counts as a new image, without its old label."] * bool(changes["changed"])
    return "\n".join([*lines, f"{len(state.classes.names)} classes ({len(added)} new)."])


def _verify(project: Project) -> list[str]:
    """Check the whole store. Only the features can be made again."""
    project.db.verify(*project.db.unverified - {"features"})
    lines = []
    try:
        project.db.verify("features")
    except DamagedTable:
        project.db.empty_damaged("features")
        lines.append("The stored features were damaged, so every image was embedded again.")
    project.db.mend_unused_pages()
    return lines


def _parted_words(paths: list[str]) -> list[str]:
    if not paths:
        return []
    return [
        f"{len(paths)} files, such as {paths[0]}, had been taken for copies of other pictures, and now count apart. "
        "A label stays with the file that its batch showed, or else with the first by name."
    ]


def _class_names(listed: str) -> list[str]:
    """Separated by commas or lines, with quotation marks round a name that holds a comma."""
    cells = [cell for row in csv.reader(listed.splitlines(), skipinitialspace=True) for cell in row if cell.strip()]
    names: dict[str, str] = {}
    for name in map(checked_name, cells):
        twin = names.setdefault(fold(name), name)
        require(twin == name, f"{twin} and {name} would be one class, since letter case is ignored. Rename one.")
    return list(names.values())


def _load(name: str, size: int, device: str) -> Backbone:
    kind, _, place = name.partition(":")
    backbone = Backbone(f"{kind}:{Path(place).expanduser().resolve()}" if kind == "local-dir" else name, size, device)
    _ = backbone.fingerprint
    return backbone


def _adopt(project: Project, backbone: Backbone) -> None:
    """Another backbone keeps every id and label, and has the images embedded again."""
    if (project.setting("weights"), project.setting("image_size")) != (backbone.fingerprint, backbone.size):
        project.rows("DELETE FROM features")
    project.set(backbone=backbone.name, image_size=backbone.size, weights=backbone.fingerprint)


def _reserve(project: Project, size: int) -> None:
    with project.transaction():
        state = State.read(project)
        if len(state.reserved) != size:
            fresh = not (state.reserved or state.said or state.latest)
            require(fresh, "--calibrate works once, before the first batch or label; later it would not be uniform.")
            require(size < len(state.paths), f"--calibrate must be below the number of images, {len(state.paths)}.")
            sample = random.Random(f"{project.setting('seed')}/calibration").sample(sorted(state.paths), size)
            project.db.executemany("INSERT INTO reserved (item) VALUES (?)", [(item,) for item in sample])
