"""Record answers, and carry what they say into the ballots and the checks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from cpal.labelling.answer import Answer
from cpal.labelling.ballots import Ballot, ballots_of
from cpal.labelling.certificates import keep_certificates
from cpal.labelling.checks import NO_LABEL, Check, Delivery, deliveries_of
from cpal.labelling.project import Project
from cpal.labelling.recording import Recorded, record_answers
from cpal.labelling.state import ASKED_AGAIN, State
from cpal.labelling.store import DrawRow, GuessRow


class Verdict(NamedTuple):
    wrong: bool
    """Whether a draw's settled answer counts as an error."""
    found: bool
    """Whether that error is certain enough to be taken off the bound."""
    disputed: bool = False
    """Whether an answer that agreed now differs."""


def record_and_judge(project: Project, answers: Iterable[Answer], resolve: bool, source: str) -> Recorded:
    """`record_answers`, but for the answers to repeated questions, which are votes."""
    with project.transaction():
        guesses = project.store.guesses()
        others, votes, known = _split_off_votes(State.of(project), guesses, list(answers))
        voted_on = {guesses[number].item for number in votes}
        with judging(project, not_blind={answer.item for answer in others if not answer.blind}, voted_on=voted_on):
            recorded = record_answers(project, others, resolve, source)
            corrected = _cast_later_votes(project, guesses, votes, source) if votes else 0
    return replace(
        recorded,
        corrected=recorded.corrected + corrected,
        repeated=len(votes) - corrected,
        already_known=recorded.already_known + known,
    )


@contextmanager
def judging(project: Project, not_blind: Set[int], voted_on: Set[int] = frozenset()) -> Iterator[None]:
    """All answers must be stored in such a block, so that none escapes the checks.

    Args:
        project: an open project.
        not_blind: the items whose answers may have been given with the model's label in sight.
        voted_on: the items that get a vote, which need not change their answers.
    """
    with project.transaction():
        before = State.of(project).answers
        deliveries = deliveries_of(project)
        yield
        after = State.of(project).answers
        seen = {*not_blind, *project.store.shown_items()}
        _cast_first_votes(project, seen)
        changed = {item for item in before.keys() | after.keys() if after.get(item) != before.get(item)}
        _judge(project, deliveries, changed | voted_on, seen)
        keep_certificates(project)


def _split_off_votes(
    state: State, guesses: dict[int, GuessRow], answers: list[Answer]
) -> tuple[list[Answer], dict[int, int], int]:
    """The ordinary answers, the new vote on each repeated question, and how many votes were known already."""
    repeats = {(guess.batch, guess.item): number for number, guess in guesses.items() if guess.role in ASKED_AGAIN}
    times_answered = Counter((answer.batch, answer.item) for answer in answers)
    others = []
    votes = {}
    known = 0
    for answer in answers:
        number = repeats.get((answer.batch or 0, answer.item))
        label = state.classes.current(answer.label)
        is_class = label or answer.label is None  # `record_answers` refuses others
        is_unanimous = times_answered[answer.batch, answer.item] == 1
        if number is None or not is_class or not is_unanimous:
            others.append(answer)
        elif guesses[number].vote is None:
            votes[number] = label or NO_LABEL
        elif state.classes.current(guesses[number].vote) == label:
            known += 1
        else:  # a vote is cast once, so this is a correction
            others.append(answer)
    return others, votes, known


def _cast_first_votes(project: Project, seen: set[int]) -> None:
    """Asking again would not make an answer blind, or help with one that people dispute."""
    state = State.of(project)
    votes = []
    for number, (item, role) in project.store.open_guesses().items():
        if role not in ASKED_AGAIN and item in state.answers:
            stands = item in seen or item in state.conflicts
            votes.append((state.labels.get(item, NO_LABEL), "once" if stands else role, number))
    project.store.set_votes(votes)


def _cast_later_votes(project: Project, guesses: dict[int, GuessRow], votes: dict[int, int], source: str) -> int:
    """What they settle becomes the label. Returns how many labels that changed."""
    project.store.set_votes((vote, guesses[number].role, number) for number, vote in votes.items())
    labels = State.of(project).labels
    ballots = ballots_of(project)
    finals = {}
    for number, vote in votes.items():
        item = guesses[number].item
        if guesses[number].role == "settle":
            finals[item] = vote
        elif (settled := ballots[item].settled) is not None and labels.get(item) == ballots[item].votes[0]:
            finals[item] = settled  # but a correction since the first answer stands
    answers = [Answer(item, label or None) for item, label in finals.items()]
    return record_answers(project, answers, resolve=True, source=source).corrected


def _judge(project: Project, deliveries_before: list[Delivery], touched: set[int], seen: set[int]) -> None:
    state = State.of(project)
    ballots = ballots_of(project)
    for delivery in deliveries_before:
        for check in delivery.checks:
            # An audit shows no bound before its last answer, so until then its answers may change freely.
            is_shown = not check.is_audit or delivery.is_finished(check)
            verdicts = {}
            for draw, guess in zip(check.draws, check.labels[check.drawn].tolist(), strict=True):
                if draw.item in touched or (draw.wrong is None and draw.item in state.answers):
                    verdict = _verdict(state, check, draw, guess, ballots.get(draw.item), draw.item in seen, is_shown)
                    if verdict:
                        verdicts[draw.item] = verdict
            if verdicts:
                project.store.set_verdicts(check.number, verdicts)


def _verdict(
    state: State, check: Check, draw: DrawRow, guess: int, ballot: Ballot | None, was_seen: bool, is_shown: bool
) -> Verdict | None:
    """None while the answer is not settled."""
    differs = state.labels.get(draw.item) != guess
    is_error = differs and draw.item not in state.conflicts
    if is_shown and draw.wrong is not None:  # no change can make it better than it first was
        return Verdict(draw.wrong, bool(draw.found), disputed=differs and not draw.wrong)
    if check.is_audit:
        return Verdict(differs or was_seen, is_error)
    if ballot is None or ballot.settled is None:
        return None
    settled_differs = ballot.settled != guess
    was_blind = ballot.question.role == "blind"
    return Verdict(settled_differs or not was_blind, is_error and settled_differs and ballot.is_confirmed, differs)
