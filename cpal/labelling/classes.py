"""A project's classes, and how typed text is matched with them."""

import os
import re
import tempfile
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from cpal.errors import InputError, require, suggest
from cpal.labelling.project import Project
from cpal.writing import unescape

CANT_TELL = "?"
MAX_CLASSES = 2000
MAX_NAME_LENGTH = 200


class Names(StrEnum):
    """Which class a file means by a name that has passed from one to another."""

    CURRENT = "current"
    FORMER = "former"


def tidy(name: str) -> str:
    """Without stray spaces or invisible marks."""
    return unicodedata.normalize("NFC", " ".join(re.sub("[\u200b\ufeff]", "", name).split()))


def canonical(name: str) -> str:
    """Equal for two spellings of one name.

    >>> canonical(" Hot  DOG") == canonical("hot dog"), canonical("01") == canonical("1")
    (True, False)
    """
    return unicodedata.normalize("NFKC", tidy(name)).casefold().replace("\u2019", "'")


class FormerHolder(NamedTuple):
    class_id: int
    until: int
    """When it gave the name up, in milliseconds; 0 if that was in format 1."""


@dataclass(frozen=True)
class Classes:
    names: dict[int, str]
    """The name of each current class, by id."""
    current_id: dict[int, int]
    """The current class of any id, also of one that was renamed or merged away."""
    spellings: dict[str, int]
    """The current class of any `canonical` name, also of a former one."""
    former: dict[str, list[FormerHolder]]
    """The current classes that have given up a `canonical` name, the earliest first."""

    @staticmethod
    def of(project: Project) -> Classes:
        rows = project.store.classes()
        current_id = {class_id: current for class_id, _, current in rows}
        names = {class_id: name for class_id, name, current in rows if class_id == current}
        former: dict[str, list[FormerHolder]] = {}
        for name, class_id, until in project.store.former_names():
            former.setdefault(canonical(name), []).append(FormerHolder(class_id, until))
        spellings = {spelling: holders[-1].class_id for spelling, holders in former.items()}
        # A current name wins over a former one that is spelt alike.
        spellings |= {canonical(name): class_id for class_id, name in names.items()}
        return Classes(names, current_id, spellings, former)

    @property
    def newest(self) -> int:
        """The id of the class that was added last; 0 before the first."""
        return max(self.names, default=0)

    @property
    def last_renamed(self) -> int:
        """Since when the classes have had their names, in milliseconds."""
        return max((holders[-1].until for holders in self.former.values()), default=0)

    def current(self, label: int | None) -> int | None:
        """Today's class of an answer. None, for "can't tell", stays None."""
        return None if label is None else self.current_id.get(label)

    def find(self, text: str) -> int | None:
        """The class that a person means by this text, if any."""
        for spelling in (unescape(text), text):
            if canonical(spelling) in self.spellings:
                return self.spellings[canonical(spelling)]
        return None

    def find_current(self, text: str) -> int | None:
        """The same, without former names."""
        found = self.find(text)
        return found if found and canonical(self.names[found]) == self.spelling(text) else None

    def spelling(self, text: str) -> str:
        """The key of `spellings` that a cell means, or "". A spreadsheet may have rewritten 01 as 1, or 1 as 1.0."""
        for spelling in (canonical(unescape(text)), canonical(text)):
            if spelling in self.spellings:
                return spelling
        return self._spelling_of_number.get(_number(text), "")

    @cached_property
    def _spelling_of_number(self) -> dict[float | None, str]:
        """For each number that names exactly one class."""
        by_class: dict[float, dict[int, str]] = defaultdict(dict)
        for name, class_id in self.spellings.items():
            if (number := _number(name)) is not None:
                by_class[number][class_id] = name
        return {number: found.popitem()[1] for number, found in by_class.items() if len(found) == 1}

    def nearest(self, text: str) -> str:
        """A sentence that offers the class nearest to a misspelt one."""
        return suggest(text, self.names.values())


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"[+-]?\d+(\.\d+)?", text) else None


def add_classes(project: Project, names: list[str]) -> list[str]:
    """Add the classes that the project lacks, and return their names. A former name is free again."""
    known = set(map(canonical, Classes.of(project).names.values()))
    new = []
    for name in map(checked_name, names):
        if canonical(name) not in known:
            known.add(canonical(name))
            new.append(name)
    require(len(known) <= MAX_CLASSES, f"A project holds at most {MAX_CLASSES} classes. Check the class names.")
    project.store.add_classes(new)
    return new


def checked_name(name: str) -> str:
    """The name tidied, or an error if it cannot name a class."""
    name = tidy(name)
    require(
        canonical(name) not in ("", CANT_TELL),
        f'{name!r} cannot be a class: ? means "can\'t tell", and a blank nothing.',
    )
    # Control characters, surrogates and these two non-characters cannot go into Label Studio's XML.
    printable = not any(unicodedata.category(each) in ("Cc", "Cs") or each in "\ufffe\uffff" for each in name)
    require(printable and len(name) <= MAX_NAME_LENGTH, f"{name[:40]!r} cannot be a class. Use a short, plain name.")
    return name


@dataclass(frozen=True)
class Renamed:
    old: str
    new: str
    merged: bool


def rename_class(project: Project, old: str, new: str, merge: bool) -> Renamed:
    """Rename a class or merge it into another. Files with the old name go on working: see `row_classes`."""
    with project.transaction():
        classes = Classes.of(project)
        new = checked_name(new)
        source = classes.find(old)
        target = classes.find(new) if merge else classes.find_current(new)
        if source is None:
            raise InputError(f"There is no class {old}. {classes.nearest(old)}")
        if target is None or target == source:
            require(not merge, f"There is no other class {new} to merge into. {classes.nearest(new)}")
            project.store.add_former_name(source, classes.names[source], until=_now(project))
            project.store.set_class_name(source, new)
            return Renamed(classes.names[source], new, merged=False)
        require(
            merge,
            f"{new} already names a class. To swap or reuse the name, first rename that class to a spare one. "
            "Only if the two are one class, add --merge; that cannot be undone.",
        )
        require(len(classes.names) > 2, "A project needs at least two classes, so these cannot be merged.")
        project.store.merge_class(source, target, until=_now(project))
        return Renamed(classes.names[source], classes.names[target], merged=True)


def _now(project: Project) -> int:
    """In milliseconds, by the clock that dates files, which lags behind the system's."""
    with tempfile.TemporaryFile(dir=project.folder) as file:
        return os.fstat(file.fileno()).st_mtime_ns // 10**6
