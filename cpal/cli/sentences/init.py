"""What `cpal init` says."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cpal.labelling.setup import Scanned

SHOWN_PROBLEMS = 200


def describe_scan(scanned: Scanned) -> str:
    lines = [*_repairs(scanned), *scanned.warnings, *_left_out(scanned.problems), *_changes(scanned)]
    lines.append(f"{scanned.classes} classes ({len(scanned.new_classes)} new).")
    return "\n".join(lines)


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
