"""Record answers: which of them are news, and what they change."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from cpal.errors import require
from cpal.labelling.answer import Answer
from cpal.labelling.history import UNNAMED, History
from cpal.labelling.origins import escaped, unescaped
from cpal.labelling.project import Project
from cpal.labelling.state import State

Outcome = Literal["new", "corrected", "cant_tell", "already_known", "outdated"]
NEWS = ("new", "corrected", "cant_tell")
"""The outcomes of the answers that are stored."""


@dataclass(frozen=True)
class Replacement:
    """A class that a row of a file has replaced."""

    item: int
    person: str
    old: int
    old_source: str
    new: int | None


@dataclass(frozen=True)
class Recorded:
    """How many answers had each outcome."""

    new: int = 0
    corrected: int = 0
    cant_tell: int = 0
    repeated: int = 0
    """Answers to a question that was put again."""
    already_known: int = 0
    outdated: int = 0
    """Given before and corrected since, and so not stored."""
    conflicts: frozenset[int] = frozenset()
    """Those of the answered items that people now disagree on."""
    kept_apart: int = 0
    """How many answers were stored as those of a second person, who gave no name."""
    replaced: tuple[Replacement, ...] = ()
    """Empty for answers that were given as data, or to resolve."""


def record_answers(project: Project, answers: Iterable[Answer], resolve: bool, source: str) -> Recorded:
    """See `Session.record`. People's names are taken as they are spelt."""
    with project.transaction():
        state = State.of(project)
        checked = _checked(answers, state, project.store.last_item())
        replaced: tuple[Replacement, ...] = ()
        if resolve:
            _require_agreement(checked, state)
        outcomes = {answer: _outcome(answer, state, resolve) for answer in checked if resolve or not answer.origin}
        if from_file := [answer for answer in checked if answer not in outcomes]:
            history = History(project, state, source)
            outcomes |= _outcomes_in_file(from_file, history)
            replaced = _replacements(outcomes, history)
        news = [answer for answer, outcome in outcomes.items() if outcome in NEWS]
        rows = [(each.item, each.label, each.person, each.origin.name if each.origin else None) for each in news]
        project.store.add_answers(rows, final=resolve, source=escaped(source))
        conflicts = State.of(project).conflicts & {answer.item for answer in checked}
    counts: Counter[str] = Counter(outcomes.values())
    kept_apart = sum(answer.person.startswith(UNNAMED) for answer in news)
    return Recorded(**counts, conflicts=frozenset(conflicts), kept_apart=kept_apart, replaced=replaced)


def _checked(answers: Iterable[Answer], state: State, last_item: int) -> list[Answer]:
    """Each person's last answer about each item, with today's class: another session may have merged it."""
    latest = {}
    for answer in answers:
        require(answer.item in range(1, last_item + 1), f"There is no item {answer.item!r}.")
        label = state.classes.current(answer.label)
        require(label or answer.label is None, f"There is no class with the id {answer.label!r}.")
        item = int(answer.item)  # SQLite would store a NumPy integer as a blob
        latest[item, answer.person] = replace(answer, item=item, label=label)
    return list(latest.values())


def _require_agreement(answers: list[Answer], state: State) -> None:
    labels: dict[int, int | None] = {}
    for answer in answers:
        first = labels.setdefault(answer.item, answer.label)
        require(first == answer.label, f"The answers about {state.id(answer.item)} disagree, so resolve nothing.")


def _outcome(answer: Answer, state: State, resolve: bool) -> Outcome:
    standing = state.answers.get(answer.item, {})
    if resolve:
        is_current = set(standing.values()) == {answer.label}
        is_correction = bool(standing)
    else:
        is_current = answer.person in standing and standing[answer.person] == answer.label
        is_correction = answer.person in standing
    if is_current:
        return "already_known"
    if is_correction:
        return "corrected"
    return "new" if answer.label else "cant_tell"


def _outcomes_in_file(answers: list[Answer], history: History) -> dict[Answer, Outcome]:
    """By answer, with the person that it is stored under."""
    repetitions = history.repetitions(answers)
    outcomes: dict[Answer, Outcome] = {}
    for answer, attributed in zip(answers, history.with_authors(answers, repetitions), strict=True):
        if answer not in repetitions:
            outcomes[attributed] = _outcome(attributed, history.state, resolve=False)
        elif history.stands(answer) or (answer.label and answer.label == history.state.labels.get(answer.item)):
            outcomes[answer] = "already_known"
        else:
            outcomes[answer] = "outdated"
    return outcomes


def _replacements(outcomes: dict[Answer, Outcome], history: History) -> tuple[Replacement, ...]:
    replacements = []
    for answer, outcome in outcomes.items():
        old = history.state.answers.get(answer.item, {}).get(answer.person)
        if outcome == "corrected" and answer.origin and old:
            old_source = unescaped(history.last_row(answer).source)
            replacements.append(Replacement(answer.item, answer.person, old, old_source, answer.label))
    return tuple(replacements)
