"""What `cpal add` says."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from cpal.cli.sentences.changed_files import describe_changed_rows
from cpal.labelling.project import command_line

if TYPE_CHECKING:
    from cpal.labelling.importing import Imported


def describe_import(imported: Imported, project: Path) -> str:
    recorded = imported.recorded
    counts = {
        "new": recorded.new,
        "corrected": recorded.corrected,
        "can't tell": recorded.cant_tell,
        "already known": recorded.already_known,
        "outdated": recorded.outdated,
        "blank": imported.blank,
    }
    shown = [f"{count} {kind}" for kind, count in counts.items() if count or kind == "new"]
    lines = [f"Labels: {', '.join(shown)}."]
    lines += describe_changed_rows(imported.changed, project)
    if imported.new_classes:
        lines.append(f"New classes: {', '.join(imported.new_classes)}.")
    if recorded.outdated:
        lines.append("Outdated rows were added before and corrected since. To go back to them, use --resolve.")
    if imported.from_model:
        lines.append(
            f"{imported.from_model} rows with the source model were ignored. To add one, set its source to person."
        )
    if recorded.conflicts:
        settle = command_line(project, "next", "--conflicts")
        lines.append(f"{len(recorded.conflicts)} in conflict, and left out until settled: {settle}")
    return "\n".join(lines)
