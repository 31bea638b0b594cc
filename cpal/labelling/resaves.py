"""Follow pictures whose files have changed: which were only saved anew, and which gave way to another picture."""

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpal.labelling.project import Project
from cpal.labelling.sketches import Sketch, difference, outline
from cpal.labelling.store import FileRow

RIVALS = 4
"""How many of the pictures that left are compared in full with a new one."""
CLEARLY_NEARER = 0.6
"""A picture is not taken for the one of its path if another's difference is below this share of that one's."""
SIMILAR = 3
"""Up to this `difference`, a picture under a new name counts as an edit of one that left."""


class Origin(NamedTuple):
    item: int
    is_same: bool
    """Otherwise the new picture has only taken its place."""


class Departures:
    """The pictures that have left a file, as long as a scan has not recorded the folder.

    Args:
        project: an open project.
        checksums: that of each path now.
    """

    def __init__(self, project: Project, checksums: Mapping[str, str]) -> None:
        self._store = project.store
        left = [row for row in self._store.files() if checksums.get(row.path) != row.sha256]
        present = set(checksums.values())  # a file that has only moved was not saved anew
        self._items = sorted({row.item for row in left if row.item and row.sha256 not in present})
        self._by_path = self._store.vacated_paths() | {row.path: row.item for row in left if row.item}
        self._by_stem = {_stem(path): item for path, item in self._by_path.items() if path not in checksums}

    def predecessor(self, path: str) -> int | None:
        """The item that had this path, or else one that has vanished from the same path with another suffix."""
        return self._by_path.get(path) or self._by_stem.get(_stem(path))

    def origin(self, path: str, sketch: Sketch) -> Origin | None:
        """What a picture that the project has not seen was before, if anything.

        An item keeps its first sketch, so that many small changes cannot add up to another picture.
        """
        predecessor = self.predecessor(path)
        differences = {item: self._difference(item, sketch) for item in (predecessor, *self._nearest(sketch)) if item}
        least = min(differences.values(), default=math.inf)
        alike = [item for item, each in differences.items() if each <= 1]
        if predecessor in alike and least >= CLEARLY_NEARER * differences[predecessor]:
            return Origin(predecessor, is_same=True)
        if len(alike) == 1:
            return Origin(alike[0], is_same=True)
        if predecessor:
            return Origin(predecessor, is_same=False)
        if least <= SIMILAR:
            return Origin(min(differences, key=differences.__getitem__), is_same=False)
        return None

    def _difference(self, item: int, sketch: Sketch) -> float:
        """An item of format 1 whose file left before it was read again has no sketch."""
        stored = self._store.sketch(item)
        return difference(Sketch(*stored), sketch) if stored else math.inf

    def _nearest(self, sketch: Sketch) -> list[int]:
        items, outlines, squares = self._outlines
        if len(items) <= RIVALS:
            return items.tolist()
        distances = squares - 2 * (outlines @ outline(sketch))  # squared, but for a constant
        return items[distances.argpartition(RIVALS)[:RIVALS]].tolist()

    @cached_property
    def _outlines(self) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32]]:
        """The (n,) items that have a sketch, their (n, d) outlines, and the (n,) squared lengths of those."""
        found = {item: outline(Sketch(*stored)) for item in self._items if (stored := self._store.sketch(item))}
        outlines = np.array(list(found.values()), np.float32)
        return np.array(list(found), np.int64), outlines, np.square(outlines).sum(-1)


def _stem(path: str) -> PurePosixPath:
    return PurePosixPath(path).with_suffix("")


def record_replacements(project: Project, departures: Departures, before: list[FileRow], after: list[FileRow]) -> None:
    """Store whose place each picture that is new to the folder has taken, if anyone's.

    An old item that nobody answered hands on its own predecessor, whose label may still wait to be confirmed.
    """
    answered = {answer.item for answer in project.store.answers()}
    settled = answered | {row.item for row in before}
    known = project.store.replaced_items()
    replaced = {}
    for row in after:
        if row.item is None or row.item in settled:
            continue
        old = departures.predecessor(row.path) or known.get(row.item)
        if old and old not in answered:
            old = known.get(old, old)
        if old and old != row.item:
            replaced[row.item] = old
    project.store.add_replaced_items(replaced)
