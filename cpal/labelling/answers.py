"""Check a whole file of answers, and then record it."""

import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

from cpal.errors import InputError, require, suggest
from cpal.labelling.classes import CANT_TELL, Classes, add_classes, fold
from cpal.labelling.label_files import Row, read_rows
from cpal.labelling.project import ID, Project
from cpal.labelling.state import State
from cpal.writing import unescape

Answers = dict[tuple[int, str], int | None]
"""The class that each person gives each item."""


def add_answers(project: Project, path: Path, by: str = "", new_classes: bool = False, resolve: bool = False) -> str:
    """All of the file is recorded, or none of it. Returns what happened, in words."""
    try:
        rows = read_rows(path.expanduser())
        with project.transaction():
            state = State.read(project)
            finder = _Finder(project, state)
            answered = [(row, item) for row in rows if (item := finder.item(row)) and _is_answer(row)]
            classes = state.classes
            unknown = [unescape(row.label) for row, _ in answered if not _is_known(row.label, classes)]
            added = add_classes(project, unknown) if new_classes else []
            answers = _gather(answered, Classes.of(project), fold(by), resolve)
            counts = _record(project, state, answers, resolve, path.name)
            conflicts = State.read(project).conflicts & {item for item, _ in answers}
    except InputError as error:
        raise InputError(f"{path}: {error} Nothing was added.") from None
    counts["blank"] = sum(bool(row.id or row.path) and not row.label for row in rows)
    counts["model"] = sum(bool(row.label) and not _is_answer(row) for row in rows)
    return _report(project, counts, added, len(conflicts))


class _Finder:
    """Finds a row's item by its id, or else by its path."""

    def __init__(self, project: Project, state: State) -> None:
        self.code, [(self.last,)] = state.code, project.rows("SELECT max(id) FROM items")
        self.roots = [plain_path(str(each)) + "/" for each in (project.find_images(), *project.setting("images"))]
        self.files = {plain_path(path): item for path, item in state.files.items()}
        self.present = state.paths
        self.loosely: dict[str, set[int]] = defaultdict(set)
        for path, item in self.files.items():
            self.loosely[path.casefold()].add(item)

    def item(self, row: Row) -> int | None:
        match = ID.fullmatch(fold(row.id).lstrip("'"))
        if match:
            require(match[1] == self.code, f"{row.place} has the id {row.id}, which belongs to another project.")
            item = int(match[2])
            require(0 < item <= self.last, f"{row.place} has the id {row.id}, which no image has. Restore it.")
            # A path may have passed to another picture since, so only a picture that still has a file is compared.
            beside = self.files.get(plain_path(unescape(row.path)), item) if item in self.present else item
            require(
                beside == item or not _is_answer(row),
                f"{row.place} has the id of one image and the path of another. Was one column sorted alone? "
                "If the files were renamed instead, delete the path column.",
            )
            return item
        if not _is_answer(row):
            return None
        require(row.path, f"{row.place} has a label, but {row.id!r} is not an id of this project and it has no path.")
        paths = [plain_path(each) for each in (unescape(row.path), row.path)]
        paths += [paths[0].removeprefix(root) for root in self.roots]
        exact = [{self.files[path]} for path in paths if path in self.files]
        found = next(iter(exact or [each for path in paths if (each := self.loosely.get(path.casefold()))]), set())
        if len(found) != 1:
            near = [path for path in self.files if path.endswith(paths[0][-6:])][:1000]
            hint = suggest(paths[0], near) if near else ""
            hint = (
                hint
                if hint.startswith("Did")
                else "Give its path below the image folder, or run cpal init if it is new."
            )
            raise InputError(f"{row.place}: {row.path} is not an image of this project. {hint}")
        return min(found)


def plain_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./")


def _is_answer(row: Row) -> bool:
    """The model's own labels in an export must never come back as a person's."""
    return bool(row.label) and fold(row.source) != "model"


def _is_known(label: str, classes: Classes) -> bool:
    return fold(label) == CANT_TELL or classes.find(label) is not None


def _class_of(row: Row, classes: Classes) -> int | None:
    if fold(row.label) == CANT_TELL:
        return None
    if (found := classes.find(row.label) or classes.find_number(row.label)) is None:
        hint = classes.nearest(row.label.casefold())
        raise InputError(f"{row.place}: {row.label[:80]!r} is not a class. {hint} --new-classes accepts it.")
    return found


def _gather(answered: list[tuple[Row, int]], classes: Classes, person: str, resolve: bool) -> Answers:
    """Where one file disagrees with itself, by annotator or by copy of an image, each voice counts as a person."""
    voices: dict[int, dict[str, tuple[Row, int | None]]] = defaultdict(dict)
    for row, item in sorted(answered, key=lambda pair: pair[0].time):
        label = _class_of(row, classes)
        voice = f"annotator {row.annotator}" if row.annotator else "" if ID.search(fold(row.id)) else row.path
        first, earlier = voices[item].get(voice, (row, label))
        require(
            earlier == label or first.time < row.time, f"{first.place} and {row.place} label one image differently."
        )
        voices[item][voice] = row, label
    answers: Answers = {}
    for item, each in voices.items():
        named = {label for _, label in each.values() if label}
        if len(named) > 1:
            require(not resolve, f"{' and '.join(row.place for row, _ in each.values())} disagree, so resolve nothing.")
            answers |= {(item, voice or person): label for voice, (_, label) in each.items()}
        else:
            answers[item, person] = min(named, default=None)
    return answers


def _record(project: Project, state: State, answers: Answers, resolve: bool, source: str) -> Counter[str]:
    history = project.rows("SELECT item, person, class FROM answers")
    heard = {(item, person, state.classes.now.get(label)) for item, person, label in history}
    counts, rows = Counter[str](), []
    for (item, person), label in answers.items():
        said = state.said.get(item, {})
        current = set(said.values()) == {label} if resolve else person in said and said[person] == label
        if current or (not resolve and (item, person, label) in heard):
            counts["already known" if current or state.labels.get(item, 0) == label else "outdated"] += 1
        else:
            changed = bool(said) if resolve else person in said
            counts["corrected" if changed else "new" if label else "can't tell"] += 1
            rows.append((item, label, person, resolve, ascii(source)[1:-1]))
    project.db.executemany("INSERT INTO answers (item, class, person, final, source) VALUES (?, ?, ?, ?, ?)", rows)
    return counts


def _report(project: Project, counts: Counter[str], added: list[str], conflicts: int) -> str:
    kinds = ("new", "corrected", "can't tell", "already known", "outdated", "blank")
    lines = ["Labels: " + ", ".join(f"{counts[kind]} {kind}" for kind in kinds if counts[kind] or kind == "new") + "."]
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
