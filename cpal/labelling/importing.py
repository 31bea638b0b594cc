"""Turn a file of labels into answers, and record all of them or none."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from cpal.errors import InputError, require
from cpal.labelling.changed_files import ChangedRows, changed_rows
from cpal.labelling.classes import CANT_TELL, Classes, add_classes, canonical
from cpal.labelling.label_files import Row, read_rows
from cpal.labelling.project import ID, Project
from cpal.labelling.recording import Answer, Recorded, record_answers
from cpal.labelling.row_items import ItemFinder
from cpal.labelling.state import State
from cpal.writing import unescape


@dataclass(frozen=True)
class Imported:
    """What became of a file's rows."""

    recorded: Recorded
    new_classes: list[str]
    blank: int
    """How many rows name an image, and give no label."""
    from_model: int
    """How many rows were ignored, since their source is the model."""
    changed: ChangedRows


def import_file(project: Project, path: Path, by: str, new_classes: bool, resolve: bool) -> Imported:
    """See `Session.record_file`."""
    try:
        rows = read_rows(path.expanduser())
        with project.transaction():
            state = State.of(project)
            answered = _answered_rows(rows, ItemFinder(project, state))
            unknown = [unescape(row.label) for row, _ in answered if not _is_known(row.label, state.classes)]
            added = add_classes(project, unknown) if new_classes else []
            answers = _gather(answered, Classes.of(project), canonical(by), resolve)
            changed = changed_rows(project, state, answered)
            recorded = record_answers(project, answers, resolve, source=path.name)
    except InputError as error:
        raise InputError(f"{path}: {error} Nothing was added.") from None
    blank = sum(1 for row in rows if (row.id or row.path) and not row.label)
    from_model = sum(1 for row in rows if row.label and not row.is_answer)
    return Imported(recorded, added, blank, from_model, changed)


def _answered_rows(rows: list[Row], finder: ItemFinder) -> list[tuple[Row, int]]:
    """The rows that are answers, each with its item. The ids of the others are checked too."""
    found = [(row, finder.find(row)) for row in rows]
    return [(row, item) for row, item in found if item and row.is_answer]


def _is_known(label: str, classes: Classes) -> bool:
    return canonical(label) == CANT_TELL or classes.find(label) is not None


def _class_of(row: Row, classes: Classes) -> int | None:
    if canonical(row.label) == CANT_TELL:
        return None
    found = classes.find(row.label) or classes.find_number(row.label)
    if found is None:
        hint = classes.nearest(row.label.casefold())
        raise InputError(f"{row.place}: {row.label[:80]!r} is not a class. {hint} --new-classes accepts it.")
    return found


def _labeller(row: Row) -> str:
    """Who a row speaks for within its file: its annotator, or else its path if it has no id, or else nobody."""
    if row.annotator:
        return f"annotator {row.annotator}"
    if ID.search(canonical(row.id)):
        return ""
    return row.path


def _gather(answered: list[tuple[Row, int]], classes: Classes, person: str, resolve: bool) -> list[Answer]:
    """The file's answer on each item, given to `person`.

    Where annotators disagree, or copies of one picture got different labels, each counts as a person of its own.
    """
    latest: dict[int, dict[str, tuple[Row, int | None]]] = defaultdict(dict)
    for row, item in sorted(answered, key=lambda pair: pair[0].time):
        label = _class_of(row, classes)
        labeller = _labeller(row)
        if labeller in latest[item]:
            earlier_row, earlier_label = latest[item][labeller]
            require(
                earlier_label == label or earlier_row.time < row.time,
                f"{earlier_row.place} and {row.place} label one image differently.",
            )
        latest[item][labeller] = (row, label)
    answers = []
    for item, by_labeller in latest.items():
        named_classes = {label for _, label in by_labeller.values() if label}
        if len(named_classes) > 1:
            places = " and ".join(row.place for row, _ in by_labeller.values())
            require(not resolve, f"{places} disagree, so resolve nothing.")
            for labeller, (_, label) in by_labeller.items():
                answers.append(Answer(item, label, labeller or person))
        else:
            answers.append(Answer(item, min(named_classes, default=None), person))
    return answers
