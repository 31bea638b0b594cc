"""A model's last layer, for the strategies that perturb or differentiate it."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.numerics.tensors import row_blocks

DROPOUT_MASKS = 1024
"""Each item draws its dropout mask from this many: a fresh one for each would cost more than the pass."""
RIDGE = 1e-6
"""For `Head.fitted`, as a share of the Gram matrix's mean diagonal entry."""


@dataclass(frozen=True, eq=False)
class Head:
    """A linear last layer. Called on (m, d) features, it gives (m, classes) logits.

    Args:
        weight: (classes, d), as in `nn.Linear`.
        bias: (classes,)

    Example:
        >>> head = Head(weight=torch.eye(2), bias=torch.tensor([0.0, 1.0]))
        >>> head(torch.tensor([[3.0, 4.0]])).tolist()
        [[3.0, 5.0]]
    """

    weight: Tensor
    bias: Tensor

    @staticmethod
    def fitted(features: Tensor, probabilities: Tensor) -> Head:
        """The head that best gives some log probabilities, by least squares.

        From more items than features it recovers a model's linear head, up to a shift of all logits.

        Args:
            features: (m, d)
            probabilities: (m, classes) float64.
        """
        logits = probabilities.clamp(min=1e-30).log()
        logits = logits - logits.mean(1, keepdim=True)
        mean = features.double().mean(0)
        centred = features - mean
        targets = logits - logits.mean(0)
        is_wide = centred.shape[1] > len(centred)  # then the dual form has the smaller system
        gram = centred @ centred.T if is_wide else centred.T @ centred
        gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-30)
        if is_wide:
            weight = centred.T @ torch.linalg.solve(gram, targets)
        else:
            weight = torch.linalg.solve(gram, centred.T @ targets)
        bias = logits.mean(0) - mean @ weight
        return Head(weight.T.to(features), bias.to(features))

    def __call__(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight.T)

    def dropout_ensemble(self, passes: int, rate: float, rng: torch.Generator) -> Head:
        """Monte Carlo dropout on the features, with one mask for each pass that all items share.

        Args:
            passes: the number of masks.
            rate: the probability that a feature is dropped.
            rng: draws the masks.

        Returns:
            One wide head, whose (m, passes * classes) outputs are those of all the passes side by side.
        """
        is_kept = torch.rand(passes, 1, self.weight.shape[1], generator=rng) >= rate
        masks = is_kept.to(self.weight) / (1 - rate)
        return Head((masks * self.weight).flatten(0, 1), self.bias.repeat(passes))

    def with_dropout(
        self, features: Tensor, passes: int, rate: float, rng: torch.Generator
    ) -> Iterator[tuple[slice, Tensor]]:
        """Monte Carlo dropout on the features, with a mask drawn for each item in each pass.

        Args:
            features: (m, d)
            passes: the number of samples for each item.
            rate: the probability that a feature is dropped.
            rng: draws the masks.

        Yields:
            Each block of rows, and its (passes, rows, classes) logits.
        """
        items, width = features.shape
        is_kept = torch.rand(DROPOUT_MASKS, width, generator=rng) >= rate
        masks = is_kept.to(features) / (1 - rate)
        mask_indices = torch.randint(DROPOUT_MASKS, (passes, items), generator=rng).to(features.device)
        for rows in row_blocks(items, passes * max(self.weight.shape)):
            block_masks = masks.index_select(0, mask_indices[:, rows].flatten()).view(passes, -1, width)
            masked = block_masks.mul_(features[rows])
            yield rows, self(masked.flatten(0, 1)).view(passes, -1, len(self.bias))
