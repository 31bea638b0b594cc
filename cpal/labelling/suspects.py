"""`cpal next --suspects`: ask again about the people's labels that are likeliest wrong."""

from dataclasses import dataclass

import numpy as np
import torch

from cpal.errors import require
from cpal.labelling.modelling import stored_features
from cpal.labelling.project import Project
from cpal.labelling.querying import Drawn
from cpal.labelling.state import Batch, State
from cpal.learners.suspects import suspects
from cpal.numerics.devices import float64_device

KIND = "suspects"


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
    """How often it has been answered as a suspect."""


def rank_suspects(project: Project) -> list[Suspect]:
    """See `Session.suspects`.

    The calibration sample is left out: correcting only the labels that a model doubts would flatter that model.
    """
    state = State.of(project)
    require(state.has_two_classes, f"Finding wrong labels needs labels of two classes. Run: {project.command('next')}")
    labels = dict(sorted(state.training.items()))
    items = sorted(state.paths)
    features = torch.from_numpy(stored_features(project, items)).to(float64_device(project.device))
    rows = torch.from_numpy(np.searchsorted(items, list(labels)))
    found = suspects(features, rows, torch.tensor(list(labels.values())))
    reviews = project.store.reviews()
    ranked = [
        Suspect(item, labels[item], alternative, score, reviews.get(item, 0))
        for item, alternative, score in zip(labels, found.alternatives.tolist(), found.scores.tolist(), strict=True)
    ]
    return sorted(ranked, key=lambda suspect: (suspect.reviews, -suspect.score))


def suspects_batch(project: Project, size: int) -> Drawn:
    """It shows neither the old label nor the model's, so that neither sways the answer."""
    suggestions: dict[int, int | None] = {suspect.item: None for suspect in rank_suspects(project)[:size]}
    with project.transaction():
        number = project.store.add_batch(KIND, suggestions)
        project.store.open_suspects(suggestions)
    return Drawn(Batch(number, KIND, parts=1, suggestions=suggestions), is_new=True)
