"""A project's labels for review: each class with its least sure images first, the suspects, and the conflicts.

It holds no guess that a check may still need to be blind: only people's labels, and the model's certified ones.
"""

from collections import defaultdict
from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import logit

from cpal.labelling.ballots import to_ask_again
from cpal.labelling.certificates import Target, certified_classes
from cpal.labelling.checks import NO_LABEL, Ints, deliveries_of
from cpal.labelling.modelling import Models
from cpal.labelling.project import Project
from cpal.labelling.state import State
from cpal.labelling.suspects import rank_suspects


class Tile(NamedTuple):
    item: int
    path: str
    label: int | None
    source: Literal["person", "model", "none"]
    """Of the label, which is None for "can't tell". A conflict has none."""
    others: tuple[int, ...] = ()
    """The classes in a conflict, or the likelier one of a suspect."""
    doubt: float = -inf
    """The estimated log-odds that the label is wrong."""


@dataclass(frozen=True)
class Gallery:
    groups: dict[str, list[Tile]]
    """By "suspects", "conflicts", "skipped", or "class" and its id."""
    hidden: int
    """How many images are in none."""


def read_gallery(project: Project, models: Models) -> Gallery:
    with project.transaction(write=False):
        state = State.of(project)
        certified = certified_classes(project, Target.of(project))
        still_blind = _still_blind(project)
    by_people = _people_tiles(project, state)
    groups: dict[str, list[Tile]] = defaultdict(list)
    for tile in sorted([*by_people, *_model_tiles(models, state, certified)], key=lambda tile: -tile.doubt):
        if tile.item not in still_blind:
            groups[f"class {tile.label}"].append(tile)
            if tile.others:
                groups["suspects"].append(tile)
    for item in sorted(state.conflicts & state.paths.keys()):
        groups["conflicts"].append(Tile(item, state.paths[item], None, "none", state.disputed_classes(item)))
    for item in sorted(state.skipped & state.paths.keys()):
        groups["skipped"].append(Tile(item, state.paths[item], None, "person"))
    shown = sum(len(tiles) for name, tiles in groups.items() if name != "suspects")
    return Gallery(dict(groups), hidden=len(state.paths) - shown)


def _still_blind(project: Project) -> set[int]:
    """The items whose answers can still count for a check: as a repeat, or as a change before an audit's end."""
    items = {ballot.question.item for ballot in to_ask_again(project)}
    for delivery in deliveries_of(project):
        for check in delivery.checks:
            if check.is_audit and not delivery.is_finished(check):
                items.update(draw.item for draw in check.draws)
    return items


def _people_tiles(project: Project, state: State) -> list[Tile]:
    """Those that were reviewed before, and the calibration sample, come last."""
    tiles = {
        item: Tile(item, state.paths[item], label, "person")
        for item, label in state.labels.items()
        if item in state.paths
    }
    for suspect in rank_suspects(project, state, is_quick=True) if state.has_two_classes else []:
        if not suspect.reviews:
            others = (suspect.alternative,) if suspect.score > 0 else ()
            tiles[suspect.item] = tiles[suspect.item]._replace(others=others, doubt=suspect.score)
    return list(tiles.values())


def _model_tiles(models: Models, state: State, certified: Ints) -> list[Tile]:
    certified[state.calibration] = NO_LABEL
    items = np.flatnonzero(certified)
    if not len(items) or not state.has_two_classes:
        return []
    guesses = models.classifier(state).guesses(items, certified[items])
    doubts = -logit([guess.confidence for guess in guesses.values()])
    return [
        Tile(item, state.paths[item], guess.label, "model", doubt=doubt)
        for (item, guess), doubt in zip(guesses.items(), doubts.tolist(), strict=True)
    ]
