"""Record answers, and carry what they say into the ballots and the checks."""

from collections.abc import Iterable
from dataclasses import replace

from cpal.labelling.ballots import Ballot, ballots_of
from cpal.labelling.certificates import Target, keep_certificates
from cpal.labelling.checks import NO_LABEL, Check, Delivery, deliveries_of
from cpal.labelling.project import Project
from cpal.labelling.recording import Answer, Recorded, record_answers
from cpal.labelling.state import ASKED_AGAIN, State
from cpal.labelling.store import DrawRow, GuessRow

Verdict = tuple[bool, bool]
"""Whether a draw counts as an error, and whether that error is certain enough to be taken off the bound."""


def record_and_judge(project: Project, answers: Iterable[Answer], resolve: bool, source: str) -> Recorded:
    """`record_answers`, but for the answers to repeated questions, which are votes."""
    with project.transaction():
        before = State.of(project)
        deliveries = deliveries_of(project)
        guesses = project.store.guesses()
        others, votes, known = _split_off_votes(before, guesses, list(answers))
        recorded = record_answers(project, others, resolve, source)
        seen = {answer.item for answer in others if not answer.blind} | set(project.store.suggested_items())
        _cast_first_votes(project, guesses, seen)
        _cast_later_votes(project, guesses, votes)
        after = State.of(project)
        touched = {answer.item for answer in others if before.answers.get(answer.item) != after.answers[answer.item]}
        _judge(project, deliveries, touched | {guesses[number].item for number in votes}, seen)
        if target := Target.stored(project):
            keep_certificates(project, target)
    return replace(recorded, repeated=len(votes), already_known=recorded.already_known + known)


def _split_off_votes(
    state: State, guesses: dict[int, GuessRow], answers: list[Answer]
) -> tuple[list[Answer], dict[int, int], int]:
    """The ordinary answers, the new vote on each repeated question, and how many votes were known already."""
    repeats = {(guess.batch, guess.item): number for number, guess in guesses.items() if guess.role in ASKED_AGAIN}
    others = []
    votes = {}
    known = 0
    for answer in answers:
        number = repeats.get((answer.batch or 0, answer.item))
        label = state.classes.current(answer.label)
        is_class = label or answer.label is None  # `record_answers` refuses others
        if number is None or not is_class:
            others.append(answer)
        elif guesses[number].vote is None:
            votes[number] = label or NO_LABEL
        elif state.classes.current(guesses[number].vote) == label:
            known += 1
        else:  # a vote is cast once, so this is a correction
            others.append(answer)
    return others, votes, known


def _cast_first_votes(project: Project, guesses: dict[int, GuessRow], seen: set[int]) -> None:
    """Asking again would not make an answer blind, or help with one that people dispute."""
    state = State.of(project)
    for number, guess in guesses.items():
        if guess.vote is None and guess.role not in ASKED_AGAIN and guess.item in state.answers:
            role = "once" if guess.item in seen or guess.item in state.conflicts else guess.role
            project.store.set_vote(number, state.labels.get(guess.item, NO_LABEL), role)


def _cast_later_votes(project: Project, guesses: dict[int, GuessRow], votes: dict[int, int]) -> None:
    """What they settle becomes the label, unless that has been corrected in the meantime."""
    for number, vote in votes.items():
        project.store.set_vote(number, vote, guesses[number].role)
    state = State.of(project)
    ballots = ballots_of(project)
    finals = {}
    for number, vote in votes.items():
        item = guesses[number].item
        if guesses[number].role == "settle":
            if item in state.conflicts:
                finals[item] = vote
        elif (settled := ballots[item].settled) is not None and settled != state.labels.get(item) == ballots[
            item
        ].votes[0]:
            finals[item] = settled
    answers = [Answer(item, label or None) for item, label in finals.items()]
    if answers:
        record_answers(project, answers, resolve=True, source="")


def _judge(project: Project, deliveries_before: list[Delivery], touched: set[int], seen: set[int]) -> None:
    state = State.of(project)
    ballots = ballots_of(project)
    for delivery in deliveries_before:
        for check in delivery.checks:
            # An audit shows no bound before its last answer, so until then its answers may change freely.
            is_shown = not check.is_audit or not delivery.open_draws(check)
            verdicts = {}
            for draw, guess in zip(check.draws, check.labels[check.drawn].tolist(), strict=True):
                if draw.item in touched:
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
    if is_shown and draw.wrong is not None:  # it can only get worse
        return draw.wrong or differs, bool(draw.found) and is_error
    if check.is_audit:
        return differs or was_seen, is_error
    if ballot is None or ballot.settled is None:
        return None
    settled_differs = ballot.settled != guess
    was_blind = ballot.question.role == "blind"
    return differs or settled_differs or not was_blind, is_error and settled_differs and ballot.is_confirmed
