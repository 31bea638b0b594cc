"""Read answers from Label Studio's JSON and JSON-MIN exports."""

import json
from dataclasses import replace
from typing import Any

from cpal.errors import InputError, require
from cpal.labelling.classes import CANT_TELL, canonical, tidy
from cpal.labelling.columns import find_columns, is_image
from cpal.labelling.label_studio import BATCH_KEY, CONTROL, ID_KEY
from cpal.labelling.rows import Row, cell_text

Task = dict[str, Any]


def task_rows(text: str) -> list[Row]:
    try:
        tasks = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not whole JSON ({error}). Export it again.") from None
    if not isinstance(tasks, list):
        tasks = [tasks]
    try:
        if any("data" in task for task in tasks):
            return _json_rows(tasks)
        return _json_min_rows(tasks)
    except AttributeError, KeyError, TypeError:
        raise InputError("it is not a Label Studio export.") from None


def _place(task: Task, number: int) -> str:
    return f"task {task.get('id', number)}"


def _json_min_rows(records: list[Task]) -> list[Row]:
    """These are the rows of the CSV export, without their empty cells."""
    if not records:
        return []
    example = {key: value for record in records for key, value in record.items()}
    keys = list(example)
    columns = find_columns(keys, [cell_text(value) for value in example.values()])
    if columns is None:
        raise InputError("it is not a Label Studio export, or it has no labels.")
    rows = []
    for number, record in enumerate(records, 1):
        place = _place(record, number)
        values = {field: record.get(keys[column]) for field, column in columns.items()}
        value = values.pop("label", None)
        label = _single_label(_listed(value["choices"] if isinstance(value, dict) else value), place)
        rows.append(Row.of(place, label, {field: cell_text(value) for field, value in values.items()}))
    return rows


def _json_rows(tasks: list[Task]) -> list[Row]:
    control = _control(tasks)
    rows = []
    for number, task in enumerate(tasks, 1):
        rows += _rows_of_task(task, _place(task, number), control)
    return rows


def _control(tasks: list[Task]) -> str:
    """The name of the Choices tag that holds the class: cpal's own, or else the only one."""
    annotations = [annotation for task in tasks for annotation in _annotations(task) if not _is_skip(annotation)]
    names = {name for annotation in annotations for name, _ in _choices(annotation)}
    if CONTROL in names or not names:
        return CONTROL
    require(len(names) == 1, f"the label may be in {' or '.join(sorted(names))}. Rename the right one to {CONTROL}.")
    return names.pop()


def _rows_of_task(task: Task, place: str, control: str) -> list[Row]:
    """A row for each annotation with a label, or else a single one."""
    data = task["data"]
    blank = Row(place, id=cell_text(data.get(ID_KEY)), path=_image(data), batch=cell_text(data.get(BATCH_KEY)))
    require(blank.id or blank.path, f"{place} has no {ID_KEY}, and no single image.")
    annotations = _annotations(task)
    rows = [_annotated(blank, annotation, control) for annotation in annotations if not _is_skip(annotation)]
    labelled = [row for row in rows if row.label]
    skips = [replace(_signed(blank, annotation), label=CANT_TELL) for annotation in annotations if _is_skip(annotation)]
    return labelled or sorted(skips, key=lambda row: row.created)[:1] or [blank]


def _image(data: dict[str, Any]) -> str:
    images = [value for value in data.values() if is_image(value)]
    if "image" not in data and len(images) == 1:
        return images[0]
    return cell_text(data.get("image"))


def _annotated(blank: Row, annotation: Task, control: str) -> Row:
    choices = [choice for name, choice in _choices(annotation) if name == control]
    return replace(_signed(blank, annotation), label=_single_label(choices, blank.place))


def _signed(blank: Row, annotation: Task) -> Row:
    person = annotation.get("completed_by")
    if isinstance(person, dict):
        person = person.get("id")
    return replace(
        blank,
        annotator=cell_text(person),
        created=cell_text(annotation.get("created_at")),
        time=cell_text(annotation.get("updated_at")),
    )


def _annotations(task: Task) -> list[Task]:
    return task.get("annotations") or task.get("completions") or []


def _is_skip(annotation: Task) -> bool:
    return bool(annotation.get("was_cancelled") or annotation.get("skipped"))


def _choices(annotation: Task) -> list[tuple[str, Any]]:
    """Each choice, after the name of its tag."""
    return [
        (canonical(cell_text(result.get("from_name"))), choice)
        for result in annotation.get("result") or ()
        for choice in _listed(result.get("value", {}).get("choices", []))
    ]


def _listed(choices: Any) -> list[Any]:
    return choices if isinstance(choices, list) else [choices]


def _single_label(choices: list[Any], place: str) -> str:
    require(len(choices) <= 1, f"{place} has several labels. Keep one.")
    return tidy(cell_text(choices[0])) if choices else ""
