"""`cpal add`: check a whole file of answers, and then record it."""

import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

from cpal.errors import InputError, require, suggest
from cpal.labelling.classes import CANT_TELL, Classes, add_classes, canonical
from cpal.labelling.label_files import Row, read_rows
from cpal.labelling.project import ID, Project
from cpal.labelling.state import State
from cpal.writing import unescape

Answers = dict[tuple[int, str], int | None]
"""The class for each (item, person); None is "can't tell"."""
MAX_HINT_CANDIDATES = 1000
"""How many paths are compared with a misspelt one."""


def add_answers(project: Project, path: Path, by: str = "", new_classes: bool = False, resolve: bool = False) -> str:
    """Record all of a file of labels, or none of it.

    Args:
        project: an open project.
        path: a CSV, a workbook or a Label Studio export.
        by: the person who labelled it.
        new_classes: accept unknown labels as new classes.
        resolve: let these answers replace everyone's earlier ones.

    Returns:
        A summary for the person.
    """
    try:
        rows = read_rows(path.expanduser())
        with project.transaction():
            state = State.of(project)
            finder = _ItemFinder(project, state)
            answered = []
            for row in rows:
                item = finder.find(row)
                if item and _is_answer(row):
                    answered.append((row, item))
            unknown = [unescape(row.label) for row, _ in answered if not _is_known(row.label, state.classes)]
            added = add_classes(project, unknown) if new_classes else []
            answers = _gather(answered, Classes.of(project), canonical(by), resolve)
            counts = _record(project, state, answers, resolve, path.name)
            conflicts = State.of(project).conflicts & {item for item, _ in answers}
    except InputError as error:
        raise InputError(f"{path}: {error} Nothing was added.") from None
    counts["blank"] = sum(1 for row in rows if (row.id or row.path) and not row.label)
    counts["model"] = sum(1 for row in rows if row.label and not _is_answer(row))
    return _report(project, counts, added, len(conflicts))


class _ItemFinder:
    """Finds a row's item by its id, or else by its path."""

    def __init__(self, project: Project, state: State) -> None:
        self.code = state.code
        self.last_item = project.store.last_item()
        image_folders = [project.find_images(), *project.setting("images")]
        self.roots = [canonical_path(str(folder)) + "/" for folder in image_folders]
        self.item_of_path = {canonical_path(path): item for path, item in state.files.items()}
        self.items_with_files = state.paths
        self.items_of_caseless_path: dict[str, set[int]] = defaultdict(set)
        for path, item in self.item_of_path.items():
            self.items_of_caseless_path[path.casefold()].add(item)

    def find(self, row: Row) -> int | None:
        """None for a row with neither an id nor an answer."""
        match = ID.fullmatch(canonical(row.id).lstrip("'"))
        if match:
            return self._by_id(row, code=match[1], item=int(match[2]))
        return self._by_path(row) if _is_answer(row) else None

    def _by_id(self, row: Row, code: str, item: int) -> int:
        require(code == self.code, f"{row.place} has the id {row.id}, which belongs to another project.")
        require(0 < item <= self.last_item, f"{row.place} has the id {row.id}, which no image has. Restore it.")
        # A path may have passed to another picture since, so only a picture that still has a file is compared.
        if _is_answer(row) and item in self.items_with_files:
            item_at_path = self.item_of_path.get(canonical_path(unescape(row.path)))
            require(
                item_at_path in (None, item),
                f"{row.place} has the id of one image and the path of another. Was one column sorted alone? "
                "If the files were renamed instead, delete the path column.",
            )
        return item

    def _by_path(self, row: Row) -> int:
        require(row.path, f"{row.place} has a label, but {row.id!r} is not an id of this project and it has no path.")
        path = canonical_path(unescape(row.path))
        spellings = [path, canonical_path(row.path), *(path.removeprefix(root) for root in self.roots)]
        items = self._matching_items(spellings)
        if len(items) != 1:
            raise InputError(f"{row.place}: {row.path} is not an image of this project. {self._hint(path)}")
        [item] = items
        return item

    def _matching_items(self, spellings: list[str]) -> set[int]:
        """Those of the first spelling that matches exactly, or else of the first that matches in any letter case."""
        for path in spellings:
            if path in self.item_of_path:
                return {self.item_of_path[path]}
        for path in spellings:
            if path.casefold() in self.items_of_caseless_path:
                return self.items_of_caseless_path[path.casefold()]
        return set()

    def _hint(self, path: str) -> str:
        ending = path[-6:]  # the suffix, and the end of the name
        candidates = [known for known in self.item_of_path if known.endswith(ending)]
        hint = suggest(path, candidates[:MAX_HINT_CANDIDATES]) if candidates else ""
        if hint.startswith("Did you mean"):
            return hint
        return "Give its path below the image folder, or run cpal init if it is new."


def canonical_path(path: str) -> str:
    """Equal for the spellings of one path on different systems."""
    return unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./")


def _is_answer(row: Row) -> bool:
    """The model's own labels in an export must never come back as a person's."""
    return bool(row.label) and canonical(row.source) != "model"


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


def _gather(answered: list[tuple[Row, int]], classes: Classes, person: str, resolve: bool) -> Answers:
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
    answers: Answers = {}
    for item, by_labeller in latest.items():
        named_classes = {label for _, label in by_labeller.values() if label}
        if len(named_classes) > 1:
            places = " and ".join(row.place for row, _ in by_labeller.values())
            require(not resolve, f"{places} disagree, so resolve nothing.")
            for labeller, (_, label) in by_labeller.items():
                answers[item, labeller or person] = label
        else:
            answers[item, person] = min(named_classes, default=None)
    return answers


def _record(project: Project, state: State, answers: Answers, resolve: bool, file_name: str) -> Counter[str]:
    """Store the answers that are news, and count all of them by kind."""
    ever_given = {(row.item, row.person, state.classes.current(row.label)) for row in project.store.answers()}
    source = ascii(file_name)[1:-1]  # escaped, since a name need not be Unicode, and without the quotation marks
    counts: Counter[str] = Counter()
    rows = []
    for (item, person), label in answers.items():
        standing = state.answers.get(item, {})
        if resolve:
            is_current = set(standing.values()) == {label}
            is_correction = bool(standing)
        else:
            is_current = person in standing and standing[person] == label
            is_correction = person in standing
        if is_current:
            counts["already known"] += 1
        elif not resolve and (item, person, label) in ever_given:
            agrees_with_label = item in state.labels and state.labels[item] == label
            counts["already known" if agrees_with_label else "outdated"] += 1
        else:
            rows.append((item, label, person))
            if is_correction:
                counts["corrected"] += 1
            else:
                counts["new" if label else "can't tell"] += 1
    project.store.add_answers(rows, resolve, source)
    return counts


def _report(project: Project, counts: Counter[str], added: list[str], conflicts: int) -> str:
    kinds = ("new", "corrected", "can't tell", "already known", "outdated", "blank")
    shown = [f"{counts[kind]} {kind}" for kind in kinds if counts[kind] or kind == "new"]
    lines = [f"Labels: {', '.join(shown)}."]
    if added:
        lines.append(f"New classes: {', '.join(added)}.")
    if counts["outdated"]:
        lines.append("Outdated rows were added before and corrected since. To go back to them, use --resolve.")
    if counts["model"]:
        lines.append(
            f"{counts['model']} rows with the source model were ignored. To add one, set its source to person."
        )
    if conflicts:
        lines.append(f"{conflicts} in conflict, and left out until settled: {project.command('next', '--conflicts')}")
    return "\n".join(lines)
