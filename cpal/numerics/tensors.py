"""Turn what callers pass into checked tensors, and seeds into generators."""

import hashlib
import warnings
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cpal.errors import InputError, require

Array = Tensor | ArrayLike

BLOCK = 2**20
"""How many values row-by-row work takes at a time: few enough to stay in the processor's cache."""


def as_tensor(values: Array) -> Tensor:
    """A detached tensor that shares the caller's memory where it can, a mapped file's too. Never write to it."""
    if isinstance(values, Tensor):
        return values.detach()
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError("Expected rows of equal length.") from None
    require(array.dtype.kind in "biuf", f"Expected numbers, got values of the type {array.dtype}.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        reversed_ = min(array.strides, default=0) < 0
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=reversed_))


def row_blocks(rows: int, width: int, values: int = BLOCK) -> list[slice]:
    """Slices that cover the rows, each of about so many values."""
    step = max(1, values // max(1, width))
    return [slice(first, first + step) for first in range(0, rows, step)]


def unit_length(points: Tensor) -> Tensor:
    """float32 rows of length 1, except that points on a line or in a plane keep their coordinates."""
    if points.shape[1] <= 2:
        return points.float()
    return (points / points.norm(dim=1, keepdim=True).clamp_(min=1e-30)).float()


def as_finite(values: Array, name: str, dims: int | None = None) -> Tensor:
    """A tensor of at least single precision, free of NaN and infinity."""
    tensor = as_tensor(values)
    require(dims in (None, tensor.ndim), f"{name} must have {dims} dimension(s), got {tuple(tensor.shape)}.")
    if tensor.dtype != torch.float64:
        tensor = tensor.float()
    # The extremes show any NaN or infinity in one pass, without a mask of the same size.
    finite = not tensor.numel() or all(bound.isfinite() for bound in tensor.aminmax())
    require(finite, f"{name} holds NaN or infinity; every value must be finite.")
    return tensor


def as_count(value: Any, name: str) -> int:
    """A whole number of 0 or more."""
    require(
        isinstance(value, Integral) and int(value) >= 0, f"{name} must be a whole number of 0 or more, got {value!r}."
    )
    return int(value)


def derive_seed(seed: int, purpose: str) -> int:
    """An independent seed for each purpose, so that one stream of draws never shifts another."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{purpose}".encode()).digest()[:4])


def generator(seed: int, purpose: str, device: torch.device | str = "cpu") -> torch.Generator:
    """The random stream of one purpose."""
    return torch.Generator(device).manual_seed(derive_seed(seed, purpose))


def rank(*keys: Tensor, rng: torch.Generator) -> Tensor:
    """Indices from the largest key down; later keys break ties, and `rng` breaks the rest.

    >>> rank(torch.tensor([1, 2, 2]), torch.tensor([9, 0, 5]), rng=torch.Generator())
    tensor([2, 1, 0])
    """
    order = torch.randperm(len(keys[0]), generator=rng).to(keys[0].device)
    for key in reversed(keys):
        order = order[key[order].argsort(descending=True, stable=True)]
    return order
