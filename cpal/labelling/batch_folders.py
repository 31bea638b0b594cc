"""Where a batch's files lie, and how they are kept up to date without overwriting a person's work."""

import hashlib
import json
import re
from pathlib import Path

from cpal.labelling.classes import CANT_TELL
from cpal.labelling.project import Project
from cpal.labelling.state import Batch, State
from cpal.writing import atomic

SHEET_FILE = "sheet.html"
ADDED = re.compile(rb'(?<=<script type="application/json" id="added">).*?(?=</script>)')


def part_names(batch: int, parts: int) -> list[str]:
    """Their folders below batches/."""
    if parts == 1:
        return [f"{batch:03}"]
    return [f"{batch:03}/part-{part}-of-{parts}" for part in range(1, parts + 1)]


def saved_name(part_name: str) -> str:
    """That under which a sheet saves its answers."""
    return f"labels-{part_name.replace('/', '-')}.csv"


def part_folder(project: Project, part_name: str) -> Path:
    return project.folder / "batches" / part_name


def with_added(sheet: bytes, state: State, batch: Batch) -> bytes:
    """The sheet with the answers that the project has to its questions, so that any browser shows them."""
    answered = [item for item in batch.suggestions if item in state.answers and item not in state.conflicts]
    # Where a question asks again, the earlier answer must stay out of sight.
    items = [item for item in answered if item not in batch.repeats] if batch.kind != "skipped" else []
    names = {state.id(item): state.classes.names.get(state.labels.get(item, 0), CANT_TELL) for item in items}
    text = json.dumps(names).replace("<", "\\u003c")
    return ADDED.sub(lambda _: text.encode(), sheet)


def note_added(project: Project) -> None:
    """Bring the sheets of the latest batch up to date with its answers."""
    state = State.of(project)
    if batch := state.latest_batch:
        for name in part_names(batch.number, batch.parts):
            path = part_folder(project, name) / SHEET_FILE
            if path.is_file():
                write_unless_edited(project, path, with_added(path.read_bytes(), state, batch))


def write_unless_edited(project: Project, path: Path, content: bytes) -> None:
    name = path.relative_to(project.folder).as_posix()
    with project.transaction():
        if path.exists():
            found = path.read_bytes()
            is_edited = project.store.written_checksum(name) != hashlib.sha256(found).hexdigest()
            if found == content or is_edited:
                return
        with atomic(path) as scratch:
            scratch.write_bytes(content)
        project.store.set_written(name, hashlib.sha256(content).hexdigest())
