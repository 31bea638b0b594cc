"""`cpal init --labels-from-folders`: the first folder of a file's path names its class.

The project remembers what the folders said, and takes only what has changed since as an answer.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

from cpal.errors import InputError, require
from cpal.labelling.class_folders import folder_name
from cpal.labelling.classes import MAX_CLASSES, Classes, add_classes, canonical, checked_name
from cpal.labelling.judging import judging
from cpal.labelling.project import Project
from cpal.labelling.state import State

SOURCE = "folders"
Effect = Literal["new", "corrected", "contested"]


@dataclass(frozen=True)
class FolderLabels:
    """It counts items, but for `loose`."""

    new: int
    corrected: int
    """Moved to another folder."""
    overruled: int
    """Corrected in cpal since they were put in their folder, and left so."""
    conflicts: int
    """Their copies lie in several folders, or their folder contradicts an earlier answer."""
    loose: int
    """How many files lie in no folder."""
    unusable: list[str]
    """The folders whose names cannot be classes."""


def class_names(paths: Iterable[str]) -> dict[str, str]:
    """The class that each first folder names, if it can name one.

    >>> class_names(["a%2Fb/1.png", "5%20/deep/2.png", "%3F/3.png", "4.png"])
    {'5%20': '5%20', 'a%2Fb': 'a/b'}
    """
    names = {}
    folders: dict[str, str] = {}
    for folder in sorted(set(map(_folder, paths))):
        is_encoded = folder_name(unquote(folder)) == folder  # as `cpal export --folders` writes it
        try:
            names[folder] = checked_name(unquote(folder) if is_encoded else folder)
        except InputError:
            continue
        twin = folders.setdefault(canonical(names[folder]), folder)
        require(twin == folder, f"The folders {twin!r} and {folder!r} would be one class. Join them, or rename one.")
    require(len(names) <= MAX_CLASSES, f"There are {len(names)} folders, but a project holds {MAX_CLASSES} classes.")
    return names


def _folder(path: str) -> str:
    folder, slash, _ = path.partition("/")
    return folder if slash else ""


def add_folder_classes(project: Project, names: dict[str, str]) -> list[str]:
    """Add a class for each folder that has none, and return their names. One that was renamed keeps its folder."""
    exported = set(map(folder_name, Classes.of(project).names.values()))
    known = exported | _remembered(project).keys()
    return add_classes(project, [name for folder, name in names.items() if folder not in known])


def record_folder_labels(project: Project, names: dict[str, str]) -> FolderLabels:
    """Give each item the class of its folder. `names` comes from `class_names`."""
    with project.transaction():
        state = State.of(project)
        before = {folder: state.classes.current_id[label] for folder, label in _remembered(project).items()}
        now = _folder_classes(state, names, before)
        places = _places(state, now)
        said = _said_before(project, state)
        # A folder that was renamed moves all its files, which says nothing about any one of them.
        emptied = set(before.values()) - set(now.values())
        made = set(now.values()) - set(before.values())
        answers: dict[Effect, list[tuple[int, int | None, str]]] = defaultdict(list)
        for item, paths in places.items():
            old = said.get(item, set())
            effect = _effect(state, item, old, set(paths), is_renamed=old <= emptied and paths.keys() <= made)
            if effect == "contested":  # each file speaks as a person of its own
                answers[effect] += [(item, label, path) for label, path in paths.items() if label not in old]
            elif effect:
                answers[effect] += [(item, label, "") for label in paths]
        with judging(project, not_blind=places.keys()):  # the folders may have been sorted by the model
            for effect, given in answers.items():
                rows = [(*answer, None) for answer in given]
                project.store.add_answers(rows, final=effect != "contested", source=SOURCE)
        project.store.set_sorted_into({item: paths.keys() for item, paths in places.items()})
        project.set(folder_classes=now)
        state = State.of(project)
    undisputed = places.keys() - state.conflicts
    return FolderLabels(
        new=len(answers["new"]),
        corrected=len(answers["corrected"]),
        overruled=sum(state.labels.get(item) not in places[item] for item in undisputed),
        conflicts=len(places) - len(undisputed),
        loose=sum(not _folder(path) for path in state.files),
        unusable=sorted(set(map(_folder, state.files)) - {"", *names}),
    )


def _effect(state: State, item: int, old: set[int], now: set[int], is_renamed: bool) -> Effect | None:
    """What it means that an item has gone from the folders of the `old` classes to those of the classes `now`."""
    if now == old or now == {state.labels.get(item)}:
        return None
    if len(now) > 1:
        return "contested"
    if not old:
        return "contested" if item in state.labels or item in state.conflicts else "new"
    if now < old:  # its other copies have gone
        return "corrected" if item in state.conflicts else None
    was_corrected = state.labels.get(item) not in old
    return None if is_renamed and was_corrected else "corrected"


def _remembered(project: Project) -> dict[str, int]:
    return project.setting("folder_classes") or {}


def _said_before(project: Project, state: State) -> dict[int, set[int]]:
    said = defaultdict(set)
    for item, label in project.store.sorted_into():
        said[item].add(state.classes.current_id[label])
    return said


def _folder_classes(state: State, names: dict[str, str], before: dict[str, int]) -> dict[str, int]:
    """Each folder's class. Where its name has passed to another class, the labels of its files decide."""
    by_folder = {folder_name(name): label for label, name in state.classes.names.items()}
    by_name = {canonical(name): label for label, name in state.classes.names.items()}
    votes = Counter((_folder(path), state.labels.get(item)) for path, item in state.files.items())
    classes = {}
    for folder, name in names.items():
        named = by_folder.get(folder) or by_name.get(canonical(name)) or state.classes.find(name)
        candidates = {label: votes[folder, label] for label in (before.get(folder), named) if label}
        classes[folder] = max(candidates, key=candidates.__getitem__)
    return classes


def _places(state: State, classes: dict[str, int]) -> dict[int, dict[int, str]]:
    """For each item, the classes in whose folders it lies, each with its first file there."""
    places: dict[int, dict[int, str]] = defaultdict(dict)
    for path, item in state.files.items():
        if label := classes.get(_folder(path)):
            places[item].setdefault(label, path)
    return places
