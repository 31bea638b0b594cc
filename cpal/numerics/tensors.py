"""Turn what callers pass into checked tensors, and seeds into generators."""

import hashlib
import math
import warnings
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cpal.errors import InputError, require
from cpal.numerics.frames import NUMERIC_KINDS, frame_values, is_frame, is_sparse_frame

Array = Tensor | ArrayLike

BLOCK_VALUES = 2**20
"""How many values row-by-row work takes at a time: few enough to stay in the processor's cache."""
MAX_SPARSE_CELLS = 2**27
"""A sparse matrix is made dense if that takes at most 1 GiB in double precision."""
MAX_FLOAT32_INTEGER = 2**24
"""Single precision holds every whole number up to this one."""


def as_tensor(values: Array) -> Tensor:
    """A detached tensor that shares the caller's memory where it can, a mapped file's too. Never write to it.

    Sparse matrices become dense, and the columns of a data frame become numbers.
    """
    values = _dense(values)
    if isinstance(values, Tensor):
        return values.detach().cpu() if values.is_mps else values.detach()  # Apple's GPUs have no float64
    if isinstance(values, list | tuple) and isinstance(_first_entry(values), Tensor):
        rows = [as_tensor(row) for row in values]
        require(all(row.shape == rows[0].shape for row in rows), "Expected rows of equal length. Join batches first.")
        return torch.stack([row.to(rows[0].device) for row in rows])
    array = _as_array(values)
    require(array.dtype.kind in NUMERIC_KINDS, f"Expected numbers, got values of the type {array.dtype}.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        # torch takes neither negative strides nor a foreign byte order.
        has_negative_stride = min(array.strides, default=0) < 0
        native_dtype = array.dtype.newbyteorder("=")
        return torch.from_numpy(array.astype(native_dtype, copy=has_negative_stride))


def _dense(values: Any) -> Any:
    from_torch = isinstance(values, Tensor) and values.layout != torch.strided
    from_scipy = hasattr(values, "toarray")
    if from_torch or from_scipy or is_sparse_frame(values):
        require(
            math.prod(values.shape) <= MAX_SPARSE_CELLS,
            f"A sparse matrix of the shape {tuple(values.shape)} is too large to make dense: the limit is "
            f"{MAX_SPARSE_CELLS:,} cells. Reduce its columns first, as with scikit-learn's TruncatedSVD.",
        )
    if from_torch:
        return values.to_dense()
    return values.toarray() if from_scipy else values


def _as_array(values: Any) -> np.ndarray:
    if is_frame(values):
        return frame_values(values)
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError("Expected rows of equal length.") from None
    holds_objects_or_times = array.ndim == 2 and array.dtype.kind in "OMm"
    return frame_values(array) if holds_objects_or_times else array


def to_device_of(source: Array, result: Tensor) -> Tensor:
    """Move a result to the device that the caller's argument is on; on Apple's GPUs, in single precision."""
    first = _first_entry(source)
    if not isinstance(first, Tensor):
        return result.cpu()
    if first.is_mps and result.is_floating_point():
        result = result.float()
    return result.to(first.device)


def _first_entry(values: Any) -> Any:
    while isinstance(values, list | tuple) and values:
        values = values[0]
    return values


def row_blocks(rows: int, width: int, values: int = BLOCK_VALUES) -> list[slice]:
    """Slices that cut a (rows, width) matrix into blocks of whole rows, each of about this many values."""
    step = max(1, values // max(1, width))
    return [slice(first, first + step) for first in range(0, rows, step)]


def unit_length(points: Tensor) -> Tensor:
    """float32 rows of length 1, except that points on a line or in a plane keep their coordinates."""
    if points.shape[1] <= 2:
        return points.float()
    return (points / points.norm(dim=1, keepdim=True).clamp_(min=1e-30)).float()


def as_finite(values: Array, name: str, dims: int | None = None) -> Tensor:
    """`as_tensor` in float32, or in float64 if it has that type or large integers. NaN and infinity are refused.

    Args:
        values: what the caller passed.
        name: what error messages call it.
        dims: the number of dimensions that it must have, if any.
    """
    tensor = as_tensor(values)
    require(dims in (None, tensor.ndim), f"{name} must have {dims} dimension(s), got {tuple(tensor.shape)}.")
    if tensor.dtype != torch.float64:
        single = tensor.float()
        has_large_integers = not tensor.is_floating_point() and bool((single.abs() >= MAX_FLOAT32_INTEGER).any())
        tensor = tensor.double() if has_large_integers else single
    # The extremes show any NaN or infinity in one pass, without a mask of the same size.
    finite = not tensor.numel() or all(bound.isfinite() for bound in tensor.aminmax())
    if not finite:
        first = (~tensor.isfinite()).nonzero()[0].tolist()
        place = f", first in row {first[0]} of column {first[1]}" if tensor.ndim == 2 else ""
        raise InputError(f"{name} holds NaN or infinity{place}; every value must be finite. Fill or drop the others.")
    return tensor


def least_precision(features: Tensor) -> torch.dtype:
    """float32, unless it would overflow, or blur the differences within a column of (n, d) features.

    >>> least_precision(torch.tensor([[1.7e9], [1.7e9 + 1]], dtype=torch.float64))
    torch.float64
    """
    if features.dtype != torch.float64 or not features.numel():
        return torch.float32
    if not torch.stack(features.aminmax()).float().isfinite().all():
        return torch.float64
    stride = 1 + len(features) // 1000
    sample = features[::stride]
    differences = sample.diff(dim=0)
    errors = (sample.float().diff(dim=0) - differences).abs()
    # A column is blurred if over a tenth of its differences between rows are off by more than 1%.
    is_off = errors > 0.01 * differences.abs()
    is_blurred = is_off.sum(0) > 0.1 * differences.count_nonzero(0)
    return torch.float64 if is_blurred.any() else torch.float32


def as_count(value: Any, name: str) -> int:
    """The value as an int. Anything but a whole number of 0 or more is refused, under this name."""
    is_count = isinstance(value, Integral) and int(value) >= 0
    require(is_count, f"{name} must be a whole number of 0 or more, got {value!r}.")
    return int(value)


def derive_seed(seed: int, purpose: str) -> int:
    """An independent seed for each purpose, so that one stream of draws never shifts another."""
    digest = hashlib.sha256(f"{seed}/{purpose}".encode()).digest()
    return int.from_bytes(digest[:4])


def generator(seed: int, purpose: str, device: torch.device | str = "cpu") -> torch.Generator:
    """A new generator, seeded for one purpose by `derive_seed`."""
    return torch.Generator(device).manual_seed(derive_seed(seed, purpose))


def argsort_descending(*keys: Tensor, rng: torch.Generator) -> Tensor:
    """A descending `argsort` by the first (n,) key; later keys break ties, and `rng` breaks the rest.

    >>> argsort_descending(torch.tensor([1, 2, 2]), torch.tensor([9, 0, 5]), rng=torch.Generator())
    tensor([2, 1, 0])
    """
    order = torch.randperm(len(keys[0]), generator=rng).to(keys[0].device)
    for key in reversed(keys):
        order = order[key[order].argsort(descending=True, stable=True)]
    return order
