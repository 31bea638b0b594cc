"""What `cpal add` says of rows about files that have changed."""

from pathlib import Path
from typing import TYPE_CHECKING

from cpal.labelling.project import command_line

if TYPE_CHECKING:
    from cpal.labelling.changed_files import ChangedRows


def describe_changed_rows(changed: ChangedRows, project: Path) -> list[str]:
    lines = []
    if changed.left_behind:
        lines.append(
            f"{changed.left_behind} rows are about pictures whose files have changed since, and the new pictures have "
            f"no label. If the labels still hold, delete the column id and add the file again. Otherwise: "
            f"{command_line(project, 'next')}"
        )
    if changed.carried_over:
        lines.append(
            f"{changed.carried_over} labels went by their paths to files whose pictures had changed. "
            "If these rows are older than that change, check them."
        )
    return lines
