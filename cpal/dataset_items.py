"""A torch `Dataset` as items that are read only when they are asked for."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpal.errors import InputError, require
from cpal.items import Items, as_images, finite_unless_bytes
from cpal.numerics.tensors import as_tensor
from cpal.store import digest


class DatasetItems(Items):
    """The inputs of a map-style `Dataset`. Its own labels are never read.

    A random transform is drawn anew whenever rows are read. `read_all` and `vectors` draw it from a fixed seed.

    Args:
        dataset: its items are tensors or arrays of one shape, or tuples that start with one.
        rows: the items to take from it; by default all.

    Example:
        >>> pairs = torch.utils.data.TensorDataset(torch.eye(3), torch.arange(3))
        >>> DatasetItems(pairs)[torch.tensor([2, 0])].tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """

    def __init__(self, dataset: Any, rows: Tensor | None = None) -> None:
        require(is_map_style(dataset), "Items are read by row number, so the Dataset needs __len__ and __getitem__.")
        require(len(dataset), "The Dataset is empty.")
        self.dataset = dataset
        self.rows = torch.arange(len(dataset)) if rows is None else rows
        with fixed_randomness():
            self._first = _input_of(dataset, 0)

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self.rows), *self._first.shape])

    @property
    def dtype(self) -> torch.dtype:
        return self._first.dtype

    @property
    def fingerprint(self) -> str:
        with fixed_randomness():
            return digest([digest(self[row]) for row in range(len(self))])

    def __getitem__(self, rows: int | slice | Tensor) -> Tensor:
        chosen = self.rows[rows.cpu() if isinstance(rows, Tensor) else rows]
        if not chosen.ndim:
            return self._read(int(chosen))
        batch = self._first.new_empty(len(chosen), *self._first.shape)
        for position, row in enumerate(chosen.tolist()):
            batch[position] = self._read(row)
        return batch

    def subset(self, rows: Tensor) -> "DatasetItems":
        subset = copy(self)  # the constructor would read the first item again
        subset.rows = self.rows[rows.cpu()]
        return subset

    def read_all(self) -> Tensor:
        with fixed_randomness():
            return self[:]

    def vectors(self, rows: Tensor) -> Tensor:
        with fixed_randomness():  # picks follow the seed alone
            return super().vectors(rows)

    def _read(self, row: int) -> Tensor:
        item = _input_of(self.dataset, row)
        require_alike(item, self._first, f"Item {row} of the Dataset")
        is_same_kind = (item.dtype == torch.uint8) == (self.dtype == torch.uint8)
        require(is_same_kind, f"Item {row} of the Dataset has the type {item.dtype}, but the first {self.dtype}.")
        return item


def is_map_style(dataset: Any) -> bool:
    """Whether it can be read by row number."""
    can_be_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    return can_be_indexed and not isinstance(dataset, torch.utils.data.IterableDataset)


def is_dataset(given: Any) -> bool:
    """Whether a caller's argument is one, rather than an array, a data frame or rows of numbers."""
    if isinstance(given, torch.utils.data.DataLoader):
        raise InputError("Items are read by row number, which a DataLoader cannot do. Pass its .dataset.")
    if isinstance(given, torch.utils.data.Dataset):
        return True
    if isinstance(given, list):  # of (input, label) pairs
        return bool(given) and isinstance(given[0], tuple) and bool(given[0]) and getattr(given[0][0], "ndim", 0) > 0
    is_array = hasattr(given, "shape") or hasattr(given, "__array__") or isinstance(given, Sequence | Mapping)
    return is_map_style(given) and not is_array


@contextmanager
def fixed_randomness() -> Iterator[None]:
    """Make a random transform give the same items in every run, and leave the caller's generators as they were."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            random.seed(0)
            np.random.seed(0)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def channels_first(item: Tensor) -> Tensor:
    """`as_images` for a single item."""
    return as_images(item[None])[0]


def require_alike(item: Tensor, first: Tensor, name: str) -> None:
    require(
        item.shape == first.shape,
        f"{name} has the shape {tuple(item.shape)}, not {tuple(first.shape)}. "
        "Resize the items in the Dataset's transform.",
    )


def _input_of(dataset: Any, row: int) -> Tensor:
    item = dataset[row]
    starts_with_input = isinstance(item, tuple | list) and len(item) and not isinstance(item[0], int | float)
    given = item[0] if starts_with_input else item
    if not (hasattr(given, "shape") or isinstance(given, tuple | list)):
        raise InputError(
            f"Item {row} of the Dataset holds a {type(given).__name__}. Give it a transform that makes a tensor."
        )
    values = as_tensor(given)
    require(values.ndim, f"Item {row} of the Dataset starts with a single number. It must start with the input.")
    return channels_first(finite_unless_bytes(values, f"Item {row} of the Dataset"))
