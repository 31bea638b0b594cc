"""Strategies that pick items whose predictions vary under Monte Carlo dropout."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require
from cpal.numerics.tensors import argsort_descending, row_blocks
from cpal.strategies.clustering import KMEANS_TOLERANCE, KMeansStrategy, nearest_to_centres
from cpal.strategies.pool import Pool, Strategy

MAX_PASS_VALUES = 2**23
"""The most logits of a network's passes that BALD holds at a time."""
CANDIDATES_PER_PICK = 25
"""DropQuery lowers its threshold until it has this many candidates for each pick."""


@dataclass(frozen=True)
class Bald(Strategy):
    """The items with the most mutual information between their label and the weights, by Monte Carlo dropout.

    From Gal et al. (2017). It runs the network with its own dropout layers on, or takes the passes that `cpal.select`
    is given. For a model without dropout, it applies dropout to the input of the last layer.

    Args:
        passes: the number of Monte Carlo samples, when it makes its own.
        rate: the dropout probability for a model that has no dropout.
        power: for PowerBALD: sample in proportion to this power of the information, instead of taking the largest.

    Example:
        >>> import cpal
        >>> first = [[0.5, 0.5], [0.9, 0.1]]
        >>> second = [[0.5, 0.5], [0.1, 0.9]]
        >>> cpal.select("bald", 1, passes=[first, second]).tolist()
        [1]
    """

    passes: int = 20
    rate: float = 0.5
    power: float | None = None
    reads_passes = True
    reads_model = True

    def __post_init__(self) -> None:
        _check_dropout(self.passes, self.rate, min_passes=2)
        require(self.power is None or self.power > 0, f"power must be above 0, got {self.power}.")

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        if pool.passes is not None:
            scores = _information_of_passes(pool.passes).double()
        elif pool.has_dropout:
            scores = self._own_dropout_information(pool, rng).double()
        else:
            scores = self._last_layer_information(pool, rng).double()
        if self.power:
            # The largest log scores plus Gumbel noise are a sample without replacement.
            gumbel = -torch.empty(len(pool), dtype=torch.float64).exponential_(generator=rng).log()
            scores = scores.clamp(min=1e-30).log() + gumbel.to(scores) / self.power
        return pool.ids[argsort_descending(scores, rng=rng)[:size]]

    def _own_dropout_information(self, pool: Pool, rng: torch.Generator) -> Tensor:
        blocks = []
        for ids in pool.ids.split(max(1, MAX_PASS_VALUES // (self.passes * pool.outputs.shape[1]))):
            seed = int(torch.randint(2**31, (), generator=rng))
            logits = pool.model.dropout_passes(pool.model_inputs(ids), self.passes, seed)
            blocks.append(mutual_information(logits.to(pool.ids.device)))
        return torch.cat(blocks)

    def _last_layer_information(self, pool: Pool, rng: torch.Generator) -> Tensor:
        # All items get the same masks, so that the luck of the draw does not decide between them.
        ensemble = pool.head.dropout_ensemble(self.passes, self.rate, rng)
        blocks = []
        for rows in row_blocks(len(pool), len(ensemble.bias)):
            logits = ensemble(pool.features[rows]).unflatten(1, (self.passes, -1))
            blocks.append(mutual_information(logits.transpose(0, 1)))
        return torch.cat(blocks)


def _information_of_passes(passes: Tensor) -> Tensor:
    """`mutual_information` of a model's own passes, in blocks that bound the memory."""
    passes_differ = any((other != passes[0]).any() for other in passes[1:])
    require(passes_differ, "The passes are all alike. Make them with the model's dropout on.")
    count, items, classes = passes.shape
    return torch.cat([mutual_information(passes[:, rows]) for rows in row_blocks(items, count * classes)])


def mutual_information(logits: Tensor) -> Tensor:
    """(m,) from (passes, m, classes) logits: the entropy of the mean prediction, minus the mean entropy."""
    log_probabilities = logits.transpose(0, 1).log_softmax(2).clamp_(min=-60)  # denormal numbers would be slow
    probabilities = log_probabilities.exp()
    entropy_of_mean = torch.special.entr(probabilities.mean(1)).sum(1)
    mean_entropy = -log_probabilities.mul_(probabilities).sum((1, 2)) / len(logits)
    return (entropy_of_mean - mean_entropy).clamp_(min=0)


@dataclass(frozen=True)
class DropQuery(KMeansStrategy):
    """Cluster the items whose predicted class changes under dropout, and take the one nearest each centre.

    From Gupte et al. (2024). Dropout acts on
    the input of the last layer. An item must change in most passes, or in fewer if that leaves too few items.

    Args:
        passes: the number of Monte Carlo samples.
        rate: the dropout probability.
        working_set: a larger pool is cut to a uniform sample of this many items.

    Example:
        >>> import cpal
        >>> features = torch.tensor([[9.0, 0.0], [1.0, 1.1], [5.0, 0.0]])
        >>> head = torch.nn.Linear(2, 2, bias=False)
        >>> head.weight.data = torch.eye(2)
        >>> cpal.select("dropquery", 1, embeddings=features, outputs=head(features), head=head).tolist()
        [1]
    """

    passes: int = 3
    rate: float = 0.75

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_dropout(self.passes, self.rate, min_passes=1)

    def select_among(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        changes = self._class_changes(pool, rng)
        threshold = self.passes // 2
        while threshold > 0 and (changes > threshold).sum() < CANDIDATES_PER_PICK * size:
            threshold -= 1
        is_candidate = changes > threshold
        candidates = is_candidate.nonzero()[:, 0]
        if len(candidates) <= size:  # all of them, and random items for the rest
            return pool.ids[argsort_descending(is_candidate, rng=rng)[:size]]
        picks = nearest_to_centres(pool.embeddings[candidates], size, rng, KMEANS_TOLERANCE)
        return pool.ids[candidates[picks]]

    def _class_changes(self, pool: Pool, rng: torch.Generator) -> Tensor:
        """(m,) in how many passes each item's class differs from its class without dropout."""
        without_dropout = pool.head(pool.features).argmax(1)
        blocks = pool.head.with_dropout(pool.features, self.passes, self.rate, rng)
        return torch.cat([(logits.argmax(2) != without_dropout[rows]).sum(0) for rows, logits in blocks])


def _check_dropout(passes: int, rate: float, min_passes: int) -> None:
    require(passes >= min_passes, f"passes must be {min_passes} or more, got {passes}.")
    require(0 < rate < 1, f"rate must lie between 0 and 1, got {rate}.")
