"""A project's classes, and how typed text is matched with them."""

import re
import unicodedata
from dataclasses import dataclass

from cpal.errors import InputError, require, suggest
from cpal.labelling.project import Project
from cpal.writing import unescape

CANT_TELL = "?"
MOST_CLASSES = 2000
LONGEST_NAME = 200


def tidy(name: str) -> str:
    """Without stray spaces or invisible marks."""
    return unicodedata.normalize("NFC", " ".join(re.sub("[\u200b\ufeff]", "", name).split()))


def fold(name: str) -> str:
    """Equal for two spellings of one name.

    >>> fold(" Hot  DOG") == fold("hot dog"), fold("01") == fold("1")
    (True, False)
    """
    return unicodedata.normalize("NFKC", tidy(name)).casefold().replace("\u2019", "'")


@dataclass(frozen=True)
class Classes:
    names: dict[int, str]
    """Today's classes by id."""
    now: dict[int, int]
    """Today's class of any id."""
    spellings: dict[str, int]
    """Today's class of any folded name, former ones too."""

    @staticmethod
    def of(project: Project) -> "Classes":
        rows = project.rows("SELECT id, name, coalesce(now, id) FROM classes ORDER BY id")
        names = {i: name for i, name, now in rows if i == now}
        spellings = {fold(name): now for _, name, now in rows} | {fold(name): i for i, name in names.items()}
        return Classes(names, {i: now for i, _, now in rows}, spellings)

    def find(self, text: str) -> int | None:
        for spelling in (unescape(text), text):
            if fold(spelling) in self.spellings:
                return self.spellings[fold(spelling)]
        return None

    def find_number(self, text: str) -> int | None:
        """The one class that a spreadsheet may have rewritten as this number: 01 as 1, or 1 as 1.0."""
        found = {
            i for name, i in self.spellings.items() if _number(name) is not None and _number(name) == _number(text)
        }
        return found.pop() if len(found) == 1 else None

    def nearest(self, text: str) -> str:
        return suggest(text, self.names.values())


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"[+-]?\d+(\.\d+)?", text) else None


def add_classes(project: Project, names: list[str]) -> list[str]:
    """Returns those that are new."""
    known, new = set(Classes.of(project).spellings), []
    for name in map(checked_name, names):
        if fold(name) not in known:
            known.add(fold(name))
            new.append(name)
    require(len(known) <= MOST_CLASSES, f"A project holds at most {MOST_CLASSES} classes. Check the class names.")
    project.db.executemany("INSERT INTO classes (name) VALUES (?)", [(name,) for name in new])
    return new


def checked_name(name: str) -> str:
    name = tidy(name)
    require(
        fold(name) not in ("", CANT_TELL), f'{name!r} cannot be a class: ? means "can\'t tell", and a blank nothing.'
    )
    printable = not any(unicodedata.category(each) in ("Cc", "Cs") or each in "\ufffe\uffff" for each in name)
    require(printable and len(name) <= LONGEST_NAME, f"{name[:40]!r} cannot be a class. Use a short, plain name.")
    return name


def rename_class(project: Project, old: str, new: str, merge: bool) -> str:
    """Files that still use the old name go on working."""
    with project.transaction():
        classes, new = Classes.of(project), checked_name(new)
        source, target = classes.find(old), classes.find(new)
        if source is None:
            raise InputError(f"There is no class {old}. {classes.nearest(old)}")
        if target in (None, source):
            require(not merge, f"There is no other class {new} to merge into. {classes.nearest(new)}")
            project.rows("INSERT INTO classes (name, now) VALUES (?, ?)", classes.names[source], source)
            project.rows("UPDATE classes SET name = ? WHERE id = ?", new, source)
            return f"Renamed {classes.names[source]} to {new}."
        require(merge, f"{new} already names a class. Add --merge to make the two one; that cannot be undone.")
        require(len(classes.names) > 2, "A project needs at least two classes, so these cannot be merged.")
        project.rows("UPDATE classes SET now = ? WHERE coalesce(now, id) = ?", target, source)
        return f"Merged {classes.names[source]} into {new}."
