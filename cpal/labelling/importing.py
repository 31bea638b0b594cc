"""Turn a file of labels into answers, and record all of them or none."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from cpal.errors import InputError, require
from cpal.labelling.answer import Answer, Origin
from cpal.labelling.changed_files import ChangedRows, changed_rows
from cpal.labelling.classes import CANT_TELL, Classes, Names, add_classes, canonical
from cpal.labelling.exports_added import edited_model_rows, require_not_a_stripped_export
from cpal.labelling.judging import record_and_judge
from cpal.labelling.label_files import parse_rows, read_content
from cpal.labelling.origins import LabelFile, register_file, remember_said
from cpal.labelling.project import Project
from cpal.labelling.recording import Recorded
from cpal.labelling.row_classes import NameReader, class_of, other_meaning
from cpal.labelling.row_items import ItemFinder
from cpal.labelling.rows import Row
from cpal.labelling.state import ASKED_AGAIN, BLOCKING, State
from cpal.writing import unescape


class Reading(NamedTuple):
    """How a name was read that a class has given up."""

    name: str
    taken: str
    """The class that it was taken for, by its name of today."""
    other: str | None
    """Another class that has the name, or has had it."""


@dataclass(frozen=True)
class Imported:
    """What became of a file's rows."""

    file: Path
    recorded: Recorded
    new_classes: list[str]
    blank: int
    """How many rows name an image, and give no label."""
    from_model: int
    """How many rows were ignored, since their source is the model."""
    edited: list[str]
    """The paths of those of them whose label is no longer the model's."""
    readings: list[Reading]
    changed: ChangedRows


@dataclass(frozen=True)
class Entry:
    """A row that is an answer."""

    row: Row
    item: int
    batch: int | None
    origin: Origin
    label: int | None

    @property
    def is_plain(self) -> bool:
        """Nothing in its row says who gave the label."""
        return not (self.row.is_exported or self.row.cpal_id or self.row.annotator)


def import_file(
    project: Project, path: Path, by: str, new_classes: bool, resolve: bool, names: Names | None = None
) -> Imported:
    """See `Session.record_file`."""
    path = path.expanduser()
    try:
        content = read_content(path)
        rows = parse_rows(content)
        with project.transaction():
            file = register_file(project, path, content)
            if names:  # the same rows may then say something else
                file = replace(file, was_added=False)
            found = _with_items(project, rows)
            entries = _entries(project, found, file, NameReader(project, path, names))
            added = _add_classes(project, entries) if new_classes else []
            classes = Classes.of(project)
            entries = [replace(entry, label=entry.label or class_of(entry.row, classes)) for entry in entries]
            if not by:
                require_not_a_stripped_export(
                    project, [(entry.item, entry.label) for entry in entries if entry.is_plain]
                )
            answers = _gather(entries, canonical(by), resolve)
            edited = edited_model_rows(project, found)
            changed = changed_rows(project, [(entry.row, entry.item) for entry in entries])
            recorded = record_and_judge(project, answers, resolve, source=str(path.resolve()))
            remember_said(project, answers)
    except InputError as error:
        raise InputError(f"{path}: {error} Nothing was added.") from None
    blank = sum(1 for row, _ in found if not row.label)
    from_model = sum(1 for row in rows if row.label and not row.is_answer)
    return Imported(
        path, recorded, added, blank, from_model, edited, [] if names else _readings(entries, classes), changed
    )


def _with_items(project: Project, rows: list[Row]) -> list[tuple[Row, int]]:
    """The rows that name an image, blank ones too, each with its item."""
    finder = ItemFinder(project, State.of(project))
    return [(row, item) for row in rows if (item := finder.find(row))]


def _entries(project: Project, found: list[tuple[Row, int]], file: LabelFile, reader: NameReader) -> list[Entry]:
    """Only those that use a name in a settled sense have their label yet."""
    batches = _named_batches(project, found)
    may_imply = not any(batches) and _may_be_a_reply(file, [row for row, _ in found])
    implied_batch = _implied_batch(project, {item for _, item in found}) if may_imply else None
    if not any(batches):
        batches = _batches_of_later_rows(project, found)
    entries = []
    for (row, item), batch in zip(found, batches, strict=True):
        if row.is_answer:
            origin = file.origin(row, batch)
            label = reader.settled_class(row, item, origin, file.time_of(row))
            entries.append(Entry(row, item, batch or implied_batch, origin, label))
    return entries


def _named_batches(project: Project, found: list[tuple[Row, int]]) -> list[int | None]:
    """The batch that each row names. A person's own column of that name seldom names one that asked about the item."""
    numbers = [_batch_number(row) for row, _ in found]
    asked = {number: project.store.questions(number) for number in set(numbers) if number}
    return [
        number if number and item in asked[number] else None for number, (_, item) in zip(numbers, found, strict=True)
    ]


def _batches_of_later_rows(project: Project, found: list[tuple[Row, int]]) -> list[int | None]:
    """In a table that has grown batch by batch, an image's second row answers its second question, and so on."""
    asked_again: dict[int, list[int]] = defaultdict(list)
    for guess in project.store.guesses().values():
        if guess.role in ASKED_AGAIN:
            asked_again[guess.item].append(guess.batch)
    places: dict[tuple[int, str], list[int]] = defaultdict(list)
    for place, (row, item) in enumerate(found):
        if not row.annotator:
            places[item, _labeller(row)].append(place)
    batches: list[int | None] = [None] * len(found)
    for (item, _), (_first, *later) in places.items():
        for place, batch in zip(later, asked_again.get(item, []), strict=False):
            batches[place] = batch
    return batches


def _batch_number(row: Row) -> int | None:
    number = re.fullmatch(r"'?(\d{1,9})([.,]0+)?", row.batch)
    return int(number[1]) if number else None


def _may_be_a_reply(file: LabelFile, rows: list[Row]) -> bool:
    """To a batch that it does not name. A sheet names any that asks again, and an export shows the earlier answers."""
    return not file.was_added and not any(row.sheet or row.is_exported for row in rows)


def _implied_batch(project: Project, items: set[int]) -> int | None:
    """The latest review or the latest to finish, if the file holds nothing else."""
    numbers = filter(None, [project.store.last_batch(["suspects", "conflicts"]), project.store.last_batch(BLOCKING)])
    return max((number for number in numbers if items <= project.store.questions(number).keys()), default=None)


def _add_classes(project: Project, entries: list[Entry]) -> list[str]:
    classes = Classes.of(project)
    texts = dict.fromkeys(entry.row.label for entry in entries if not entry.label)
    unknown = [text for text in texts if canonical(text) != CANT_TELL and classes.find_current(text) is None]
    return add_classes(project, [unescape(text) for text in unknown])


def _readings(entries: list[Entry], classes: Classes) -> list[Reading]:
    """A sheet says which names it showed, so where it uses those of today there is nothing to tell."""
    readings = []
    for text, label, is_sheet in dict.fromkeys((each.row.label, each.label, each.origin.is_sheet) for each in entries):
        spelling = classes.spelling(text)
        if not label or spelling not in classes.former:
            continue
        other = other_meaning(text, label, classes)
        is_todays_name = canonical(classes.names[label]) == spelling
        if not is_todays_name or (other and not is_sheet):
            readings.append(Reading(spelling, classes.names[label], classes.names[other] if other else None))
    return list(dict.fromkeys(readings))


def _labeller(row: Row) -> str:
    """Who a row speaks for within its file: its annotator, or else its path if it has no id, or else nobody."""
    if row.annotator:
        return f"annotator {row.annotator}"
    return "" if row.cpal_id else row.path


def _gather(entries: list[Entry], person: str, resolve: bool) -> list[Answer]:
    """The file's answer to each question, in the order of the batches."""
    latest: dict[tuple[int | None, int], dict[str, Entry]] = defaultdict(dict)
    for entry in sorted(entries, key=lambda entry: (entry.batch or 0, entry.row.time)):
        by_labeller = latest[entry.batch, entry.item]
        labeller = _labeller(entry.row)
        if earlier := by_labeller.get(labeller):
            require(
                earlier.label == entry.label or earlier.row.time < entry.row.time,
                f"{earlier.row.place} and {entry.row.place} label one image differently.",
            )
        by_labeller[labeller] = entry
    return [answer for by_labeller in latest.values() for answer in _answers_to_question(by_labeller, person, resolve)]


def _answers_to_question(by_labeller: dict[str, Entry], person: str, resolve: bool) -> list[Answer]:
    """One, unless annotators disagree or copies of a picture got different labels. Then each counts as a person."""
    with_class = [entry for entry in by_labeller.values() if entry.label]
    if len({entry.label for entry in with_class}) > 1:
        places = " and ".join(entry.row.place for entry in by_labeller.values())
        require(not resolve, f"{places} disagree, so resolve nothing.")
        return [_answer(entry, labeller or person) for labeller, entry in by_labeller.items()]
    first = min(with_class or by_labeller.values(), key=lambda entry: entry.row.created)  # the same in each export
    return [_answer(first, person)]


def _answer(entry: Entry, person: str) -> Answer:
    return Answer(entry.item, entry.label, person, entry.batch, blind=not entry.row.is_exported, origin=entry.origin)
