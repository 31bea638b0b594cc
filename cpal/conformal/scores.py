"""Nonconformity scores: how strange each label would be for an item."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from cpal.conformal.outputs import Kind, as_probabilities, kind_of
from cpal.errors import require, suggest
from cpal.numerics.sums import running_sums

ScoreName = Literal["margin", "lac", "aps", "raps", "saps"]
PENALTIES = {"raps": 0.01, "saps": 0.2}


@dataclass(frozen=True)
class Score:
    """A function from (m, classes) outputs to a float64 score for each label; larger is stranger."""

    name: ScoreName = "margin"
    """ "margin" is Eq. 10, on the outputs as given. The others take probabilities, or the softmax of logits."""
    gamma: float = 0.5
    """The weight in Eq. 10."""
    penalty: float | None = None
    """For each rank in RAPS (0.01 by default) and SAPS (0.2)."""
    free_ranks: int = 5
    """The ranks that RAPS does not penalise; at most all but the last."""
    randomised: bool = True
    """Whether APS, RAPS and SAPS count only a random share of a label's own mass, which makes sets smaller."""

    def __post_init__(self) -> None:
        names = get_args(ScoreName)
        require(self.name in names, f"There is no score {self.name}. {suggest(str(self.name), names)}")
        require(0 <= self.gamma <= 1, f"gamma must lie between 0 and 1, got {self.gamma}.")
        require((self.penalty or 0) >= 0 and self.free_ranks >= 0, "penalty and free_ranks must be 0 or more.")

    def __call__(self, outputs: Tensor, kind: Kind | None = None) -> Tensor:
        if self.name == "margin":
            return nonconformity(outputs, self.gamma)
        p = as_probabilities(outputs, kind or kind_of(outputs))
        if self.name == "lac":
            return 1 - p
        p, order = p.sort(dim=1, descending=True, stable=True)
        ranks = torch.arange(1, p.shape[1] + 1).to(p)
        share = _own_draw(p) if self.randomised else 1.0
        penalty = PENALTIES.get(self.name, 0.0) if self.penalty is None else self.penalty
        if self.name == "saps":
            scores = torch.where(ranks == 1, share * p[:, :1], p[:, :1] + (ranks - 2 + share) * penalty)
        else:
            scores = running_sums(p) - (1 - share) * p
        if self.name == "raps":
            scores += penalty * (ranks - min(self.free_ranks, len(ranks) - 1)).clamp(min=0)
        return torch.empty_like(scores).scatter_(1, order, scores)


def _own_draw(descending: Tensor) -> Tensor:
    """(m, 1) evenly spread over [0, 1), from the low digits of each item's top log odds.

    Any fixed function of an item keeps the guarantee. Unlike a seeded generator, this one gives an item
    the same set whatever it is batched with, and does not repeat one draw over many single calls.
    """
    logs = descending[:, :2].clamp(min=1e-300).log()
    return ((logs[:, :1] - logs[:, 1:]) * 997).frac()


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
    return (1 - gamma) * torch.where(outputs == first, second, first) - gamma * outputs


def margin(values: Tensor) -> Tensor:
    """(m,) the largest value of each row minus its second largest."""
    first, second = values.topk(2, dim=1).values.unbind(1)
    return first - second
