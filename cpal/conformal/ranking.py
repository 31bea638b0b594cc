"""Rank a model's predictions by confidence, without any label, so that the first ones are wrong most rarely."""

import torch
from torch import Tensor

from cpal.numerics.deterministic_sums import group_sums
from cpal.numerics.discriminant import discriminant
from cpal.numerics.tensors import argsort_descending


def rank_by_confidence(probabilities: Tensor, points: Tensor, rng: torch.Generator) -> Tensor:
    """(m,) rows from the most confident prediction down, by the sum of their ranks under two measures.

    The first measure is an item's doubt, one minus its top probability, times the mean doubt of its predicted class.
    But a model that follows local neighbours is sure of some of its mistakes. So the second is the margin of a linear
    discriminant that is fitted to all its predictions, and sees each class as a whole.

    Args:
        probabilities: (m, classes)
        points: (m, d) the items' embeddings.
        rng: breaks ties.
    """
    top = probabilities.argmax(1)
    doubt = probabilities.scatter(1, top[:, None], 0).sum(1)  # 1 minus the top probability would round to 0
    _, predicted = top.unique(return_inverse=True)  # numbered among the classes that are predicted at all
    counts = predicted.bincount()
    class_doubt = group_sums(predicted, doubt, len(counts)) / counts
    rank_sums = _ranks(-doubt * class_doubt[predicted])
    if len(counts) > 1:
        rank_sums += _ranks(_discriminant_margins(points, predicted, len(counts)))
    return argsort_descending(rank_sums, rng=rng)


def _discriminant_margins(points: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(m,) the logit of each point's label minus the best other one, under LDA fitted to those labels."""
    weights, biases = discriminant(points, labels, classes)
    logits = points @ weights + biases
    own = logits.gather(1, labels[:, None])[:, 0]
    best_other = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return own - best_other


def _ranks(values: Tensor) -> Tensor:
    """(m,) each value's position in rising order."""
    return values.argsort(stable=True).argsort()
