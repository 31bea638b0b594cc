"""Turn what callers pass into checked tensors, and seeds into generators."""

import hashlib

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cpal.errors import require

Array = Tensor | ArrayLike


def as_tensor(values: Array) -> Tensor:
    """A detached tensor; arrays are copied, since torch takes no read-only or reversed ones."""
    if isinstance(values, Tensor):
        return values.detach()
    array = np.array(values)
    require(array.dtype.kind in "biuf", f"Expected numbers, got values of the type {array.dtype}.")
    return torch.from_numpy(array)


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
