"""What `cpal add` says."""

from pathlib import Path
from typing import TYPE_CHECKING

from cpal.cli.sentences.bounds import listed
from cpal.cli.sentences.changed_files import describe_changed_rows
from cpal.labelling.classes import CANT_TELL, canonical
from cpal.labelling.project import command_line

if TYPE_CHECKING:
    from cpal.labelling.importing import Imported, Reading
    from cpal.labelling.recording import Replacement
    from cpal.labelling.state import State

SHOWN = 5
"""How many replaced labels are listed."""


def describe_import(imported: Imported, state: State, project: Path) -> str:
    recorded = imported.recorded
    counts = {
        "new": recorded.new,
        "corrected": recorded.corrected,
        "can't tell": recorded.cant_tell,
        "asked again": recorded.repeated,
        "already known": recorded.already_known,
        "outdated": recorded.outdated,
        "blank": imported.blank,
    }
    shown = [f"{count} {kind}" for kind, count in counts.items() if count or kind == "new"]
    lines = [f"Labels: {', '.join(shown)}."]
    lines += describe_changed_rows(imported.changed, project)
    if imported.new_classes:
        lines.append(f"New classes: {', '.join(imported.new_classes)}.")
    lines += map(_reading, imported.readings)
    lines += _replaced(recorded.replaced, state)
    lines += _how_to_keep_both(imported, project)
    if recorded.outdated:
        lines.append("Outdated rows were added before and corrected since. To go back to them, use --resolve.")
    if imported.from_model:
        lines.append(
            f"{imported.from_model} rows with the source model were ignored. To add one, set its source to person."
        )
    if imported.edited:
        lines.append(f"Some of them were edited, and those corrections are not added yet: {listed(imported.edited)}.")
    if recorded.kept_apart:
        resolve = command_line(project, "add", imported.file, "--resolve")
        lines.append(
            f"This file labels another file's images again, so {recorded.kept_apart} answers that differ count as a "
            f"second person's. If they are corrections: {resolve}"
        )
    if recorded.conflicts:
        settle = command_line(project, "next", "--conflicts")
        lines.append(f"{len(recorded.conflicts)} in conflict, and left out until settled: {settle}")
    return "\n".join(lines)


def _reading(reading: Reading) -> str:
    name, taken, other = reading
    if other and canonical(taken) == name:
        return (
            f"{taken} was read as today's class, but it once named {other}. "
            "If the file means that, add it again with --names former."
        )
    if other:
        remedy = "If the file means the class that has this name today, add it again with --names current."
    else:
        remedy = "If the file means a new class, add it again with --new-classes --names current."
    return f"{name} was read as {taken}, which had that name. {remedy}"


def _replaced(replaced: tuple[Replacement, ...], state: State) -> list[str]:
    names = state.classes.names
    lines = []
    for each in replaced[:SHOWN]:
        image = state.paths.get(each.item, state.id(each.item))
        # Another command may have merged a class since.
        old = names[state.classes.current_id[each.old]]
        new = names[state.classes.current_id[each.new]] if each.new else CANT_TELL
        source = f" from {each.old_source}" if each.old_source else ""
        lines.append(f"Replaced for {image}: {old}{source}, by {new}.")
    if len(replaced) > SHOWN:
        lines.append(f"Replaced: {len(replaced) - SHOWN} more.")
    return lines


def _how_to_keep_both(imported: Imported, project: Path) -> list[str]:
    sources = (Path(each.old_source) for each in imported.recorded.replaced if not each.person)
    earlier = next((path for path in sources if path.is_file() and path != imported.file.resolve()), None)
    if earlier is None:
        return []
    command = command_line(project, "add", earlier, "--by", "NAME")
    return [f"If another person gave the earlier labels, keep both: {command}"]
