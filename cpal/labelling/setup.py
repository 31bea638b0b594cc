"""`cpal init`: make a project, or bring it up to date."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cpal.data.backbone import DEFAULT_BACKBONE, Backbone
from cpal.errors import InputError, require
from cpal.labelling.calibration_sample import draw_calibration_sample, is_late
from cpal.labelling.certificates import keep_certificates
from cpal.labelling.classes import Classes, add_classes, canonical, checked_name
from cpal.labelling.folder_labels import FolderLabels, add_folder_classes, class_names, record_folder_labels
from cpal.labelling.image_files import ImageFile, list_files
from cpal.labelling.migration import apply_reread, reread
from cpal.labelling.project import STORE, Project, require_outside
from cpal.labelling.scan_options import ScanOptions
from cpal.labelling.scanning import Changes, known_files, scan
from cpal.labelling.state import State


@dataclass(frozen=True)
class Prepared:
    """Checked options, and what had to be read to check them."""

    options: ScanOptions
    classes: list[str]
    images: Path | None
    files: list[ImageFile] | None = None
    backbone: Backbone | None = None


@dataclass(frozen=True)
class Scanned:
    items: int
    files: int
    changes: Changes
    classes: int
    new_classes: list[str]
    problems: list[str]
    """Why each unusable file was left out."""
    warnings: list[str]
    features_were_damaged: bool
    read_again: int
    """How many files of a format 1 project were read again."""
    false_copies: list[str]
    """Those of them that had been taken for copies."""
    folder_labels: FolderLabels | None = None
    is_sample_late: bool = False
    """Whether the options asked for a calibration sample that can give no guarantee."""


def prepare(folder: Path, options: ScanOptions, device: str) -> Prepared:
    """For a new project this tries whatever can fail, so that bad input leaves no project behind."""
    names = _class_names(options.classes)
    images = options.images.expanduser() if options.images else None
    if images:
        require(images.is_dir(), f"{images} is not a folder. Give the folder of the images with --images.")
        require_outside(folder, images)
    if (folder / STORE).exists():
        return Prepared(options, names, images)
    if not images:
        raise InputError("A new project needs --images FOLDER.")
    has_classes = len(names) >= 2 or options.labels_from_folders or not options.needs_classes
    require(has_classes, "A new project needs at least two classes, as in --classes cat,dog.")
    files = list_files(images, {})
    folders = _class_folders(images, files, options)
    require(
        not folders or len({canonical(name) for name in [*names, *folders.values()]}) >= 2,
        f"{images} has only one class's folder. Give the folder that holds those of all classes with --images.",
    )
    require(options.calibrate < len(files), f"--calibrate must be below the number of images, {len(files)}.")
    backbone = _load_backbone(options.backbone or DEFAULT_BACKBONE, options.image_size or Backbone.size, device)
    return Prepared(options, names, images, files, backbone)


def update(project: Project, prepared: Prepared) -> Scanned:
    """Check the whole store, apply the options, and take in the image folder as it is now."""
    options = prepared.options
    root = prepared.images or project.images()
    require_outside(project.folder, root)
    files = prepared.files or list_files(root, known_files(project))
    folders = _class_folders(root, files, options)
    features_were_damaged = project.store.verify_and_repair()
    backbone = prepared.backbone or _changed_backbone(project, options.backbone, options.image_size)
    read_again = reread(project, root, files)
    with project.transaction():
        false_copies = apply_reread(project, read_again)
        added = add_classes(project, prepared.classes) + add_folder_classes(project, folders)
        has_classes = len(Classes.of(project).names) >= 2 or bool(project.store.files()) or not options.needs_classes
        require(has_classes, "A project needs at least two classes: --classes cat,dog.")
        if project.setting("seed") is None:
            project.set(seed=secrets.randbits(32) if options.seed is None else options.seed)
            project.set_image_folder(root)
        if backbone:
            _set_backbone(project, backbone)
    changes, problems, warnings = scan(project, root, files, backbone)
    keep_certificates(project)  # a check may have ended with a file that has left
    if options.calibrate:
        draw_calibration_sample(project, options.calibrate)
    folder_labels = record_folder_labels(project, folders) if folders else None
    state = State.of(project)
    return Scanned(
        items=len(state.paths),
        files=len(state.files),
        changes=changes,
        classes=len(state.classes.names),
        new_classes=added,
        problems=problems,
        warnings=warnings,
        features_were_damaged=features_were_damaged,
        read_again=len(read_again),
        false_copies=false_copies,
        folder_labels=folder_labels,
        is_sample_late=bool(options.calibrate) and is_late(project),
    )


def _class_names(given: Sequence[str]) -> list[str]:
    """The names tidied, each once."""
    names: dict[str, str] = {}
    for name in map(checked_name, given):
        twin = names.setdefault(canonical(name), name)
        require(twin == name, f"{twin} and {name} would be one class, since letter case is ignored. Rename one.")
    return list(names.values())


def _class_folders(root: Path, files: list[ImageFile], options: ScanOptions) -> dict[str, str]:
    """The name of each folder's class, if the options ask for that."""
    if not options.labels_from_folders:
        return {}
    folders = class_names(file.path for file in files if not file.problem)
    require(folders, f"--labels-from-folders needs a folder of images for each class, and {root} has none.")
    return folders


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
