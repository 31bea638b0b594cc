"""Read a classifier's outputs, and tell whether they are logits or probabilities: their kind."""

from collections.abc import Mapping
from typing import Literal, get_args

import torch
from torch import Tensor

from cpal.errors import InputError, require, suggest
from cpal.numerics.tensors import Array, as_finite, row_blocks

Kind = Literal["logits", "probabilities"]
"""Decision values count as logits."""

SUM_TOLERANCE = 0.01
"""Probabilities in half precision sum to 1 only this well."""
STRICT_SUM_TOLERANCE = 1e-5
"""Probabilities in single precision sum to 1 this well."""
ROUNDED_SUM_TOLERANCE = 0.15
"""Rows that sum to 1 this well are more likely rounded probabilities than logits."""
RANGE_TOLERANCE = 1e-6
"""How far a probability may lie outside [0, 1]."""
CONCLUSIVE_VALUES = 30
"""This many logits in a single column hardly ever all look like probabilities by chance."""
CONCLUSIVE_ROWS = 3
"""The same for rows of several columns."""


def read_outputs(
    given: Mapping[str, Array], kind: Kind | None, *, without_softmax: bool = False
) -> tuple[list[Tensor], Kind]:
    """Check a caller's outputs, and return them as (m, classes) tensors with the one kind that they all have.

    Args:
        given: the outputs, each under the name of its argument, for error messages.
        kind: what the caller says they are. None decides from all the values together, or refuses.
        without_softmax: whether they will be used without a softmax, so that rounded probabilities do no harm.

    Example:
        >>> outputs, kind = read_outputs({"old": [-2.0], "new": [0.5]}, None)
        >>> outputs[1].tolist(), kind
        ([[-0.25, 0.25]], 'logits')
    """
    require(kind in (None, *get_args(Kind)), f"There is no kind {kind}. {suggest(str(kind), get_args(Kind))}")
    matrices = {name: _as_matrix(values, name) for name, values in given.items()}
    if kind == "probabilities":
        matrices = {name: _normalised(matrix, name) for name, matrix in matrices.items()}
    kind = kind or _infer_kind(matrices, without_softmax)
    return [_two_columns(matrix, kind) for matrix in matrices.values()], kind


def kind_of(outputs: Tensor) -> Kind:
    """The kind of (m, classes) outputs whose model does not say: probabilities if every row can be."""
    return "probabilities" if are_probabilities(outputs).all() else "logits"


def are_probabilities(outputs: Tensor, tolerance: float = SUM_TOLERANCE) -> Tensor:
    """(m,) whether a row is non-negative and sums to 1."""
    return (outputs.amin(1) >= -RANGE_TOLERANCE) & ((outputs.sum(1) - 1).abs() <= tolerance)


def as_probabilities(outputs: Tensor, kind: Kind) -> Tensor:
    """A float64 copy of probabilities, or the softmax of logits."""
    p = torch.empty_like(outputs, dtype=torch.float64)
    for rows in row_blocks(len(outputs), outputs.shape[1], values=2**18):
        block = outputs[rows].double()
        p[rows] = block.clamp(min=0) if kind == "probabilities" else block.softmax(1)
    return p


def fit_temperature(outputs: Tensor, labels: Tensor) -> Tensor:
    """Temperature scaling, by grid search: the (1,) divisor of (m, classes) logits that best predicts the labels."""
    logit_scale = outputs.std(1).mean().clamp(min=1e-12)
    candidates = torch.logspace(-2, 1, 61).to(outputs) * logit_scale
    losses = [torch.nn.functional.cross_entropy(outputs / each, labels) for each in candidates]
    return candidates[torch.stack(losses).argmin(0, keepdim=True)]


def _as_matrix(values: Array, name: str) -> Tensor:
    outputs = as_finite(values, name)
    require(outputs.ndim in (1, 2), f"{name} must have the shape (items, classes), got {tuple(outputs.shape)}.")
    require(outputs.ndim == 1 or outputs.shape[1], f"{name} has no columns; it needs one for each class.")
    return outputs[:, None] if outputs.ndim == 1 else outputs


def _two_columns(outputs: Tensor, kind: Kind) -> Tensor:
    """Expand a single column, which is the logit or the probability of the second of two classes."""
    if outputs.shape[1] > 1:
        return outputs
    if kind == "logits":
        return torch.cat([-outputs, outputs], dim=1) / 2
    return torch.cat([1 - outputs.double(), outputs.double()], dim=1)


def _normalised(p: Tensor, name: str) -> Tensor:
    """Make rows sum to 1. What a caller calls probabilities may be rounded, or come from a sigmoid for each class."""
    require(_within_unit_range(p), f"{name} cannot be probabilities, which lie from 0 to 1.")
    if p.shape[1] == 1 or are_probabilities(p).all():
        return p
    sums = p.sum(1, keepdim=True)
    require((sums > 0).all(), f"{name} cannot be probabilities: a row holds nothing but 0.")
    return p / sums


def _infer_kind(matrices: dict[str, Tensor], without_softmax: bool) -> Kind:
    """The one kind of all the matrices. Refuses if they disagree, or if a wrong guess would change the result."""
    evident = {name: _evident_kind(matrix) for name, matrix in matrices.items() if len(matrix)}
    name_by_kind: dict[Kind, str] = {kind: name for name, kind in evident.items() if kind}
    if len(name_by_kind) == 2:
        raise InputError(
            f"{name_by_kind['probabilities']} looks like probabilities, and {name_by_kind['logits']} like logits. "
            'Pass the same kind on both sides; if both are logits, say kind="logits".'
        )
    unclear = {name: matrices[name] for name, kind in evident.items() if kind is None}
    for name, matrix in unclear.items():
        is_one_column = matrix.shape[1] == 1
        conclusive_length = CONCLUSIVE_VALUES if is_one_column else CONCLUSIVE_ROWS
        if "logits" in name_by_kind and len(matrix) < conclusive_length:
            continue  # a few unclear rows beside evident logits are logits too
        if is_one_column:
            require(
                not matrix.any(),
                f"{name} has one value for each item, and all lie from 0 to 1. "
                'Say kind="logits" or kind="probabilities", or pass [1 - p, p] as two columns.',
            )
        elif are_probabilities(matrix).all():
            name_by_kind["probabilities"] = name
        elif not without_softmax:
            row = int((~are_probabilities(matrix)).nonzero()[0])
            raise InputError(
                f"{name} looks like probabilities, but its row {row} cannot be. "
                'Correct it, or say kind="probabilities" or kind="logits".'
            )
    if "probabilities" in name_by_kind and "logits" not in name_by_kind:
        return "probabilities"
    return "logits"


def _evident_kind(outputs: Tensor) -> Kind | None:
    """The kind that (m, classes) outputs show by themselves, or None if they could be either."""
    if outputs.shape[1] == 1:
        return None if _within_unit_range(outputs) else "logits"
    if are_probabilities(outputs).all():
        if len(outputs) > 1:
            return "probabilities"
        # One row of logits in some hundreds sums to about 1 by chance, so a single row must do so to its precision.
        is_half_precision = any((outputs.to(dtype) == outputs).all() for dtype in (torch.half, torch.bfloat16))
        if is_half_precision or are_probabilities(outputs, STRICT_SUM_TOLERANCE).all():
            return "probabilities"
        return None
    # A row whose largest value is 1 is no evidence: whole-number logits often sum to 1 by chance.
    looks_rounded = are_probabilities(outputs, ROUNDED_SUM_TOLERANCE) & (outputs.amax(1) != 1)
    return None if 2 * looks_rounded.sum() > len(outputs) else "logits"


def _within_unit_range(values: Tensor) -> bool:
    if not values.numel():
        return True
    lowest, highest = values.aminmax()
    return bool((lowest >= -RANGE_TOLERANCE) & (highest <= 1 + RANGE_TOLERANCE))
