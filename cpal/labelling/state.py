"""A snapshot of a project: its files, its answers, and the labels that follow from them."""

from collections.abc import Collection
from dataclasses import dataclass, field

from cpal.errors import require
from cpal.labelling.classes import Classes
from cpal.labelling.project import Project, item_id
from cpal.labelling.standing import ByPerson, agreed_labels, standing_answers

BLOCKING = ("query", "check", "calibration", "changed", "audit")
"""The kinds of batch that stay open until they are answered. The others only show images again."""
ASKED_AGAIN = ("repeat", "settle")
"""The roles of the questions about an item that has an answer already; see `ballots`."""


@dataclass(frozen=True)
class Batch:
    number: int
    kind: str
    """One of "query", "check", "calibration", "changed", "audit", "skipped", "conflicts" and "suspects"."""
    parts: int
    """Among how many people it is split."""
    suggestions: dict[int, int | None]
    """Its items in order, each with the class that the model suggests."""
    confidences: dict[int, float] = field(default_factory=dict)
    """The model's probability for each suggestion."""
    repeats: frozenset[int] = frozenset()
    """The items that it asks about again, so that its answers must be told from earlier ones."""
    open_repeats: frozenset[int] = frozenset()
    """Those of them that it has no answer for."""

    @staticmethod
    def read(project: Project, number: int) -> Batch:
        kind, parts = project.store.batch(number)
        suggestions = project.store.questions(number)
        guesses = project.store.guesses(number).values()
        repeats = [guess for guess in guesses if guess.role in ASKED_AGAIN]
        return Batch(
            number,
            kind,
            parts,
            suggestions,
            confidences={guess.item: guess.confidence for guess in guesses if suggestions[guess.item]},
            repeats=frozenset(guess.item for guess in repeats),
            open_repeats=frozenset(guess.item for guess in repeats if guess.vote is None),
        )

    @staticmethod
    def latest(project: Project) -> Batch | None:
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
    def of(project: Project) -> State:
        """The present state. Callers share it until the store changes, so it must stay as it is."""
        return project.cached(State._read, "files", "answers", "classes", "reserved", "batches", "guesses")

    @staticmethod
    def _read(project: Project) -> State:
        files, paths = project.cached(_read_files, "files")
        require(files, f"This project has no images yet. Run: {project.command('init')}")
        answers, labels = project.cached(_read_answers, "answers", "classes")
        without_label = answers.keys() - labels.keys()
        skipped = {item for item in without_label if not any(answers[item].values())}
        return State(
            code=project.setting("code"),
            classes=Classes.of(project),
            files=files,
            paths=paths,
            answers=answers,
            labels=labels,
            skipped=skipped,
            conflicts=without_label - skipped,
            calibration=project.store.reserved(),
            latest_batch=Batch.latest(project),
        )

    def id(self, item: int) -> str:
        """The id that people see."""
        return item_id(self.code, item)

    def unanswered(self, items: Collection[int]) -> list[int]:
        """Those of the items that have a file and no answer."""
        return [item for item in items if item in self.paths and item not in self.answers]

    def named_classes(self, item: int) -> set[int]:
        """Those of its answers."""
        return set(filter(None, self.answers.get(item, {}).values()))

    def disputed_classes(self, item: int) -> tuple[int, ...]:
        """Those of a conflict; none for any other item."""
        return tuple(sorted(self.named_classes(item))) if item in self.conflicts else ()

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

    def waiting(self, batch: Batch) -> list[int]:
        """Those of a batch's items that have a file, and whose question has no answer."""
        return [
            item
            for item in batch.suggestions
            if item in self.paths and (item not in self.answers or item in batch.open_repeats)
        ]

    @property
    def open_batch(self) -> Batch | None:
        """The latest batch, while some of its questions have no answer."""
        if self.latest_batch and self.waiting(self.latest_batch):
            return self.latest_batch
        return None


def _read_files(project: Project) -> tuple[dict[str, int], dict[int, str]]:
    files = project.store.items_by_path()
    return files, {item: path for path, item in reversed(files.items())}  # reversed, so that the first path wins


def _read_answers(project: Project) -> tuple[dict[int, ByPerson], dict[int, int]]:
    answers = standing_answers(project.store.answers(), Classes.of(project).current_id)
    return answers, agreed_labels(answers)
