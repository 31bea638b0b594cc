"""Nonconformity scores: how strange each label would be for an item."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from cpal.conformal.outputs import Kind, as_probabilities, kind_of
from cpal.errors import require, suggest
from cpal.numerics.deterministic_sums import running_sums

ScoreName = Literal["margin", "lac", "aps", "raps", "saps"]
DEFAULT_PENALTIES = {"raps": 0.01, "saps": 0.2}


@dataclass(frozen=True)
class Score:
    """A nonconformity score: a function from a model's outputs to a score for each label; larger is stranger.

    Args:
        name: which score. "margin" is the paper's Eq. 10, on the outputs as given. The others use probabilities, or
            the softmax of logits. "lac" is one minus a label's probability. "aps" sums the probabilities from the top
            label down to it, and "raps" adds a penalty for each rank. "saps" keeps only the top probability, and
            counts each further rank as the penalty.
        gamma: for "margin", the weight of a label's own output against the best other one, from 0 to 1.
        penalty: what each rank adds in "raps" and "saps". None means 0.01 and 0.2.
        free_ranks: the number of top ranks that "raps" does not penalise. The last rank is always penalised.
        randomised: whether "aps", "raps" and "saps" count only a random share of a label's own term, which makes
            sets smaller.

    Example:
        >>> probabilities = torch.tensor([[0.5, 0.375, 0.125]])
        >>> Score("lac")(probabilities).tolist()
        [[0.5, 0.625, 0.875]]
        >>> Score("aps", randomised=False)(probabilities).tolist()
        [[0.5, 0.875, 1.0]]
    """

    name: ScoreName = "margin"
    gamma: float = 0.5
    penalty: float | None = None
    free_ranks: int = 5
    randomised: bool = True

    def __post_init__(self) -> None:
        names = get_args(ScoreName)
        require(self.name in names, f"There is no score {self.name}. {suggest(str(self.name), names)}")
        require(0 <= self.gamma <= 1, f"gamma must lie between 0 and 1, got {self.gamma}.")
        require((self.penalty or 0) >= 0 and self.free_ranks >= 0, "penalty and free_ranks must be 0 or more.")

    def __call__(self, outputs: Tensor, kind: Kind | None = None) -> Tensor:
        """Score every label of every item.

        Args:
            outputs: (m, classes) probabilities, logits or decision values.
            kind: "probabilities" or "logits". None takes them as probabilities if every row can be.

        Returns:
            (m, classes) float64 scores.
        """
        if self.name == "margin":
            return nonconformity(outputs, self.gamma)
        p = as_probabilities(outputs, kind or kind_of(outputs))
        if self.name == "lac":
            return 1 - p
        p, order = p.sort(dim=1, descending=True, stable=True)
        scores = self._adaptive_scores(p)
        return torch.empty_like(scores).scatter_(1, order, scores)

    def _adaptive_scores(self, p: Tensor) -> Tensor:
        """APS, RAPS or SAPS for (m, classes) probabilities that fall along each row."""
        ranks = torch.arange(1, p.shape[1] + 1).to(p)
        share = _uniform_from_item(p) if self.randomised else 1.0
        penalty = DEFAULT_PENALTIES.get(self.name, 0.0) if self.penalty is None else self.penalty
        if self.name == "saps":
            top = p[:, :1]
            return torch.where(ranks == 1, share * top, top + (ranks - 2 + share) * penalty)
        scores = running_sums(p) - (1 - share) * p
        if self.name == "raps":
            free_ranks = min(self.free_ranks, len(ranks) - 1)
            scores += penalty * (ranks - free_ranks).clamp(min=0)
        return scores


def _uniform_from_item(descending: Tensor) -> Tensor:
    """(m, 1) pseudo-random numbers in [0, 1), from the low digits of the log ratio of each item's top probabilities.

    Any fixed function of an item keeps the guarantee. Unlike a seeded generator, this one gives an item
    the same set whatever it is batched with, and does not repeat one draw over many single calls.
    """
    logs = descending[:, :2].clamp(min=1e-300).log()
    log_ratio = logs[:, :1] - logs[:, 1:]
    return (log_ratio * 997).frac()  # the factor moves the leading digits out of the fraction


def nonconformity(outputs: Tensor, gamma: float = 0.5) -> Tensor:
    """Eq. 10 for every label: `-gamma * its output + (1 - gamma) * the best other output`.

    Args:
        outputs: (m, classes) softmax probabilities or decision values.
        gamma: 0.5 gives the margin score and 1 the hinge score.

    Example:
        >>> nonconformity(torch.tensor([[0.75, 0.25, 0.0]])).tolist()
        [[-0.25, 0.25, 0.375]]
    """
    outputs = outputs.double()
    first, second = outputs.topk(2, dim=1).values.split(1, dim=1)
    best_other = torch.where(outputs == first, second, first)
    return best_other.mul_(1 - gamma) - gamma * outputs


def margin(values: Tensor) -> Tensor:
    """(m,) the largest value of each row minus its second largest."""
    first, second = values.topk(2, dim=1).values.unbind(1)
    return first - second
