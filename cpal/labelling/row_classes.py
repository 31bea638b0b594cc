"""Which class a row of a label file names, given that a name can pass from one class to another."""

from collections import defaultdict
from pathlib import Path

from cpal.errors import InputError
from cpal.labelling.answer import Origin
from cpal.labelling.classes import CANT_TELL, Classes, Names, canonical
from cpal.labelling.origins import escaped
from cpal.labelling.project import Project
from cpal.labelling.rows import Row


class NameReader:
    """Reads a former name as it was meant when its row was written, unless `names` says how to."""

    def __init__(self, project: Project, path: Path, names: Names | None) -> None:
        self.classes = Classes.of(project)
        self.names = names
        self.said: dict[tuple[str, int, str], int | None] = {}
        self.given_in_format_1: dict[int, set[int | None]] = defaultdict(set)
        if self.classes.former:
            self.said = {(row.origin, row.item, row.wording): row.label for row in project.store.said()}
            for row in project.store.answers():
                if row.origin is None and row.source == escaped(path.name):
                    self.given_in_format_1[row.item].add(self.classes.current(row.label))

    def settled_class(self, row: Row, item: int, origin: Origin, written: int) -> int | None:
        """The class that a former name meant there. None leaves the row to the names of today."""
        holders = self.classes.former.get(self.classes.spelling(row.label), [])
        if not holders or self.names == Names.CURRENT:
            return None
        if self.names == Names.FORMER:
            others = [each.class_id for each in holders if each.class_id != self.classes.find(row.label)]
            return others[-1] if others else holders[-1].class_id
        if said := self.said.get((origin.name, item, origin.wording)):
            return self.classes.current(said)
        for holder in holders:
            if written < holder.until or holder.class_id in self.given_in_format_1[item]:
                return holder.class_id
        return None


def class_of(row: Row, classes: Classes) -> int | None:
    """By the names of today."""
    if canonical(row.label) == CANT_TELL:
        return None
    found = classes.spellings.get(classes.spelling(row.label))
    if found is None:
        hint = classes.nearest(row.label.casefold())
        raise InputError(f"{row.place}: {row.label[:80]!r} is not a class. {hint} --new-classes accepts it.")
    return found


def other_meaning(text: str, label: int | None, classes: Classes) -> int | None:
    """Another class that has this name, or else that had it last."""
    spelling = classes.spelling(text)
    holders = [*(each.class_id for each in classes.former.get(spelling, [])), classes.spellings.get(spelling)]
    others = [holder for holder in holders if holder != label]
    return others[-1] if others else None
