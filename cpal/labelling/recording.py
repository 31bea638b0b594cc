"""Record answers: which of them are news, and what they change."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from cpal.errors import require
from cpal.labelling.project import Project
from cpal.labelling.state import State
from cpal.labelling.suspect_answers import settle_suspects

Outcome = Literal["new", "corrected", "cant_tell", "already_known", "outdated"]
NEWS = ("new", "corrected", "cant_tell")
"""The outcomes of the answers that are stored."""


@dataclass(frozen=True)
class Answer:
    """What one person says of an item."""

    item: int
    label: int | None
    """The id of a class; None is "can't tell"."""
    person: str = ""


@dataclass(frozen=True)
class Recorded:
    """How many answers had each outcome."""

    new: int = 0
    corrected: int = 0
    cant_tell: int = 0
    already_known: int = 0
    outdated: int = 0
    """Given before and corrected since, and so not stored."""
    conflicts: frozenset[int] = frozenset()
    """Those of the answered items that people now disagree on."""


def record_answers(project: Project, answers: Iterable[Answer], resolve: bool, source: str) -> Recorded:
    """See `Session.record`. People's names are taken as they are spelt."""
    with project.transaction():
        state = State.of(project)
        checked = _checked(answers, state, project.store.last_item())
        if resolve:
            _require_agreement(checked, state)
        ever_given = {Answer(row.item, state.classes.current(row.label), row.person) for row in project.store.answers()}
        settled = settle_suspects(project, [answer.item for answer in checked])
        outcomes = {
            answer: _outcome(answer, state, ever_given, resolve or answer.item in settled) for answer in checked
        }
        news = [(answer.item, answer.label, answer.person) for answer in checked if outcomes[answer] in NEWS]
        project.store.add_answers([row for row in news if row[0] not in settled], resolve, _escaped(source))
        project.store.add_answers([row for row in news if row[0] in settled], True, _escaped(source))
        conflicts = State.of(project).conflicts & {answer.item for answer in checked}
    counts: Counter[str] = Counter(outcomes.values())
    return Recorded(**counts, conflicts=frozenset(conflicts))


def _checked(answers: Iterable[Answer], state: State, last_item: int) -> list[Answer]:
    """Each person's last answer about each item, with today's class: another session may have merged it."""
    latest = {}
    for answer in answers:
        require(answer.item in range(1, last_item + 1), f"There is no item {answer.item!r}.")
        label = state.classes.current(answer.label)
        require(label or answer.label is None, f"There is no class with the id {answer.label!r}.")
        item = int(answer.item)  # SQLite would store a NumPy integer as a blob
        latest[item, answer.person] = Answer(item, label, answer.person)
    return list(latest.values())


def _require_agreement(answers: list[Answer], state: State) -> None:
    labels: dict[int, int | None] = {}
    for answer in answers:
        first = labels.setdefault(answer.item, answer.label)
        require(first == answer.label, f"The answers about {state.id(answer.item)} disagree, so resolve nothing.")


def _outcome(answer: Answer, state: State, ever_given: set[Answer], resolve: bool) -> Outcome:
    standing = state.answers.get(answer.item, {})
    if resolve:
        is_current = set(standing.values()) == {answer.label}
        is_correction = bool(standing)
    else:
        is_current = answer.person in standing and standing[answer.person] == answer.label
        is_correction = answer.person in standing
    if is_current:
        return "already_known"
    if not resolve and answer in ever_given:
        agrees_with_label = answer.item in state.labels and state.labels[answer.item] == answer.label
        return "already_known" if agrees_with_label else "outdated"
    if is_correction:
        return "corrected"
    return "new" if answer.label else "cant_tell"


def _escaped(source: str) -> str:
    """In ASCII, since a file's name need not be Unicode."""
    return ascii(source)[1:-1]  # without the quotation marks
