"""What `cpal init` says."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from cpal.labelling.project import command_line

if TYPE_CHECKING:
    from cpal.labelling.folder_labels import FolderLabels
    from cpal.labelling.setup import Scanned

SHOWN_PROBLEMS = 200


def describe_scan(scanned: Scanned, project: Path) -> str:
    lines = [*_repairs(scanned), *scanned.warnings, *_left_out(scanned.problems), *_changes(scanned)]
    lines.append(f"{scanned.classes} classes ({len(scanned.new_classes)} new).")
    if scanned.folder_labels:
        lines += _folder_labels(scanned.folder_labels, project)
    if scanned.is_sample_late:
        lines.append("The calibration sample comes after the first batches: its coverage is not guaranteed.")
    return "\n".join(lines)


def _folder_labels(labels: FolderLabels, project: Path) -> list[str]:
    lines = [f"Labels from folders: {labels.new} new, {labels.corrected} corrected."]
    if labels.overruled:
        lines.append(f"{labels.overruled} images keep the answer that they got in cpal, which is not their folder's.")
    if labels.loose:
        lines.append(f"{labels.loose} files lie in no folder, and get no label from one.")
    lines += [f"The folder {name!r} cannot name a class, and labels nothing." for name in labels.unusable]
    if labels.conflicts:
        lines.append(
            f"{labels.conflicts} in conflict, between copies in several folders or with an earlier answer, and left "
            f"out until settled: {command_line(project, 'next', '--conflicts')}"
        )
    lines.append(f"To find wrong labels: {command_line(project, 'next', '--suspects')}")
    return lines


def _repairs(scanned: Scanned) -> list[str]:
    lines = []
    if scanned.features_were_damaged:
        lines.append("The stored features were damaged, so every image was embedded again.")
    if scanned.read_again:
        lines.append("The images of this older project were read again.")
    if false_copies := scanned.false_copies:
        lines.append(
            f"{len(false_copies)} files, such as {false_copies[0]}, had been taken for copies of other pictures, "
            "and now count apart. A label stays with the file that its batch showed, or else with the first by name."
        )
    return lines


def _left_out(problems: list[str]) -> list[str]:
    lines = [f"Left out: {problem}" for problem in problems[:SHOWN_PROBLEMS]]
    if len(problems) > SHOWN_PROBLEMS:
        lines.append(f"Left out: {len(problems) - SHOWN_PROBLEMS} more files.")
    return lines


def _changes(scanned: Scanned) -> list[str]:
    counts = ", ".join(f"{count} {kind}" for kind, count in asdict(scanned.changes).items() if count) or "no change"
    lines = [f"{scanned.items} distinct images in {scanned.files} files ({counts})."]
    if scanned.changes.changed:
        lines.append("A changed file may show another picture, so it counts as a new image, without its old label.")
    if scanned.changes.resaved:
        lines.append("A resaved file shows the same picture as before, and keeps its id and label.")
    return lines
