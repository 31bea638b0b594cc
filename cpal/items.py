"""The inputs of a data set, read by row number wherever they lie."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cpal.fields import Fields
from cpal.numerics.tensors import as_finite
from cpal.store import digest

THUMBNAIL_SIDE = 32
ROWS_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Loading:
    """How a data module loads its items: the arguments of its `DataLoader`s, and itself for its batch hooks."""

    training: dict[str, Any] = field(default_factory=dict)
    scoring: dict[str, Any] = field(default_factory=dict)
    datamodule: Any = None


class Items(ABC):
    """Inputs of one shape and type, without labels. They are indexed like a tensor's rows.

    `items[3]` is one input, so a `DataLoader` can read them. `items[rows]`, for a tensor of row numbers or a slice,
    is a batch.

    Attributes:
        fields: for items from a `Dataset`, where `own_items` have their input and their label. Otherwise None.
        loading: the settings of the data module that they come from, if they do.
        is_augmented: whether `augmented` differs from them.
        read_picture: makes a tensor of a Pillow image from their Dataset, if they have a size for those.

    Example:
        >>> items = TensorItems(torch.arange(8.0).view(4, 2))
        >>> items.subset(torch.tensor([3, 0]))[0].tolist()
        [6.0, 7.0]
    """

    fields: Fields | None = None
    loading = Loading()
    is_augmented = False
    read_picture: Callable[[Any], Tensor] | None = None

    @property
    @abstractmethod
    def shape(self) -> torch.Size:
        """(items, *one input's shape)"""

    @property
    @abstractmethod
    def dtype(self) -> torch.dtype:
        """uint8 for pixels from 0 to 255, or a floating-point type."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes with any input, so that a job's cache can use it as a key."""

    @abstractmethod
    def __getitem__(self, rows: int | slice | Tensor) -> Tensor: ...

    @abstractmethod
    def subset(self, rows: Tensor) -> Items:
        """Some of the items, in that order. Lazy ones stay lazy.

        Args:
            rows: (m,) row numbers.
        """

    @abstractmethod
    def read_all(self) -> Tensor:
        """All inputs as one tensor, the same at every call. Never write to it."""

    def vectors(self, rows: Tensor) -> Tensor:
        """(m, d) floats that stand in for the embeddings of a model that has none.

        Items that are not in memory may not fit there, so their images are shrunk to at most 32 pixels a side.

        Args:
            rows: (m,) row numbers.
        """
        if self.in_memory is not None or len(self.shape) != 4:
            return as_vectors(self[rows])
        size = min(self.shape[2], THUMBNAIL_SIDE), min(self.shape[3], THUMBNAIL_SIDE)
        thumbnails = []
        for block in rows.split(ROWS_AT_ONCE):
            images = self[block]
            thumbnails.append(functional.adaptive_avg_pool2d(as_vectors(images).view(images.shape), size).flatten(1))
        return torch.cat(thumbnails)

    @property
    def in_memory(self) -> Tensor | None:
        """All inputs if they already lie in a tensor, and None if they would have to be read."""
        return None

    @property
    def augmented(self) -> Items:
        """The same items for training: with their own random transforms, drawn anew at each reading."""
        return self

    @property
    def is_random(self) -> bool:
        """Whether they come out differently at each reading."""
        return False

    def sample_items(self) -> list[Any]:
        """A few items as their `Dataset` gives them, from the first to the last. None without `fields`."""
        return []

    def own_items(self, rows: Tensor) -> Iterator[Any]:
        """Items as their `Dataset` gives them, each read when it is asked for. Only for items that have `fields`.

        Args:
            rows: (m,) row numbers.
        """
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]


class TensorItems(Items):
    """Items in a tensor. One that lies in a memory-mapped file is read only as far as its rows are asked for."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @property
    def shape(self) -> torch.Size:
        return self._tensor.shape

    @property
    def dtype(self) -> torch.dtype:
        return self._tensor.dtype

    @cached_property
    def fingerprint(self) -> str:
        return digest(self._tensor)

    def __getitem__(self, rows: int | slice | Tensor) -> Tensor:
        return self._tensor[rows]

    def subset(self, rows: Tensor) -> TensorItems:
        return TensorItems(self._tensor[rows])

    def read_all(self) -> Tensor:
        return self._tensor

    @property
    def in_memory(self) -> Tensor:
        return self._tensor


def as_items(inputs: Tensor | Items) -> Items:
    return inputs if isinstance(inputs, Items) else TensorItems(inputs)


def as_images(batch: Tensor) -> Tensor:
    """(n, channels, height, width) also from (n, height, width) and (n, height, width, channels). Others stay."""
    if batch.ndim == 3:
        return batch[:, None]
    has_channels_last = batch.ndim == 4 and batch.shape[3] <= 4 < batch.shape[1]
    return batch.permute(0, 3, 1, 2) if has_channels_last else batch


def finite_unless_bytes(values: Tensor, name: str) -> Tensor:
    """uint8 pixels stay as they are, and all else becomes finite floats."""
    return values if values.dtype == torch.uint8 else as_finite(values, name)


def as_vectors(inputs: Tensor) -> Tensor:
    """(m, d) floats of at least single precision: features as they are, and pixels in [0, 1].

    Args:
        inputs: (m, ...) a batch.

    Example:
        >>> as_vectors(torch.full((1, 1, 1, 2), 255, dtype=torch.uint8)).tolist()
        [[1.0, 1.0]]
    """
    vectors = inputs.reshape(len(inputs), inputs.shape[1:].numel())
    if inputs.dtype == torch.uint8:
        return vectors / 255
    return vectors if inputs.dtype == torch.float64 else vectors.float()
