"""Write a batch three ways: a CSV, a page, and Label Studio tasks."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from cpal.errors import InputError, require
from cpal.labelling.agenda import Ask, asks_of, class_examples
from cpal.labelling.batch_folders import (
    SHEET_FILE,
    part_folder,
    part_names,
    saved_name,
    with_added,
    write_unless_edited,
)
from cpal.labelling.columns import BATCH_COLUMN, SHEET_COLUMN
from cpal.labelling.label_studio import Question, config_xml, data_url, tasks_json
from cpal.labelling.pictures import PictureFile, picture_files
from cpal.labelling.project import OPEN_FILE, Project, command_line, require_outside
from cpal.labelling.rendering import render_page
from cpal.labelling.state import BLOCKING, Batch, State
from cpal.numerics.cores import parallel_map
from cpal.progress import progress
from cpal.writing import FORMULA_START, csv_text

PICTURE_SIDE = 800
SHEET_PIXELS = 200 * PICTURE_SIDE**2
"""A longer batch than a usual audit gets smaller pictures, so that its page can still be mailed."""
EXAMPLE_SIDE = 128
MOST_EXAMPLES = 200
"""Of all classes together, unless that is less than one for each."""


def write_batch(project: Project, batch: Batch, parts: int | None) -> list[Path]:
    """Write the batch in that many parts, or in as many as last time, and return the folder of each.

    A file that differs from what cpal last wrote there is left alone.
    """
    state = State.of(project)
    root = project.images()
    require_outside(project.folder, root)
    hands = _deal(project, state, batch, parts)
    side = min(PICTURE_SIDE, int((SHEET_PIXELS / max(map(len, hands))) ** 0.5))
    classes = list(state.classes.names.values())
    examples = _examples(project, list(batch.suggestions))
    # A loop may repeat questions later, and a table that grows needs the column from its first rows on.
    written_number = batch.number if batch.repeats or project.setting("target") else None
    waiting = set(map(state.id, state.waiting(batch)))
    folders = []
    for name, items in zip(part_names(batch.number, len(hands)), hands, strict=True):
        asks = asks_of(project, batch, items)
        questions = _questions(project, batch, asks, side)
        data = _sheet_data(project, name, asks, questions, examples, written_number)
        title = f"Batch {name}" + ("" if batch.kind == "query" else f": {batch.kind}")
        files = {
            "labels.csv": _blank_table(questions, written_number),
            SHEET_FILE: with_added(render_page(title, data, is_sheet=True).encode(), state, batch),
            "label-studio.json": tasks_json(questions, root.name, written_number).encode(),
            "label-studio.xml": config_xml(classes).encode(),
        }
        still_open = [question for question in questions if question.id in waiting]
        if batch.kind in BLOCKING and len(still_open) < len(questions):
            files[OPEN_FILE] = _blank_table(still_open, written_number)
        files |= {_picture_file(question): question.jpeg for question in questions if not question.path}
        folders.append(part_folder(project, name))
        for file, content in files.items():
            write_unless_edited(project, folders[-1] / file, content)
    return folders


def _deal(project: Project, state: State, batch: Batch, parts: int | None) -> list[list[int]]:
    """The items of each part. A new split deals out the open questions, and from then on each stays in its part."""
    present = [item for item in batch.suggestions if item in state.paths]
    require(present, f"The images of batch {batch.number} are gone. Run: {project.command('next')}")
    parts = parts or batch.parts
    deal = project.store.deal(batch.number)
    if parts != batch.parts or not deal:
        items = present if parts in (1, batch.parts) else state.waiting(batch) or present
        parts = min(parts, len(items))
        deal = {item: place % parts for place, item in enumerate(items)}
        project.store.set_deal(batch.number, parts, deal)
    latecomers = [item for item in state.waiting(batch) if item not in deal]  # back in the folder, or undone
    deal |= dict.fromkeys(present if parts == 1 else latecomers, 0)
    return [[item for item in present if deal.get(item) == part] for part in range(parts)]


def _questions(project: Project, batch: Batch, asks: list[Ask], side: int) -> list[Question]:
    state = State.of(project)
    files = picture_files(project, [ask.item for ask in asks])
    jpegs = progress(parallel_map(lambda file: file.jpeg(side), files), "Pictures", total=len(files))
    return [
        Question(
            id=state.id(ask.item),
            path=ask.path,
            jpeg=jpeg,
            suggestion=state.classes.names[ask.suggestion] if ask.suggestion else None,
            confidence=batch.confidences.get(ask.item),
        )
        for ask, jpeg in zip(asks, jpegs, strict=True)
    ]


def _examples(project: Project, asked: list[int]) -> dict[int, dict[int, str]]:
    """The pictures of a few items of each class. One that cannot be read is no reason to withhold a batch."""

    def picture(file: PictureFile) -> str | None:
        try:
            return data_url(file.jpeg(EXAMPLE_SIDE))
        except InputError:
            return None

    by_class = class_examples(project, asked)
    most = max(1, MOST_EXAMPLES // max(1, len(by_class)))
    chosen = {item: label for label, items in by_class.items() for item in items[:most]}
    examples: dict[int, dict[int, str]] = {label: {} for label in State.of(project).classes.names}
    for item, url in zip(chosen, parallel_map(picture, picture_files(project, list(chosen))), strict=True):
        if url:
            examples[chosen[item]][item] = url
    return examples


def _picture_file(question: Question) -> str:
    return f"pictures/{question.id}.jpg"


def _blank_table(questions: list[Question], batch: int | None) -> bytes:
    header = ["id", "path" if all(question.path for question in questions) else "picture", "label"]
    rows = [[question.id, question.path or _picture_file(question), ""] for question in questions]
    if batch:
        header.append(BATCH_COLUMN)
        rows = [[*row, str(batch)] for row in rows]
    return csv_text([header, *rows]).encode()


def _sheet_data(
    project: Project,
    name: str,
    asks: list[Ask],
    questions: list[Question],
    examples: dict[int, dict[int, str]],
    batch: int | None,
) -> dict[str, Any]:
    """A sheet knows a class by its name. It may be mailed, so it names the project's folder without its place."""
    state = State.of(project)
    names = state.classes.names
    pictures = {item: url for of_class in examples.values() for item, url in of_class.items()}
    pictures |= {ask.item: data_url(question.jpeg) for ask, question in zip(asks, questions, strict=True)}
    by = ["--by", "NAME"] if "/" in name else []
    return {
        "code": state.code,
        "name": name,
        "file": saved_name(name),
        "command": command_line(Path(project.folder.resolve().name), "add", saved_name(name), *by),
        "classes": [{"id": names[label], "name": names[label], "examples": list(examples[label])} for label in names],
        "lastRenamed": state.classes.last_renamed,
        "markColumn": SHEET_COLUMN,
        "lastColumns": {BATCH_COLUMN: str(batch)} if batch else {},
        "formulaStart": FORMULA_START,
        "pictures": pictures,
        "questions": [
            asdict(ask)
            | {"id": question.id, "suggestion": question.suggestion, "disputed": [names[each] for each in ask.disputed]}
            for ask, question in zip(asks, questions, strict=True)
        ],
    }
