"""A snapshot of a project: its files, its answers, and the labels that follow from them."""

import hashlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from cpal.errors import require
from cpal.labelling.classes import Classes
from cpal.labelling.project import Project, item_id

BLOCKING = ("query", "calibration", "audit")
"""The kinds of batch that stay open until they are answered. The others only show images again."""


@dataclass(frozen=True)
class Batch:
    number: int
    kind: str
    """One of "query", "calibration", "audit", "skipped" and "conflicts"."""
    parts: int
    """Among how many people it is split."""
    suggestions: dict[int, int | None]
    """Its items in order, each with the class that the model suggests."""
    has_repeats: bool = False
    """It asks again about answered items, so its files carry its number."""
    confidences: dict[int, float] = field(default_factory=dict)
    """The model's probability of each suggestion, where it is known."""

    @staticmethod
    def read(project: Project, number: int) -> "Batch":
        kind, parts = project.store.batch(number)
        return Batch(number, kind, parts, project.store.questions(number))

    @staticmethod
    def latest(project: Project) -> "Batch | None":
        """The last batch of a blocking kind."""
        number = project.store.last_batch(BLOCKING)
        return Batch.read(project, number) if number else None


@dataclass(frozen=True)
class CalibrationProgress:
    size: int
    """0 if the project has no calibration sample."""
    answered: int
    waiting: int
    """How many of its items have a file and no answer."""

    @property
    def gives_sets(self) -> bool:
        return bool(self.size) and not self.waiting


@dataclass(frozen=True)
class State:
    """Items are distinct pictures; those whose files are gone keep their answers."""

    code: str
    """The letters that start every id of this project."""
    classes: Classes
    files: dict[str, int]
    """The item of each readable file."""
    paths: dict[int, str]
    """The first file of each item that has one."""
    answers: dict[int, dict[str, int | None]]
    """Each person's latest answer about an item; None is "can't tell"."""
    labels: dict[int, int]
    """The class of each item whose answers name exactly one."""
    skipped: set[int]
    """The items with no answer but "can't tell"."""
    conflicts: set[int]
    """The items whose answers name several classes."""
    calibration: list[int]
    """The calibration sample, which is set aside for prediction sets and never trains the model."""
    latest_batch: Batch | None
    """The last batch of a blocking kind."""

    @staticmethod
    def of(project: Project) -> "State":
        """The present state. Callers share it until the store changes, so it must stay as it is."""
        return project.cached(State._read)

    @staticmethod
    def _read(project: Project) -> "State":
        classes = Classes.of(project)
        code = project.setting("code")
        files = project.store.items_by_path()
        history = project.store.answers()
        calibration = project.store.reserved()
        latest_batch = Batch.latest(project)
        require(files, f"This project has no images yet. Run: {project.command('init')}")
        answers: dict[int, dict[str, int | None]] = defaultdict(dict)
        for answer in history:
            if answer.final:  # given with --resolve
                answers[answer.item].clear()
            answers[answer.item][answer.person] = classes.current(answer.label)
        labels = {}
        skipped = set()
        conflicts = set()
        for item, by_person in answers.items():
            named_classes = {label for label in by_person.values() if label}
            if not named_classes:
                skipped.add(item)
            elif len(named_classes) == 1:
                labels[item] = named_classes.pop()
            else:
                conflicts.add(item)
        return State(
            code=code,
            classes=classes,
            files=files,
            paths={item: path for path, item in reversed(files.items())},  # reversed, so that the first path wins
            answers=dict(answers),
            labels=labels,
            skipped=skipped,
            conflicts=conflicts,
            calibration=calibration,
            latest_batch=latest_batch,
        )

    def id(self, item: int) -> str:
        """The id that people see."""
        return item_id(self.code, item)

    def unanswered(self, items: Collection[int]) -> list[int]:
        """Those of the items that have a file and no answer."""
        return [item for item in items if item in self.paths and item not in self.answers]

    @property
    def pool(self) -> list[int]:
        """The unlabelled pool: the items that a batch or an audit may be drawn from."""
        return self.unanswered(sorted(self.paths.keys() - set(self.calibration)))

    @property
    def training(self) -> dict[int, int]:
        """The labels that the model learns from, by item."""
        held_out = set(self.calibration)
        return {item: label for item, label in self.labels.items() if item in self.paths and item not in held_out}

    @property
    def has_two_classes(self) -> bool:
        """Among the training labels. With fewer there is no model."""
        return len(set(self.training.values())) >= 2

    @property
    def calibration_progress(self) -> CalibrationProgress:
        answered = sum(item in self.answers for item in self.calibration)
        return CalibrationProgress(len(self.calibration), answered, len(self.unanswered(self.calibration)))

    @property
    def open_batch(self) -> Batch | None:
        """The latest batch, while some of its items have no answer."""
        if self.latest_batch and self.unanswered(self.latest_batch.suggestions):
            return self.latest_batch
        return None

    def fingerprint(self, without: Collection[int] = ()) -> str:
        """A hash of the items, the classes, and the labels of all answered items but `without`. Audits store it."""
        ignored = {*without, *self.calibration}
        labels = [(item, self.labels.get(item)) for item in sorted(self.answers.keys() - ignored)]
        content = [sorted(self.paths), sorted(self.classes.names), labels]
        return hashlib.sha256(repr(content).encode()).hexdigest()
