"""What a person does on the page. It may be sent late, twice or from two tabs, and still counts once."""

from dataclasses import dataclass, field
from typing import Literal

from cpal.errors import require
from cpal.labelling.answer import Answer
from cpal.labelling.classes import Classes, add_classes, canonical
from cpal.labelling.history import UNNAMED
from cpal.labelling.judging import judging, record_and_judge
from cpal.labelling.project import Project
from cpal.labelling.state import State

SOURCE = "cpal label"
FIRST_TURN = 0


@dataclass(frozen=True)
class Act:
    sender: str
    """One load of the page."""
    number: int
    """Its acts are numbered from 1, and sent in order."""
    kind: Literal["answer", "change", "correct", "undo"]
    """An answer to a question, a change of one's own, a correction of anyone's in the gallery, or a taking back."""
    items: list[int]
    label: int | str | None = None
    """The id of a class, the name of a new one, or None for "can't tell"."""
    turn: int = FIRST_TURN
    """For an answer: see `agenda.Ask`."""
    shown: list[int | str | None] = field(default_factory=list)
    """For a correction: the people's label that the gallery showed for each item, if any."""
    is_review: bool = True
    """False for a correction that only undoes another, and so says nothing of whether the label is right."""

    @property
    def second_person(self) -> str:
        """The name for its answers to questions that somebody else has answered first."""
        return f"{UNNAMED}page {self.sender}"


def apply_act(project: Project, act: Act) -> list[int]:
    """See `Session.act`."""
    with project.transaction():
        if act.number <= project.store.acts_applied(act.sender):
            return []
        project.store.set_acts_applied(act.sender, act.number)
        label = _class_id(project, act.label)
        match act.kind:
            case "answer":
                return [item for item in act.items if _answer(project, act, item, label)]
            case "correct":
                return _correct(project, act, label)
            case "change":
                record_and_judge(project, [Answer(item, label) for item in act.items], resolve=False, source=SOURCE)
            case "undo":
                _undo(project, act)
        return []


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
    """Returns whether that made a conflict."""
    state = State.of(project)
    repeat = project.store.guesses().get(act.turn) if act.turn != FIRST_TURN else None
    if is_open(project, item, act.turn):
        answer = Answer(item, label, batch=repeat.batch if repeat else None)
    elif label in (None, state.labels.get(item), state.classes.current(repeat.vote) if repeat else None):
        return False
    else:
        answer = Answer(item, label, act.second_person)
    recorded = record_and_judge(project, [answer], resolve=False, source=SOURCE)
    return bool(answer.person and recorded.conflicts)


def _correct(project: Project, act: Act, label: int | None) -> list[int]:
    """Returns the items that it leaves alone, since they have got another label than the person saw."""
    require(len(act.shown) == len(act.items), "A correction must say what each image was shown as.")
    state = State.of(project)
    ids = [state.classes.find(each) if isinstance(each, str) else state.classes.current(each) for each in act.shown]
    seen_as = dict(zip(act.items, ids, strict=True))
    overtaken = {item for item, shown in seen_as.items() if state.labels.get(item) not in (shown, label, None)}
    answers = [Answer(item, label, blind=False) for item in seen_as if item not in overtaken]
    record_and_judge(project, answers, resolve=True, source=SOURCE)
    if act.is_review:
        project.store.add_reviewed((answer.item, label) for answer in answers)
    return sorted(overtaken)


def _undo(project: Project, act: Act) -> None:
    """Its vote stays cast, so that a person who has seen the bound cannot improve it."""
    answers = State.of(project).answers
    own = [(item, who) for item in act.items for who in answers.get(item, {}) if who in ("", act.second_person)]
    with judging(project, not_blind=set()):
        project.store.add_withdrawals(own, SOURCE)
