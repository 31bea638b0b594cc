"""The answers to blind questions, of which two of three settle what a person says of an item.

A question's role is "once" if its first answer stands, and "blind" if an answer other than the model's guess is to be
asked for again, by questions of the role "repeat". The answer to one of the role "settle" replaces everyone's.
"""

from dataclasses import dataclass

import numpy as np

from cpal.conformal.error_rates import ErrorRates, Outcome
from cpal.labelling.checks import NO_LABEL
from cpal.labelling.project import Project
from cpal.labelling.state import State
from cpal.labelling.store import GuessRow

MOST_VOTES = 5
"""Three different answers settle nothing, so the question comes again, but not for ever."""
FORGETTING = 8
"""A guess counts by this power of the share of today's labels that its model had: models improve quickly."""


@dataclass(frozen=True)
class Ballot:
    question: GuessRow
    guess: int
    """As today's class, like the votes."""
    votes: list[int]
    """In order; `NO_LABEL` is "can't tell"."""

    @property
    def settled(self) -> int | None:
        """The person's answer: the first that was given twice. None while another is needed."""
        first = self.votes[0]
        if first in (self.guess, NO_LABEL) or self.question.role == "once":
            return first
        given_twice = (vote for position, vote in enumerate(self.votes) if vote in self.votes[:position])
        return next(given_twice, NO_LABEL if len(self.votes) >= MOST_VOTES else None)

    @property
    def is_confirmed(self) -> bool:
        """Whether the settled answer can be no slip."""
        return self.settled == NO_LABEL or (self.settled is not None and len(self.votes) > 1)

    @property
    def outcome(self) -> Outcome:
        if self.settled == self.guess or (self.settled is None and self.guess in self.votes):
            return Outcome.SLIP if len(self.votes) > 1 else Outcome.RIGHT
        return Outcome.WRONG if self.is_confirmed else Outcome.DIFFERS


def ballots_of(project: Project) -> dict[int, Ballot]:
    """That of each item whose latest guess has met an answer."""
    return project.cached(_read_ballots, "guesses", "classes")


def _read_ballots(project: Project) -> dict[int, Ballot]:
    current_id = State.of(project).classes.current_id | {NO_LABEL: NO_LABEL}
    ballots = {}
    for row in project.store.guesses().values():
        if row.vote is None:
            continue
        if row.role in ("once", "blind"):
            ballots[row.item] = Ballot(row, current_id[row.label], [current_id[row.vote]])
        elif row.role == "repeat":
            ballots[row.item].votes.append(current_id[row.vote])
    return ballots


def to_ask_again(project: Project) -> list[Ballot]:
    """The unsettled ones whose items have a file."""
    paths = State.of(project).paths
    return [ballot for item, ballot in ballots_of(project).items() if ballot.settled is None and item in paths]


def split_ballots(project: Project) -> list[int]:
    """The items that have had different answers, and none twice."""
    return [ballot.question.item for ballot in to_ask_again(project) if len(ballot.votes) > 1]


def latest_model(project: Project) -> int:
    """How many labels the latest model had whose guesses have met answers."""
    return max((ballot.question.labels for ballot in ballots_of(project).values()), default=0)


def error_rates(project: Project, model: int | None = None) -> ErrorRates:
    """Of a model with so many labels, by default the `latest_model`, from how its and earlier guesses fared."""
    ballots = list(ballots_of(project).values())
    model = model or latest_model(project)
    weights = (np.array([ballot.question.labels for ballot in ballots]) / max(model, 1)) ** FORGETTING
    sureness = np.array([ballot.question.sureness for ballot in ballots])
    outcomes = np.array([ballot.outcome for ballot in ballots], np.int64)
    return ErrorRates.fit(sureness, outcomes, weights, model / len(State.of(project).classes.names))
