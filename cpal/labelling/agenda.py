"""What a page needs in order to ask: the next questions, the classes with examples, and how far the folder is."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from cpal.labelling.acts import FIRST_TURN
from cpal.labelling.ballots import to_ask_again
from cpal.labelling.batches import undone_items
from cpal.labelling.certificates import Target
from cpal.labelling.progress import Standing, needed_items, standings, useful_questions
from cpal.labelling.project import Project
from cpal.labelling.state import ASKED_AGAIN, Batch, State
from cpal.labelling.status import Status, read_status

MOST_ASKS = 40
EXAMPLES = 4


@dataclass(frozen=True)
class Ask:
    """A question, with no more than the person may know of it."""

    item: int
    path: str
    turn: int = FIRST_TURN
    """Tells a repeated question from the item's first, and from its others."""
    suggestion: int | None = None
    disputed: tuple[int, ...] = ()
    """The classes that people disagree about."""


@dataclass(frozen=True)
class Agenda:
    target: Target
    status: Status
    asks: list[Ask]
    """Those whose answers were undone, and then the first of the open batch's."""
    waiting: int
    """How many that batch has in all."""
    starters: list[Ask]
    """Random ones, for the seconds in which the model is still being loaded."""
    classes: dict[int, str]
    examples: dict[int, list[int]]
    """A few items of each class."""
    version: tuple[int, ...]
    """It changes with the files, the classes, the answers and the target."""

    @property
    def is_done(self) -> bool:
        return bool(self.status.progress and self.status.progress.is_done)


def read_agenda(project: Project) -> Agenda:
    """To be called in a transaction."""
    state = State.of(project)
    target = Target.of(project)
    found = standings(project, target)
    waiting = useful_questions(project, found)
    undone = undone_items(project, state)
    others = [item for item in waiting if item not in undone][:MOST_ASKS]
    asks = asks_of(project, state.open_batch, others) if state.open_batch else []
    checksums = project.store.checksums("files", "classes", "answers", "guesses", "draws")
    return Agenda(
        target=target,
        status=read_status(project, target),
        asks=[*(Ask(item, state.paths[item]) for item in undone), *asks],
        waiting=len(waiting),
        starters=_starters(project, found, [*undone, *waiting]),
        classes=state.classes.names,
        examples=class_examples(project, waiting),
        version=(*checksums, hash(target)),
    )


def asks_of(project: Project, batch: Batch, items: list[int]) -> list[Ask]:
    state = State.of(project)
    guesses = project.store.guesses(batch.number)
    turns = {each.item: turn for turn, each in guesses.items() if each.role in ASKED_AGAIN and each.vote is None}
    return [
        Ask(
            item=item,
            path="" if batch.kind == "suspects" else state.paths[item],  # in a sorted folder it is the old label
            turn=turns.get(item, FIRST_TURN) if item in state.answers else FIRST_TURN,
            suggestion=state.classes.current(batch.suggestions[item]),
            disputed=state.disputed_classes(item),
        )
        for item in items
    ]


def class_examples(project: Project, asked: list[int]) -> dict[int, list[int]]:
    """The earliest that people labelled, so the model has no say in them. None is asked about, now or later."""
    state = State.of(project)
    unfit = {*asked, *(ballot.question.item for ballot in to_ask_again(project))}
    examples: dict[int, list[int]] = defaultdict(list)
    for item, label in state.labels.items():
        if len(examples[label]) < EXAMPLES and item in state.paths and item not in unfit:
            examples[label].append(item)
    return dict(examples)


def _starters(project: Project, found: list[Standing], waiting: list[int]) -> list[Ask]:
    """In an order that stays while they are answered."""
    state = State.of(project)
    order = np.random.default_rng(project.setting("seed")).permutation(project.store.last_item()) + 1
    is_fit = np.isin(order, needed_items(project, found)) & ~np.isin(order, [*waiting, *state.answers])
    return [Ask(item, state.paths[item]) for item in order[is_fit][:MOST_ASKS].tolist()]
