"""What a project's answers amount to now."""

import hashlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from cpal.errors import require
from cpal.labelling.classes import Classes
from cpal.labelling.project import Project, item_id

BLOCKING = ("query", "calibration", "audit")
"""The kinds of batch that stay open until they are answered. The others only show images again."""


@dataclass(frozen=True)
class Batch:
    number: int
    kind: str
    parts: int
    suggestions: dict[int, int | None]
    """Its items in order, each with the class that the model suggests."""

    @staticmethod
    def read(project: Project, number: int) -> "Batch":
        [(kind, parts)] = project.rows("SELECT kind, parts FROM batches WHERE number = ?", number)
        questions = project.rows("SELECT item, suggestion FROM questions WHERE batch = ? ORDER BY position", number)
        return Batch(number, kind, parts, dict(questions))


@dataclass(frozen=True)
class State:
    """Items are distinct pictures; those whose files are gone keep their answers."""

    code: str
    classes: Classes
    files: dict[str, int]
    """The item of each readable file."""
    paths: dict[int, str]
    """The first file of each item that has one."""
    said: dict[int, dict[str, int | None]]
    """Each person's latest answer about an item; None is "can't tell"."""
    labels: dict[int, int]
    skipped: set[int]
    conflicts: set[int]
    reserved: list[int]
    latest: Batch | None
    """The last batch of a blocking kind."""

    @staticmethod
    def read(project: Project) -> "State":
        with project.transaction(write=False):
            classes, code = Classes.of(project), project.setting("code")
            files = dict(project.rows("SELECT path, item FROM files WHERE item IS NOT NULL ORDER BY path"))
            answers = project.rows("SELECT item, class, person, final FROM answers ORDER BY id")
            reserved = [item for (item,) in project.rows("SELECT item FROM reserved ORDER BY position")]
            [(number,)] = project.rows("SELECT max(number) FROM batches WHERE kind IN (?, ?, ?)", *BLOCKING)
            latest = Batch.read(project, number) if number else None
        require(files, f"This project has no images yet. Run: {project.command('init')}")
        said: dict[int, dict[str, int | None]] = defaultdict(dict)
        for item, label, person, final in answers:
            if final:
                said[item].clear()
            said[item][person] = classes.now.get(label)
        named = {item: {label for label in each.values() if label} for item, each in said.items()}
        return State(
            code=code,
            classes=classes,
            files=files,
            paths={item: path for path, item in reversed(files.items())},
            said=dict(said),
            labels={item: min(each) for item, each in named.items() if len(each) == 1},
            skipped={item for item, each in named.items() if not each},
            conflicts={item for item, each in named.items() if len(each) > 1},
            reserved=reserved,
            latest=latest,
        )

    def id(self, item: int) -> str:
        return item_id(self.code, item)

    def unanswered(self, items: Collection[int]) -> list[int]:
        return [item for item in items if item in self.paths and item not in self.said]

    @property
    def left(self) -> list[int]:
        """The items that a batch or an audit may be drawn from."""
        return self.unanswered(sorted(self.paths.keys() - set(self.reserved)))

    @property
    def training(self) -> dict[int, int]:
        reserved = set(self.reserved)
        return {item: label for item, label in self.labels.items() if item in self.paths and item not in reserved}

    @property
    def open_batch(self) -> Batch | None:
        return self.latest if self.latest and self.unanswered(self.latest.suggestions) else None

    def fingerprint(self, without: Collection[int] = ()) -> str:
        """Changes with the images, the classes, and any verdict on an item other than these."""
        ignored = {*without, *self.reserved}
        verdicts = [(item, self.labels.get(item)) for item in sorted(self.said.keys() - ignored)]
        return hashlib.sha256(repr([sorted(self.paths), sorted(self.classes.names), verdicts]).encode()).hexdigest()
