"""`cpal next --suspects`: ask again about the people's labels that are likeliest wrong."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

from cpal.errors import require
from cpal.labelling.batches import Drawn, save_batch, settling
from cpal.labelling.modelling import stored_features
from cpal.labelling.project import Project
from cpal.labelling.state import State
from cpal.learners.suspects import quick_suspects, suspects
from cpal.numerics.devices import float64_device


@dataclass(frozen=True)
class Suspect:
    item: int
    label: int
    """The id of its class."""
    alternative: int
    """That of the likeliest other class."""
    score: float
    """The estimated log-odds that the label is wrong. It ranks labels, and guarantees nothing."""
    reviews: int
    """How often this label has been given to it as a suspect, to end a conflict, or in a gallery."""


def rank_suspects(project: Project, state: State, is_quick: bool = False) -> list[Suspect]:
    """See `Session.suspects`.

    The calibration sample is left out: correcting only the labels that a model doubts would flatter that model.
    """
    require(state.has_two_classes, f"Finding wrong labels needs labels of two classes. Run: {project.command('next')}")
    labels = dict(sorted(state.training.items()))
    items = sorted(state.paths)
    features = torch.from_numpy(stored_features(project, items)).to(float64_device(project.device))
    rows = torch.from_numpy(np.searchsorted(items, list(labels)))
    found = (quick_suspects if is_quick else suspects)(features, rows, torch.tensor(list(labels.values())))
    settled = [(guess.item, guess.vote) for guess in project.store.guesses().values() if guess.role == "settle"]
    reviewed = [*settled, *project.store.reviewed()]
    reviews = Counter(item for item, label in reviewed if label and state.classes.current(label) == labels.get(item))
    ranked = [
        Suspect(item, labels[item], alternative, score, reviews[item])
        for item, alternative, score in zip(labels, found.alternatives.tolist(), found.scores.tolist(), strict=True)
    ]
    return sorted(ranked, key=lambda suspect: (suspect.reviews, -suspect.score))


def suspects_batch(project: Project, size: int) -> Drawn:
    """It shows neither the old label nor the model's, so that neither sways the answer."""
    state = State.of(project)
    ranked = rank_suspects(project, state)
    return save_batch(project, state, "suspects", [settling(suspect.item) for suspect in ranked[:size]])
