"""A model's last layer, for the strategies that perturb or differentiate it."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.numerics.tensors import row_blocks

MASKS = 1024
"""Each item draws its dropout mask from so many: a fresh one for each would cost more than the pass."""


@dataclass(frozen=True, eq=False)
class Head:
    """Logits as a linear function of features."""

    weight: Tensor
    """(classes, d)"""
    bias: Tensor

    @staticmethod
    def fitted(features: Tensor, probabilities: Tensor) -> "Head":
        """By least squares. It recovers a linear head from more items than features, up to a shift of all logits."""
        logits = probabilities.clamp(min=1e-30).log()
        logits, mean = logits - logits.mean(1, keepdim=True), features.double().mean(0)
        centred, targets = features - mean, logits - logits.mean(0)
        wide = centred.shape[1] > len(centred)
        gram = centred @ centred.T if wide else centred.T @ centred
        gram.diagonal().add_(1e-6 * gram.diagonal().mean() + 1e-30)
        weight = (
            centred.T @ torch.linalg.solve(gram, targets) if wide else torch.linalg.solve(gram, centred.T @ targets)
        )
        return Head(weight.T.to(features), (logits.mean(0) - mean @ weight).to(features))

    def __call__(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight.T)

    def thinned(self, passes: int, rate: float, rng: torch.Generator) -> "Head":
        """Several heads side by side, each without some features: (passes x classes) outputs from one product."""
        kept = (torch.rand(passes, 1, self.weight.shape[1], generator=rng) >= rate).to(self.weight) / (1 - rate)
        return Head((kept * self.weight).flatten(0, 1), self.bias.repeat(passes))

    def with_dropout(
        self, features: Tensor, passes: int, rate: float, rng: torch.Generator
    ) -> Iterator[tuple[slice, Tensor]]:
        """Blocks of rows with their (passes, rows, classes) logits, under dropout on the features."""
        masks = (torch.rand(MASKS, features.shape[1], generator=rng) >= rate).to(features) / (1 - rate)
        draws = torch.randint(MASKS, (passes, len(features)), generator=rng).to(features.device)
        for rows in row_blocks(len(features), passes * max(self.weight.shape)):
            dropped = masks.index_select(0, draws[:, rows].flatten()).view(passes, -1, masks.shape[1])
            yield rows, self(dropped.mul_(features[rows]).flatten(0, 1)).view(passes, -1, len(self.bias))
