"""Store a batch of questions, each with what the model guessed."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from cpal.errors import require
from cpal.labelling.ballots import ballots_of
from cpal.labelling.checks import NO_LABEL
from cpal.labelling.project import Project
from cpal.labelling.state import Batch, State
from cpal.labelling.store import GuessRow


class Guess(NamedTuple):
    label: int
    confidence: float
    """The model's probability for it."""
    sureness: float
    """See `error_rates`."""
    labels: int
    """How many the model had learnt from."""


@dataclass(frozen=True)
class Question:
    item: int
    guess: Guess | None = None
    role: str = "once"
    """See `ballots`."""
    suggestion: int | None = None
    """The class that the person is shown."""


@dataclass(frozen=True)
class Drawn:
    batch: Batch
    is_new: bool
    """False for one that was open already."""


def suggesting(guesses: dict[int, Guess]) -> list[Question]:
    return [Question(item, guess, suggestion=guess.label) for item, guess in guesses.items()]


def settling(item: int) -> Question:
    """One whose answer replaces everyone's."""
    return Question(item, Guess(NO_LABEL, 0, 0, 0), "settle")


def changed_items(project: Project, state: State) -> list[int]:
    """The unanswered items whose files took the place of a labelled picture, and may not show the same."""
    replaced = project.store.replaced_items()
    return [item for item in state.unanswered(replaced) if replaced[item] in state.labels]


def undone_items(project: Project, state: State) -> list[int]:
    """Those whose answer has met the model's guess, and was then taken back."""
    return state.unanswered(ballots_of(project))


def first_questions(
    project: Project, state: State, size: int, pending: Collection[int] = ()
) -> tuple[str, list[Question]] | None:
    """The kind and the questions of a batch that comes before any other."""
    kinds = {
        "query": undone_items(project, state),
        "calibration": state.unanswered(state.calibration),
        "changed": changed_items(project, state),
    }
    for kind, items in kinds.items():
        if questions := [Question(item) for item in items if item not in pending]:
            return kind, questions[:size]
    return None


def save_batch(
    project: Project, state: State, kind: str, questions: Iterable[Question], pending: Collection[int] = ()
) -> Drawn:
    """Training holds no lock, so another command may have drawn one since `state` was read. Then that is returned.

    The open batch's questions about the `pending` items move to the front of the new one.
    """
    questions = list(questions)
    number_before = state.latest_batch.number if state.latest_batch else None
    with project.transaction():
        latest = Batch.latest(project)
        if latest and latest.number != number_before:
            require(latest.kind == kind, "Another cpal command has just drawn a batch. Run this one again.")
            return Drawn(latest, is_new=False)
        if latest and pending and not questions:
            return Drawn(latest, is_new=False)
        carried = {item: latest.suggestions[item] for item in pending} if latest else {}
        number = project.store.add_batch(kind, carried | {question.item: question.suggestion for question in questions})
        if latest:
            project.store.move_open_guesses(latest.number, number, carried)
        project.store.add_guesses(
            GuessRow(number, each.item, each.role, *each.guess) for each in questions if each.guess
        )
        project.set(newest_class_asked=state.classes.newest)
        return Drawn(Batch.read(project, number), is_new=True)
