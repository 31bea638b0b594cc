"""Read a classifier's outputs, of whatever kind."""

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
ROUNDING = 1e-6
"""How far a probability may lie outside [0, 1]."""
MANY = 30
"""So many single logits hardly look like probabilities by chance."""
FEW = 3
"""The same for whole rows."""
NEARLY = 0.15
"""Rows that sum to 1 this well are more likely rounded probabilities than logits."""


def read_outputs(
    given: Mapping[str, Array], kind: Kind | None, *, as_they_are: bool = False
) -> tuple[list[Tensor], Kind]:
    """A caller's outputs as (m, classes) tensors, and the one kind of them all.

    Args:
        given: each argument by its name.
        kind: what the caller says they are. None decides from all the values together, or refuses.
        as_they_are: whether they will be used without a softmax, so that rounded probabilities do no harm.

    Example:
        >>> outputs, kind = read_outputs({"old": [-2.0], "new": [0.5]}, None)
        >>> outputs[1].tolist(), kind
        ([[-0.25, 0.25]], 'logits')
    """
    require(kind in (None, *get_args(Kind)), f"There is no kind {kind}. {suggest(str(kind), get_args(Kind))}")
    matrices = {name: _as_matrix(values, name) for name, values in given.items()}
    if kind == "probabilities":
        matrices = {name: _normalised(matrix, name) for name, matrix in matrices.items()}
    kind = kind or _decide(matrices, as_they_are)
    return [_two_columns(matrix, kind) for matrix in matrices.values()], kind


def kind_of(outputs: Tensor) -> Kind:
    """Of (m, classes) outputs whose model does not say: probabilities if every row can be."""
    return "probabilities" if are_probabilities(outputs).all() else "logits"


def are_probabilities(outputs: Tensor, tolerance: float = SUM_TOLERANCE) -> Tensor:
    """(m,) whether a row is non-negative and sums to 1."""
    return (outputs.amin(1) >= -ROUNDING) & ((outputs.sum(1) - 1).abs() <= tolerance)


def as_probabilities(outputs: Tensor, kind: Kind) -> Tensor:
    """A float64 copy of probabilities, or the softmax of logits."""
    p = torch.empty_like(outputs, dtype=torch.float64)
    for rows in row_blocks(len(outputs), outputs.shape[1], 2**18):
        block = outputs[rows].double()
        p[rows] = block.clamp(min=0) if kind == "probabilities" else block.softmax(1)
    return p


def fit_temperature(outputs: Tensor, labels: Tensor) -> Tensor:
    """(1,) the divisor of decision values at which their softmax best predicts the labels."""
    candidates = torch.logspace(-2, 1, 61).to(outputs) * outputs.std(1).mean().clamp(min=1e-12)
    losses = [torch.nn.functional.cross_entropy(outputs / each, labels) for each in candidates]
    return candidates[torch.stack(losses).argmin(0, keepdim=True)]


def _as_matrix(values: Array, name: str) -> Tensor:
    outputs = as_finite(values, name)
    require(outputs.ndim in (1, 2), f"{name} must have the shape (items, classes), got {tuple(outputs.shape)}.")
    require(outputs.ndim == 1 or outputs.shape[1], f"{name} has no columns; it needs one for each class.")
    return outputs[:, None] if outputs.ndim == 1 else outputs


def _two_columns(outputs: Tensor, kind: Kind) -> Tensor:
    """One value for each item is that of the second of two classes."""
    if outputs.shape[1] > 1:
        return outputs
    if kind == "logits":
        return torch.cat([-outputs, outputs], dim=1) / 2
    return torch.cat([1 - outputs.double(), outputs.double()], dim=1)


def _normalised(p: Tensor, name: str) -> Tensor:
    """What the caller calls probabilities may be rounded, or come from a sigmoid for each class."""
    require(_within_unit_range(p), f"{name} cannot be probabilities, which lie from 0 to 1.")
    if p.shape[1] == 1 or are_probabilities(p).all():
        return p
    sums = p.sum(1, keepdim=True)
    require((sums > 0).all(), f"{name} cannot be probabilities: a row holds nothing but 0.")
    return p / sums


def _decide(matrices: dict[str, Tensor], as_they_are: bool) -> Kind:
    shown = {name: _shown_kind(matrix) for name, matrix in matrices.items() if len(matrix)}
    names: dict[Kind, str] = {kind: name for name, kind in shown.items() if kind}
    if len(names) == 2:
        raise InputError(
            f"{names['probabilities']} looks like probabilities, and {names['logits']} like logits. "
            'Pass the same kind on both sides; if both are logits, say kind="logits".'
        )
    for name, kind in shown.items():
        matrix = matrices[name]
        if kind or ("logits" in names and len(matrix) < (MANY if matrix.shape[1] == 1 else FEW)):
            continue
        if matrix.shape[1] == 1:
            require(
                not matrix.any(),
                f"{name} has one value for each item, and all lie from 0 to 1. "
                'Say kind="logits" or kind="probabilities", or pass [1 - p, p] as two columns.',
            )
        elif are_probabilities(matrix).all():
            names["probabilities"] = name
        elif not as_they_are:
            row = int((~are_probabilities(matrix)).nonzero()[0])
            raise InputError(
                f"{name} looks like probabilities, but its row {row} cannot be. "
                'Correct it, or say kind="probabilities" or kind="logits".'
            )
    return next(iter(names), "logits")


def _shown_kind(outputs: Tensor) -> Kind | None:
    """The kind that some outputs show by themselves, if any."""
    if outputs.shape[1] == 1:
        return None if _within_unit_range(outputs) else "logits"
    if are_probabilities(outputs).all():
        # One row of logits in some hundreds sums to about 1 by chance.
        is_half = any((outputs.to(each) == outputs).all() for each in (torch.half, torch.bfloat16))
        return "probabilities" if len(outputs) > 1 or is_half or are_probabilities(outputs, 1e-5).all() else None
    # Whole-number logits often sum to 1 by chance; others do not.
    nearly = are_probabilities(outputs, NEARLY) & (outputs.amax(1) != 1)
    return "logits" if 2 * nearly.sum() <= len(outputs) else None


def _within_unit_range(values: Tensor) -> bool:
    if not values.numel():
        return True
    lowest, highest = values.aminmax()
    return bool((lowest >= -ROUNDING) & (highest <= 1 + ROUNDING))
