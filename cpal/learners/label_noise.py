"""Weigh several left-out predictors under a model of how labels go wrong, and say how likely each label is to be."""

import torch
from torch import Tensor
from torch.nn import functional

from cpal.numerics.deterministic_sums import group_sums

USUAL_ERROR = 0.03
"""The share of wrong labels that is expected. What random slips leave of it is put down to confusions."""
LEAST_ERROR = 0.003
"""Neither kind of error is taken to be rarer."""
USUAL_WEIGHT = 8.0
"""The centre of the prior on the sum of the predictors' weights."""
WEIGHT_PRIOR_STRENGTH = 0.3
CONFUSION_PRIOR_STRENGTH = 3.0
"""For so many confusions of a class, its images' own likeness to other classes counts as much as where those went."""
STEPS = 16


def fit_label_noise(scores: Tensor, candidates: Tensor, classes: int) -> Tensor:
    """Fit by expectation-maximisation: the true class is a softmax of weighted scores, and the label may differ.

    A wrong label is a slip, to any class, or a confusion, with a class that is like the image or often taken for its
    class. Only slips give labels that are far off, which shows how common they are.

    Args:
        scores: (n, k, predictors) of each item's k candidate classes, computed without its own label.
        candidates: (n, k) those classes. The first is the item's label.
        classes: their number, at least 2.

    Returns:
        (n, k) the log-probabilities of each candidate being the true class, given the label.
    """
    weights = scores.new_full(scores.shape[2:], USUAL_WEIGHT / scores.shape[2])
    slip_rate = USUAL_ERROR / 2
    confusions = scores.new_zeros(candidates.shape)
    for _ in range(STEPS):
        logits = scores @ weights
        confusion_rate = max(LEAST_ERROR, USUAL_ERROR - slip_rate)
        by_slip = slip_rate / (classes - 1)
        by_confusion = confusion_rate * _confusion_shares(logits, confusions, candidates, classes)
        chances = by_slip + by_confusion
        chances[:, 0] = 1 - slip_rate - confusion_rate
        log_posterior = (logits + chances.log()).log_softmax(1)
        posterior = log_posterior.exp()

        per_chance = posterior / chances
        per_chance[:, 0] = 0  # a right label is neither kind of error
        confusions = per_chance * by_confusion
        slip_rate = min(0.5, max(LEAST_ERROR, by_slip * float(per_chance.sum(1).mean())))
        weights = _newton_step(scores, weights, posterior)
    return log_posterior


def _confusion_shares(logits: Tensor, confusions: Tensor, candidates: Tensor, classes: int) -> Tensor:
    """(n, k) the chance that a confusion gives the item its label, if its true class is that candidate.

    `confusions` holds the (n, k) probabilities that this has happened. An item's own are left out of the counts.
    """
    likeness = logits.softmax(1) + 1e-12
    by_image = (likeness[:, :1] / (likeness.sum(1, keepdim=True) - likeness)).clamp(max=1)
    pairs = candidates * classes + candidates[:, :1]
    counts = group_sums(pairs.flatten(), confusions.flatten(), classes**2)
    of_pair = counts[pairs] - confusions
    of_class = counts.view(classes, classes).sum(1)[candidates] - confusions
    by_class = (of_pair + CONFUSION_PRIOR_STRENGTH * by_image) / (of_class + CONFUSION_PRIOR_STRENGTH)
    return (by_image + by_class) / 2


def _newton_step(scores: Tensor, weights: Tensor, targets: Tensor) -> Tensor:
    """(predictors,) weights with a lower penalised cross-entropy against the (n, k) soft targets."""
    usual = USUAL_WEIGHT / len(weights)

    def loss(trial: Tensor) -> Tensor:
        penalty = WEIGHT_PRIOR_STRENGTH / 2 * (trial - usual).square().sum()
        return functional.cross_entropy(scores @ trial, targets, reduction="sum") + penalty

    probabilities = (scores @ weights).softmax(1)
    gradient = (probabilities - targets).flatten() @ scores.flatten(0, 1) + WEIGHT_PRIOR_STRENGTH * (weights - usual)
    offsets = scores - probabilities[:, None] @ scores
    offsets = offsets.mul_(probabilities.sqrt()[..., None]).flatten(0, 1)
    hessian = offsets.T @ offsets
    hessian.diagonal().add_(WEIGHT_PRIOR_STRENGTH)
    step = torch.linalg.solve(hessian, gradient)
    # A whole step can overshoot where the softmax is saturated.
    before = loss(weights)
    trials = (weights - step / 2**halvings for halvings in range(10))
    return next((trial for trial in trials if loss(trial) <= before), weights)
