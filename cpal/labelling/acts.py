"""What a person does on the page. It may be sent late, twice or from two tabs, and still counts once."""

from dataclasses import dataclass, field
from typing import Literal

from cpal.errors import require
from cpal.labelling.answer import Answer
from cpal.labelling.ballots import ballots_of
from cpal.labelling.classes import Classes, add_classes, canonical
from cpal.labelling.history import UNNAMED
from cpal.labelling.judging import judging, record_and_judge
from cpal.labelling.project import Project
from cpal.labelling.state import State

SOURCE = "cpal label"
FIRST_TURN = 0


@dataclass(frozen=True)
class Act:
    name: str
    """No other act has it."""
    kind: Literal["answer", "change", "correct", "undo"]
    """An answer to a question, a change of one's own, a correction of anyone's in the gallery, or a taking back."""
    items: list[int]
    label: int | str | None = None
    """The id of a class, the name of a new one, or None for "can't tell"."""
    turn: int = FIRST_TURN
    """Of the question that it is about: see `agenda.Ask`."""
    shown: list[list[int | str]] = field(default_factory=list)
    """For a change or a correction: the people's labels that the page showed for each item."""
    undoes: str = ""
    """For an undo: the name of the act."""


def apply_act(project: Project, act: Act) -> list[int]:
    """See `Session.act`."""
    with project.transaction():
        if project.store.has_act(act.name):
            return []
        first_row = project.store.last_answer() + 1
        label = _class_id(project, act.label)
        overtaken = []
        if act.kind == "answer":
            overtaken = [item for item in act.items if _answer(project, act, item, label)]
        elif act.kind == "undo":
            _undo(project, act)
        else:
            overtaken = _relabel(project, act, label)
        project.store.add_act(act.name, first_row, project.store.last_answer())
    return overtaken


def is_open(project: Project, item: int, turn: int) -> bool:
    """Whether a question still waits for its answer."""
    if turn == FIRST_TURN:
        return item not in State.of(project).answers
    return turn in project.store.open_guesses()


def _class_id(project: Project, label: int | str | None) -> int | None:
    if isinstance(label, str):
        add_classes(project, [label])
        return Classes.of(project).spellings[canonical(label)]
    current = Classes.of(project).current(label)
    require(current or label is None, f"There is no class with the id {label}.")
    return current


def _answer(project: Project, act: Act, item: int, label: int | None) -> bool:
    """One that comes second and differs counts as another person's. Returns whether that made a conflict."""
    if is_open(project, item, act.turn):
        repeat = project.store.guesses().get(act.turn) if act.turn != FIRST_TURN else None
        record_and_judge(project, [Answer(item, label, batch=repeat.batch if repeat else None)], False, SOURCE)
        return False
    if label is None or label in _classes_given(project, item):
        return False
    second_person = f"{UNNAMED}act {act.name}"
    return bool(record_and_judge(project, [Answer(item, label, second_person)], False, SOURCE).conflicts)


def _relabel(project: Project, act: Act, label: int | None) -> list[int]:
    """Returns the items that it leaves alone, since they have got a class that the person has not seen."""
    require(len(act.shown) == len(act.items), "A correction must say what each image was shown as.")
    state = State.of(project)
    overtaken = []
    answers = []
    for item, shown in zip(act.items, act.shown, strict=True):
        seen = {state.classes.find(each) if isinstance(each, str) else state.classes.current(each) for each in shown}
        # The answer to a repeated question is shown in place of the first, which is the person's own too.
        if act.turn == FIRST_TURN and state.named_classes(item) - seen - {label}:
            overtaken.append(item)
        else:
            answers.append(Answer(item, label, blind=act.kind == "change"))
    record_and_judge(project, answers, resolve=act.kind == "correct", source=SOURCE)
    if act.kind == "correct":
        project.store.add_reviewed((answer.item, label) for answer in answers)
    return overtaken


def _classes_given(project: Project, item: int) -> set[int | None]:
    """As an answer that stands, or as a vote."""
    ballot = ballots_of(project).get(item)
    return {*State.of(project).named_classes(item), *(ballot.votes[1:] if ballot else [])}


def _undo(project: Project, act: Act) -> None:
    """What stood before the act stands again. Its vote stays cast, so that seeing the bound cannot improve that."""
    with judging(project, not_blind=set()):
        project.store.withdraw_answers_of(act.undoes)
        project.store.drop_reviewed(act.items)
        project.store.reopen_settling(act.turn)
