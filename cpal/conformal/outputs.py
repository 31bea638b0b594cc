"""Read a classifier's outputs, of whatever kind."""

import torch
from torch import Tensor

from cpal.errors import require
from cpal.numerics.tensors import Array, as_finite, row_blocks

SUM_TOLERANCE = 0.01
"""Probabilities in half precision sum to 1 only this well."""


def as_outputs(values: Array, name: str) -> Tensor:
    """(m, classes); one logit for each item becomes two columns.

    >>> as_outputs([2.0], "outputs").tolist()
    [[-1.0, 1.0]]
    """
    outputs = as_finite(values, name)
    require(outputs.ndim in (1, 2), f"{name} must have the shape (items, classes), got {tuple(outputs.shape)}.")
    if outputs.ndim == 2 and outputs.shape[1] != 1:
        require(outputs.shape[1], f"{name} has no columns; it needs one for each class.")
        return outputs
    logits = outputs.flatten()
    require(
        len(logits) < 30 or logits.min() < 0 or logits.max() > 1 or not logits.any(),
        f"{name} has one column, which must hold logits, but all lie from 0 to 1. Pass [1 - p, p] as two columns.",
    )
    return torch.stack([-logits, logits], dim=1) / 2


def are_probabilities(outputs: Tensor) -> Tensor:
    """(m,) whether a row is non-negative and sums to 1."""
    return (outputs.amin(1) >= 0) & ((outputs.sum(1) - 1).abs() <= SUM_TOLERANCE)


def as_probabilities(outputs: Tensor) -> Tensor:
    """float64 probabilities as they are, and the softmax of any other row."""
    p = torch.empty_like(outputs, dtype=torch.float64)
    for rows in row_blocks(len(outputs), outputs.shape[1], 2**18):
        block = outputs[rows].double()
        ready = are_probabilities(block)[:, None]
        p[rows] = torch.where(ready, block, block.softmax(1)) if ready.any() else block.softmax(1)
    return p


def fit_temperature(outputs: Tensor, labels: Tensor) -> Tensor:
    """The divisor of decision values at which their softmax best predicts the labels."""
    candidates = torch.logspace(-2, 1, 61).to(outputs) * outputs.std(1).mean().clamp(min=1e-12)
    losses = [torch.nn.functional.cross_entropy(outputs / each, labels) for each in candidates]
    return candidates[torch.stack(losses).argmin()]
