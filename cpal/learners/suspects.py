"""Find the labels that are likeliest wrong, by what all the other labels say of each item."""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from cpal.errors import require
from cpal.learners.class_scores import class_scores
from cpal.learners.label_noise import fit_label_noise
from cpal.learners.pool_graphs import WHITENING_FLOORS
from cpal.numerics.cells import split, surroundings
from cpal.numerics.copies import first_copies
from cpal.numerics.discriminant import discriminant
from cpal.numerics.feature_maps import FeatureMap, sampled_maps
from cpal.numerics.modes import default_modes
from cpal.numerics.tensors import row_blocks
from cpal.progress import progress

MAX_AT_ONCE = 4096
"""More labels than this are scored in cells, each of which learns from its own labels and those around it."""
CELL_SIZE = 1024
NEIGHBOURS = 32
"""Of each item in a cell, so many may be among its surroundings."""
CANDIDATES = 30
"""The classes that are weighed for an item: its label, and the likeliest others."""
NEAR_COPY_CREDIT = 2.0
"""The log-odds that near copies take off by agreeing, however many they are: they may be separate photos."""
MOST_WITHOUT_WAITING = 2500
LABEL_CREDIT = 3.0
"""The log-odds that a label is right before its image is looked at: about 20 to 1."""


class Suspects(NamedTuple):
    """What `suspects` says of m labels."""

    scores: Tensor
    """(m,) the estimated log-odds that the label is wrong. They rank labels, and guarantee nothing."""
    alternatives: Tensor
    """(m,) the likeliest class other than the label. Where the score is below 0, the label is likelier still."""


@default_modes
def suspects(features: Tensor, rows: Tensor, labels: Tensor) -> Suspects:
    """Score how likely each label is wrong. Copies that share a label are left out together, and get one score.

    Args:
        features: (n, d) of all items, on a device that has float64. Unlabelled ones help to centre and whiten them.
        rows: (m,) the labelled rows.
        labels: (m,) their classes, as any integers. At least two must differ.

    Returns:
        A score and an alternative for each of `rows`, on the features' device.

    Example:
        >>> features = torch.eye(2).repeat(20, 1) + torch.randn(40, 2, generator=torch.Generator().manual_seed(0)) / 9
        >>> labels = torch.tensor([0, 1] * 19 + [0, 0])
        >>> found = suspects(features, torch.arange(40), labels)
        >>> int(found.scores.argmax()), int(found.alternatives[39])
        (39, 1)
    """
    require(len(rows) == len(labels), f"Expected a label for each of the {len(rows)} rows, got {len(labels)}.")
    classes, labels = labels.to(features.device).unique(return_inverse=True)
    require(len(classes) >= 2, f"Finding wrong labels needs labels of two classes, got {len(classes)}.")
    feature_maps = sampled_maps(features, WHITENING_FLOORS)
    features = features[rows.to(features.device)]

    firsts = _first_of_agreeing_copies(first_copies(feature_maps[-1](features)), labels)
    kept, case_of_item = firsts.unique(return_inverse=True)
    found = _score_in_cells(feature_maps, features[kept], labels[kept])
    is_near_copy = (features != features[firsts]).any(1)
    has_near_copies = torch.isin(firsts, firsts[is_near_copy])
    scores = found.scores[case_of_item] - NEAR_COPY_CREDIT * has_near_copies
    return Suspects(scores, classes[found.alternatives[case_of_item]])


@default_modes
def quick_suspects(features: Tensor, rows: Tensor, labels: Tensor) -> Suspects:
    """`suspects` for a person who is waiting: with many labels, by linear discriminant analysis alone."""
    if len(rows) <= MOST_WITHOUT_WAITING:
        return suspects(features, rows, labels)
    classes, labels = labels.to(features.device).unique(return_inverse=True)
    points = features[rows.to(features.device)]
    weights, biases = discriminant(points, labels, len(classes))
    result = Suspects(points.new_empty(len(labels)), torch.empty_like(labels))
    for block in row_blocks(len(labels), len(classes)):
        logits = torch.addmm(biases, points[block], weights)
        own = logits.gather(1, labels[block, None])[:, 0]
        others = logits.scatter_(1, labels[block, None], -torch.inf)
        result.scores[block] = others.logsumexp(1) - own - LABEL_CREDIT
        result.alternatives[block] = classes[others.argmax(1)]
    return result


def _first_of_agreeing_copies(firsts: Tensor, labels: Tensor) -> Tensor:
    """(m,) the item that stands for each, from the (m,) first of its copies.

    Copies whose labels differ were labelled one by one, so each stands for itself, and they outvote each other.
    """
    is_disputed = torch.isin(firsts, firsts[labels != labels[firsts]])
    return torch.where(is_disputed, torch.arange(len(labels), device=labels.device), firsts)


def _score_in_cells(feature_maps: list[FeatureMap], features: Tensor, labels: Tensor) -> Suspects:
    """Score the (m,) labels of (m, d) features, in time and memory that grow about as m, but for finding neighbours."""
    is_only = labels.bincount()[labels] == 1
    if len(labels) <= MAX_AT_ONCE:
        return _score(feature_maps, features, labels, is_only)
    points = feature_maps[1](features)
    everything = torch.arange(len(labels), device=labels.device)
    result = Suspects(points.new_empty(len(labels)), torch.empty_like(labels))
    for cell in progress(list(split(points, everything, CELL_SIZE)), "Checking labels"):
        known = torch.cat([cell, surroundings(points, cell, CELL_SIZE, NEIGHBOURS)])
        found = _score(feature_maps, features[known], labels[known], is_only[known])
        result.scores[cell] = found.scores[: len(cell)]
        result.alternatives[cell] = found.alternatives[: len(cell)]
    return result


def _score(feature_maps: list[FeatureMap], features: Tensor, labels: Tensor, is_only: Tensor) -> Suspects:
    """Score (m,) labels by each other. `is_only` marks the items whose class has no other in the project."""
    # Classes 0 and 1 are always there, so that a cell of a single class has an alternative too.
    classes = torch.cat([labels, labels.new_tensor([0, 1])]).unique()
    labels = torch.searchsorted(classes, labels)
    targets = functional.one_hot(labels, len(classes)).float()
    predictors = [scores for each in feature_maps for scores in class_scores(each(features), targets)]
    ranking = reduce(torch.add, predictors).scatter_(1, labels[:, None], torch.inf)
    candidates = ranking.topk(min(CANDIDATES, len(classes)), dim=1).indices
    scores = torch.stack([each.gather(1, candidates) for each in predictors], dim=2)
    _vouch_for_only_items(scores, is_only)

    evidence = fit_label_noise(scores.double(), candidates, len(classes))
    log_odds = evidence[:, 1:].logsumexp(1) - evidence[:, 0]
    alternatives = candidates.gather(1, 1 + evidence[:, 1:].argmax(1, keepdim=True))[:, 0]
    return Suspects(log_odds.float(), classes[alternatives])


def _vouch_for_only_items(scores: Tensor, is_only: Tensor) -> None:
    """Nothing can predict a class's only item. So in the (m, k, predictors) scores, its label gets the usual ones.

    It is then suspect only if it fits another class as well as that class's own items do.
    """
    if is_only.all():
        scores.zero_()
    elif is_only.any():
        scores[is_only, 0] = scores[~is_only, 0].quantile(0.25, dim=0)
