"""Strategies that ask where dropout changes the model's mind."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require
from cpal.numerics.tensors import rank, row_blocks
from cpal.strategies.base import Strategy
from cpal.strategies.clustering import SETTLED, Clustering, cluster_middles
from cpal.strategies.pool import Pool


@dataclass(frozen=True)
class Bald(Strategy):
    """The mutual information between an item's label and the model, from dropout (Gal et al., 2017)."""

    passes: int = 20
    rate: float = 0.5
    """Of dropout before the last layer, unless the pool has the model's own passes."""
    power: float | None = None
    """PowerBALD: sample in proportion to this power of the information, instead of taking the largest."""
    reads_passes = True

    def __post_init__(self) -> None:
        _check_dropout(self.passes, self.rate, fewest=2)
        require(self.power is None or self.power > 0, f"power must be above 0, got {self.power}.")

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        if (own := pool.passes) is None:
            # All items meet the same thinned models, so their scores differ by more than the luck of their masks.
            heads = pool.head.thinned(self.passes, self.rate, rng)
            logits = (heads(pool.features[rows]) for rows in row_blocks(len(pool), len(heads.bias)))
            blocks = [information(each.unflatten(1, (self.passes, -1)).transpose(0, 1)) for each in logits]
        else:
            require(
                any((each != own[0]).any() for each in own[1:]),
                "The passes are all alike. Make them with the model's dropout on.",
            )
            blocks = [information(own[:, rows]) for rows in row_blocks(len(pool), own[:, 0].numel())]
        scores = torch.cat(blocks).double()
        if self.power:
            gumbel = -torch.empty(len(pool), dtype=torch.float64).exponential_(generator=rng).log()
            scores = scores.clamp(min=1e-30).log() + gumbel.to(scores) / self.power
        return pool.ids[rank(scores, rng=rng)[:size]]


def information(logits: Tensor) -> Tensor:
    """(m,) the entropy of the mean of (passes, m, classes) predictions, minus their mean entropy."""
    logs = logits.transpose(0, 1).log_softmax(2).clamp_(min=-60)
    p = logs.exp()
    return (torch.special.entr(p.mean(1)).sum(1) + logs.mul_(p).sum((1, 2)) / len(logits)).clamp_(min=0)


@dataclass(frozen=True)
class DropQuery(Clustering):
    """Cluster the items whose class changes under dropout, and take each cluster's middle (Gupte et al., 2024)."""

    passes: int = 3
    rate: float = 0.75

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_dropout(self.passes, self.rate, fewest=1)

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        changes, bar = self.changes(pool, rng), self.passes // 2
        while bar and (changes > bar).sum() < 25 * size:
            bar -= 1
        candidates = (changes > bar).nonzero()[:, 0]
        if len(candidates) <= size:
            return pool.ids[rank(changes > bar, rng=rng)[:size]]
        return pool.ids[candidates[cluster_middles(pool.embeddings[candidates], size, rng, SETTLED)]]

    def changes(self, pool: Pool, rng: torch.Generator) -> Tensor:
        """(m,) in how many passes each item's class differs from its class without dropout."""
        clean = pool.head(pool.features).argmax(1)
        blocks = pool.head.with_dropout(pool.features, self.passes, self.rate, rng)
        return torch.cat([(logits.argmax(2) != clean[rows]).sum(0) for rows, logits in blocks])


def _check_dropout(passes: int, rate: float, fewest: int) -> None:
    require(passes >= fewest, f"passes must be {fewest} or more, got {passes}.")
    require(0 < rate < 1, f"rate must lie between 0 and 1, got {rate}.")
