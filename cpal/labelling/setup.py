"""`cpal init`: make a project, or bring it up to date."""

import csv
import random
import secrets
from collections import Counter
from pathlib import Path

from cpal.data.backbone import DEFAULT_BACKBONE, Backbone
from cpal.errors import require
from cpal.labelling.classes import Classes, add_classes, canonical, checked_name
from cpal.labelling.migration import apply_reread, reread
from cpal.labelling.project import STORE, Project, open_project, require_outside
from cpal.labelling.scanning import ImageFile, known_files, list_files, scan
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
    """Make a project or update it, and return a summary. Bad input leaves no project behind.

    Args:
        folder: the project's folder.
        images: the image folder; None keeps the project's own.
        classes: names to add, separated by commas or lines.
        backbone: a timm name; None keeps the project's own, or is the default for a new project.
        image_size: the side that the backbone sees; None as for `backbone`.
        calibrate: how many items to set aside as a calibration sample.
        seed: for a new project; None draws one.
        device: where the backbone runs.
    """
    folder = folder.expanduser()
    names = _class_names(classes)
    if images:
        images = images.expanduser()
        require(images.is_dir(), f"{images} is not a folder. Give the folder of the images with --images.")
        require_outside(folder, images)
    files = None
    network = None
    if not (folder / STORE).exists():  # whatever can fail is tried before the store is made
        require(images, "A new project needs --images FOLDER.")
        require(len(names) >= 2, "A new project needs at least two classes, as in --classes cat,dog.")
        files = list_files(Path(str(images)), {})
        require(calibrate < len(files), f"--calibrate must be below the number of images, {len(files)}.")
        network = _load_backbone(backbone or DEFAULT_BACKBONE, image_size or Backbone.size, device)
    with open_project(folder, create=True, device=device) as project:
        root = images or project.images()
        require_outside(folder, root)
        files = files or list_files(root, known_files(project))
        lines = _verify(project)
        network = network or _changed_backbone(project, backbone, image_size)
        read_again = reread(project, root, files)
        with project.transaction():
            lines += _migration_summary(read_again, apply_reread(project, read_again))
            added = add_classes(project, names)
            require(len(Classes.of(project).names) >= 2, "A project needs at least two classes: --classes cat,dog.")
            if project.setting("seed") is None:
                project.set(seed=secrets.randbits(32) if seed is None else seed)
                project.set_image_folder(root)
            if network:
                _set_backbone(project, network)
        changes, problems, warnings = scan(project, root, files, network)
        if calibrate:
            _draw_calibration_sample(project, calibrate)
        state = State.of(project)
    lines += warnings
    lines += _scan_summary(state, changes, problems)
    lines.append(f"{len(state.classes.names)} classes ({len(added)} new).")
    return "\n".join(lines)


def _scan_summary(state: State, changes: Counter[str], problems: list[str]) -> list[str]:
    lines = [f"Left out: {problem}" for problem in problems[:SHOWN_PROBLEMS]]
    if len(problems) > SHOWN_PROBLEMS:
        lines.append(f"Left out: {len(problems) - SHOWN_PROBLEMS} more files.")
    counts = ", ".join(f"{count} {kind}" for kind, count in changes.items() if count) or "no change"
    lines.append(f"{len(state.paths)} distinct images in {len(state.files)} files ({counts}).")
    if changes["changed"]:
        lines.append("A changed file counts as a new image, without its old label.")
    return lines


def _verify(project: Project) -> list[str]:
    """Check the whole store, and return lines on any repair. Only damaged features can be repaired."""
    were_dropped = project.store.verify_and_repair()
    return ["The stored features were damaged, so every image was embedded again."] if were_dropped else []


def _migration_summary(read_again: list[ImageFile], false_copies: list[str]) -> list[str]:
    lines = []
    if read_again:
        lines.append("The images of this older project were read again.")
    if false_copies:
        lines.append(
            f"{len(false_copies)} files, such as {false_copies[0]}, had been taken for copies of other pictures, "
            "and now count apart. A label stays with the file that its batch showed, or else with the first by name."
        )
    return lines


def _class_names(listed: str) -> list[str]:
    """The names in a text, separated by commas or lines, with quotation marks round a name that holds a comma."""
    cells = []
    for row in csv.reader(listed.splitlines(), skipinitialspace=True):
        cells += [cell for cell in row if cell.strip()]
    names: dict[str, str] = {}
    for name in map(checked_name, cells):
        twin = names.setdefault(canonical(name), name)
        require(twin == name, f"{twin} and {name} would be one class, since letter case is ignored. Rename one.")
    return list(names.values())


def _changed_backbone(project: Project, name: str | None, size: int | None) -> Backbone | None:
    """The backbone to set if the options name one, or if the project has none of format 2 yet; otherwise None."""
    has_backbone = project.setting("backbone") and project.setting("whole_pictures")
    if has_backbone and not name and not size:
        return None
    name = name or project.setting("backbone") or DEFAULT_BACKBONE
    size = size or project.setting("image_size") or Backbone.size
    return _load_backbone(name, size, project.device)


def _load_backbone(name: str, size: int, device: str) -> Backbone:
    kind, _, place = name.partition(":")
    if kind == "local-dir":  # later commands may run in another folder
        name = f"{kind}:{Path(place).expanduser().resolve()}"
    backbone = Backbone(name, size, device)
    _ = backbone.fingerprint  # loads the weights, so that a bad name fails before the project changes
    return backbone


def _set_backbone(project: Project, backbone: Backbone) -> None:
    """Other weights or another size drop the features, so the images are embedded again. Ids and labels stay."""
    if (project.setting("weights"), project.setting("image_size")) != (backbone.fingerprint, backbone.size):
        project.store.drop_all_vectors()
    project.set(backbone=backbone.name, image_size=backbone.size, weights=backbone.fingerprint)


def _draw_calibration_sample(project: Project, size: int) -> None:
    with project.transaction():
        state = State.of(project)
        if len(state.calibration) != size:
            fresh = not (state.calibration or state.answers or state.latest_batch)
            require(fresh, "--calibrate works once, before the first batch or label; later it would not be uniform.")
            require(size < len(state.paths), f"--calibrate must be below the number of images, {len(state.paths)}.")
            rng = random.Random(f"{project.setting('seed')}/calibration")
            sample = rng.sample(sorted(state.paths), size)
            project.store.reserve(sample)
