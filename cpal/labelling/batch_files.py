"""Write a batch three ways: a CSV, a page, and Label Studio tasks."""

import hashlib
from pathlib import Path

from jinja2 import Environment, PackageLoader

from cpal.data.images import thumbnail
from cpal.errors import InputError, require
from cpal.labelling.columns import BATCH_COLUMN, SHEET_COLUMN
from cpal.labelling.embedding import project_format
from cpal.labelling.label_studio import Question, config_xml, tasks_json
from cpal.labelling.project import OPEN_FILE, Project, require_outside
from cpal.labelling.state import BLOCKING, Batch, State
from cpal.numerics.cores import parallel_map
from cpal.progress import progress
from cpal.writing import FORMULA_START, atomic, csv_text

PICTURE_SIDE = 800
SHEET_PIXELS = 100 * PICTURE_SIDE**2
"""A long batch gets smaller pictures, so that its page can still be mailed."""


def write_batch(project: Project, batch: Batch, parts: int | None) -> list[Path]:
    """Write the batch in that many parts, or in as many as last time, and return the folder of each.

    A file that differs from what cpal last wrote there is left alone.
    """
    state = State.of(project)
    root = project.images()
    require_outside(project.folder, root)
    items = [item for item in batch.suggestions if item in state.paths]
    require(items, f"The images of batch {batch.number} are gone. Run: {project.command('next')}")
    parts = min(parts or batch.parts, len(items))
    pixels_per_picture = SHEET_PIXELS * parts / len(items)
    side = min(PICTURE_SIDE, int(pixels_per_picture**0.5))
    questions = _questions(project, state, batch, items, side)
    classes = list(state.classes.names.values())
    # A loop may repeat questions later, and a table that grows needs the column from its first rows on.
    written_number = batch.number if batch.has_repeats or project.setting("target") else None
    waiting = set(map(state.id, state.waiting(batch)))
    folders = []
    for part in range(parts):
        name = f"{batch.number:03}"
        if parts > 1:
            name += f"/part-{part + 1}-of-{parts}"
        part_questions = questions[part::parts]
        contents = {
            "labels.csv": _blank_table(part_questions, written_number),
            "sheet.html": _sheet(state, name, batch.kind, part_questions, written_number),
            "label-studio.json": tasks_json(part_questions, root.name, written_number),
            "label-studio.xml": config_xml(classes),
        }
        still_open = [question for question in part_questions if question.id in waiting]
        if batch.kind in BLOCKING and len(still_open) < len(part_questions):
            contents[OPEN_FILE] = _blank_table(still_open, written_number)
        files = {file: text.encode() for file, text in contents.items()}
        files |= {_picture_file(question): question.jpeg for question in part_questions if not question.path}
        for file, content in files.items():
            _write_unless_edited(project, f"batches/{name}/{file}", content)
        folders.append(project.folder / "batches" / name)
    project.store.set_parts(batch.number, parts)
    return folders


def _questions(project: Project, state: State, batch: Batch, items: list[int], side: int) -> list[Question]:
    """The items with thumbnails of that side, from files that still hold what `cpal init` saw."""
    root = project.images()
    image_format = project_format(project)
    checksums = {file.path: file.sha256 for file in project.store.files()}
    remedy = f"Run: {project.command('init')}"

    def question(item: int) -> Question:
        path = state.paths[item]
        try:
            content = (root / path).read_bytes()
        except OSError as error:
            raise InputError(f"{path} cannot be opened ({error.strerror}). {remedy}") from None
        require(hashlib.sha256(content).hexdigest() == checksums[path], f"{path} has changed. {remedy}")
        jpeg = thumbnail(content, path, side, image_format)
        suggestion = batch.suggestions[item]
        class_name = state.classes.names[state.classes.current_id[suggestion]] if suggestion else None
        confidence = float(batch.confidences[item]) if suggestion and item in batch.confidences else None
        shown_path = "" if batch.kind == "suspects" else path  # in a sorted folder it gives the old label away
        return Question(state.id(item), shown_path, jpeg, class_name, confidence)

    return list(progress(parallel_map(question, items), "Pictures", total=len(items)))


def _picture_file(question: Question) -> str:
    return f"pictures/{question.id}.jpg"


def _blank_table(questions: list[Question], batch: int | None) -> str:
    header = ["id", "path" if questions and questions[0].path else "picture", "label"]
    rows = [[question.id, question.path or _picture_file(question), ""] for question in questions]
    if batch:
        header.append(BATCH_COLUMN)
        rows = [[*row, str(batch)] for row in rows]
    return csv_text([header, *rows])


def _sheet(state: State, name: str, kind: str, questions: list[Question], batch: int | None) -> str:
    template = Environment(loader=PackageLoader("cpal.labelling", "sheet"), autoescape=True).get_template("page.html")
    data = {
        "code": state.code,
        "name": name,
        "classes": list(state.classes.names.values()),
        "lastRenamed": state.classes.last_renamed,
        "markColumn": SHEET_COLUMN,
        "lastColumns": {BATCH_COLUMN: str(batch)} if batch else {},
        "formulaStart": FORMULA_START,
        "questions": [
            {"id": q.id, "path": q.path, "picture": q.picture, "suggestion": q.suggestion} for q in questions
        ],
    }
    return template.render(name=name, kind=kind, data=data)


def _write_unless_edited(project: Project, name: str, content: bytes) -> None:
    path = project.folder / name
    with project.transaction():
        if path.exists():
            found = path.read_bytes()
            is_edited = project.store.written_checksum(name) != hashlib.sha256(found).hexdigest()
            if found == content or is_edited:
                return
        with atomic(path) as scratch:
            scratch.write_bytes(content)
        project.store.set_written(name, hashlib.sha256(content).hexdigest())
