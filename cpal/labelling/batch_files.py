"""Write a batch three ways: a CSV, a page, and Label Studio tasks."""

import base64
import hashlib
from dataclasses import asdict
from pathlib import Path

from jinja2 import Environment, PackageLoader

from cpal.data.images import thumbnail
from cpal.errors import InputError, require
from cpal.labelling.label_studio import Question, config_xml, tasks_json
from cpal.labelling.project import Project, require_outside
from cpal.labelling.scanning import project_format
from cpal.labelling.state import Batch, State
from cpal.numerics.cores import across_cores
from cpal.progress import progress
from cpal.writing import FORMULA_START, atomic, csv_text

PICTURE_SIDE = 800
SHEET_PIXELS = 100 * PICTURE_SIDE**2
"""A long batch gets smaller pictures, so that its page can still be mailed."""


def write_batch(project: Project, batch: Batch, parts: int | None) -> list[Path]:
    """Returns a folder for each part. A file that differs from what cpal last wrote there is left alone."""
    state, root, parts = State.read(project), project.images(), parts or batch.parts
    require_outside(project.folder, root)
    items = [item for item in batch.suggestions if item in state.paths]
    parts = min(parts, len(items))
    side = min(PICTURE_SIDE, int((SHEET_PIXELS * parts / len(items)) ** 0.5))
    checksums = dict(project.rows("SELECT path, sha256 FROM files"))
    stale = f"Run: {project.command('init')}"

    def question(item: int) -> Question:
        path, suggestion = state.paths[item], batch.suggestions[item]
        try:
            content = (root / path).read_bytes()
        except OSError as error:
            raise InputError(f"{path} cannot be opened ({error.strerror}). {stale}") from None
        require(hashlib.sha256(content).hexdigest() == checksums[path], f"{path} has changed. {stale}")
        picture = base64.b64encode(thumbnail(content, path, side, ranges)).decode()
        name = state.classes.names[state.classes.now[suggestion]] if suggestion else None
        return Question(state.id(item), path, f"data:image/jpeg;base64,{picture}", name)

    ranges = project_format(project)
    classes = list(state.classes.names.values())
    questions, folders = list(progress(across_cores(question, items), "Pictures", total=len(items))), []
    for part in range(parts):
        name = f"{batch.number:03}" + (f"/part-{part + 1}-of-{parts}" if parts > 1 else "")
        own = questions[part::parts]
        contents = {
            "labels.csv": csv_text([("id", "path", "label"), *((each.id, each.path, "") for each in own)]),
            "sheet.html": _sheet(state.code, name, batch.kind, classes, own),
            "label-studio.json": tasks_json(own, root.name),
            "label-studio.xml": config_xml(classes),
        }
        for file, text in contents.items():
            _write_unless_edited(project, f"batches/{name}/{file}", text.encode())
        folders.append(project.folder / "batches" / name)
    project.rows("UPDATE batches SET parts = ? WHERE number = ?", parts, batch.number)
    return folders


def _sheet(code: str, name: str, kind: str, classes: list[str], questions: list[Question]) -> str:
    template = Environment(loader=PackageLoader("cpal.labelling", "sheet"), autoescape=True).get_template("page.html")
    data = {"code": code, "name": name, "classes": classes, "formulaStart": FORMULA_START}
    return template.render(name=name, kind=kind, data=data | {"questions": [asdict(each) for each in questions]})


def _write_unless_edited(project: Project, name: str, content: bytes) -> None:
    path = project.folder / name
    with project.transaction():
        if path.exists():
            own = project.rows("SELECT sha256 FROM written WHERE path = ?", name)
            found = path.read_bytes()
            if found == content or own != [(hashlib.sha256(found).hexdigest(),)]:
                return
        with atomic(path) as scratch:
            scratch.write_bytes(content)
        project.rows("INSERT OR REPLACE INTO written VALUES (?, ?)", name, hashlib.sha256(content).hexdigest())
