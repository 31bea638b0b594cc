"""The items of a torch `Dataset`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import ConcatDataset

from cpal.dataset_items.data_modules import is_data_module, parts_of
from cpal.dataset_items.randomness import (
    content_digest,
    fixed_randomness,
    is_augmentation_of,
    is_random,
    unaugmented_copies,
)
from cpal.errors import InputError, require
from cpal.fields import Fields, Key
from cpal.items import Items, Loading, as_images, as_vectors, finite_unless_bytes
from cpal.numerics.tensors import as_tensor
from cpal.store import digest

SAMPLE_ITEMS = 4
"""So many are read at the start, to see whether they are random, and whether they have one shape."""
DRAWS_EACH = 8


class DatasetItems(Items):
    """The inputs of a map-style `Dataset`, without its augmentation. Its own labels are never read.

    A network that trains on them gets the Dataset's random transforms, drawn anew each time. For all else cpal takes
    the transform of a data module's validation set, or leaves out the random steps of the Dataset's `transform`.

    Args:
        dataset: or a LightningDataModule, whose training Dataset is taken. An item is an input, a tuple that starts
            with one, or a dict. `LightningLearner` takes any inputs; other learners need arrays of one shape.
        rows: the items to take from it; by default all.
        input_key: where an item has its input. By default first, or under a name such as "image" or "x".
        label_key: where an item has its label. By default second, or under "label",
            "labels", "target", "targets", "y" or "class".
        unaugmented: the same items in the same order, without augmentation, where cpal cannot find that itself.

    Example:
        >>> pairs = torch.utils.data.TensorDataset(torch.eye(3), torch.arange(3))
        >>> DatasetItems(pairs)[torch.tensor([2, 0])].tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """

    def __init__(
        self,
        dataset: Any,
        rows: Tensor | None = None,
        *,
        input_key: Key | None = None,
        label_key: Key | None = None,
        unaugmented: Any = None,
    ) -> None:
        evaluation = None
        self.loading = Loading()
        if is_data_module(dataset):
            parts = parts_of(dataset)
            dataset = parts.train
            evaluation = parts.evaluation
            self.loading = parts.loading
        require(is_map_style(dataset), "Items are read by row number, so the Dataset needs __len__ and __getitem__.")
        require(len(dataset), "The Dataset is empty.")
        require(unaugmented is None or len(unaugmented) == len(dataset), "unaugmented must have the Dataset's items.")
        self.dataset = dataset
        self.rows = torch.arange(len(dataset)) if rows is None else rows
        self.fields: Fields = Fields(input_key, label_key)
        self.is_augmented = unaugmented is not None or _is_random(dataset)
        self.source = dataset if unaugmented is None else unaugmented
        """The Dataset that is read."""
        if self.is_augmented and unaugmented is None:
            self.source = self._without_augmentation(evaluation)
        self._has_given_source = unaugmented is not None
        self._held: Tensor | None = None
        self._is_subset = rows is not None
        self._fingerprint: str | None = None
        self._look_at_inputs()

    @property
    def shape(self) -> torch.Size:
        """(items,) alone if the inputs are not arrays of one shape."""
        return torch.Size([len(self.rows), *self._first.shape])

    @property
    def dtype(self) -> torch.dtype:
        return self._first.dtype

    @property
    def fingerprint(self) -> str:
        if self._fingerprint:
            return digest(self._fingerprint, self.rows)
        with fixed_randomness():
            return digest([content_digest(self.fields.input_of(self.source[row])) for row in self.rows.tolist()])

    @property
    def in_memory(self) -> Tensor | None:
        return None if self._is_subset else self._held

    @property
    def is_random(self) -> bool:
        return self.is_augmented and self.source is self.dataset

    @property
    def augmented(self) -> DatasetItems:
        if not self.is_augmented:
            return self
        augmented = copy(self)
        augmented.source = self.dataset
        augmented._held = None
        augmented._look_at_inputs()
        return augmented

    def __getitem__(self, rows: int | slice | Tensor) -> Tensor:
        require(not self._problem, self._problem)
        chosen = self.rows[rows.cpu() if isinstance(rows, Tensor) else rows]
        if self._held is not None:
            return self._held[chosen]
        if not chosen.ndim:
            return self._read(int(chosen))
        batch = self._first.new_empty(len(chosen), *self._first.shape)
        for position, row in enumerate(chosen.tolist()):
            batch[position] = self._read(row)
        return batch

    def sample_items(self) -> list[Any]:
        with fixed_randomness():
            return [self.source[row] for row in _sample_rows(self.source)]

    def own_items(self, rows: Tensor) -> Iterator[Any]:
        return map(self.source.__getitem__, self.rows[rows].tolist())

    def subset(self, rows: Tensor) -> DatasetItems:
        subset = copy(self)  # the constructor would read the first items again
        subset.rows = self.rows[rows.cpu()]
        subset._is_subset = True
        return subset

    def read_all(self) -> Tensor:
        if self.in_memory is not None:
            return self.in_memory
        with fixed_randomness():
            return self[:]

    def vectors(self, rows: Tensor) -> Tensor:
        if self._held is not None:
            return as_vectors(self[rows])
        with fixed_randomness():  # picks follow the seed alone
            return super().vectors(rows)

    def followed_by(self, test: Any) -> DatasetItems:
        """All items of its Dataset, and then those of one for testing, whose transform may replace its augmentation.

        Args:
            test: a map-style `Dataset` with items of the same form.
        """
        others = DatasetItems(test, input_key=self.fields.input_key, label_key=self.fields.label_key)
        source = self.source
        if self.is_augmented and self.loading.datamodule is None and not self._has_given_source:
            source = self._without_augmentation(test)
        joined = copy(self)
        joined.dataset = ConcatDataset([self.dataset, test])
        joined.source = ConcatDataset([source, others.source])
        if others.is_random or (self.is_augmented and source is self.dataset):
            joined.source = joined.dataset
            joined.is_augmented = True
        joined.rows = torch.arange(len(joined.dataset))
        joined._look_at_inputs()
        return joined

    def with_pictures_read_by(self, read_picture: Callable[[Any], Tensor]) -> DatasetItems:
        """The same, with Pillow images as tensors.

        Args:
            read_picture: makes them all of one shape.
        """
        changed = copy(self)
        changed.read_picture = read_picture
        changed._look_at_inputs()
        return changed

    def after_a_pass(self, fingerprint: str, held: Tensor | None) -> DatasetItems:
        """With what reading all of its Dataset has shown.

        Args:
            fingerprint: of the Dataset's content.
            held: all its inputs, if they are to stay in memory.
        """
        known = copy(self)
        known._fingerprint = fingerprint
        known._held = held
        return known

    def _without_augmentation(self, evaluation: Any) -> Any:
        """The Dataset itself, if no copy of it will do."""
        with fixed_randomness():
            rows = _sample_rows(self.dataset)
            draws = [[self.fields.input_of(self.dataset[row]) for _ in range(DRAWS_EACH)] for row in rows]
            for candidate in unaugmented_copies(self.dataset, evaluation):
                try:
                    plain = [self.fields.input_of(candidate[row]) for row in rows]
                except Exception:  # the Dataset calls its transform in another way than the copy's takes
                    continue
                matches = sum(map(is_augmentation_of, plain, draws, strict=True))
                if matches > len(rows) / 2 and not _is_random(candidate):
                    return candidate
        return self.dataset

    def _look_at_inputs(self) -> None:
        """Keep the first as a tensor, or else why they cannot be read as tensors."""
        self._problem = ""
        try:
            with fixed_randomness():
                self._first = self._as_tensor(0)
                for row in _sample_rows(self.source)[1:]:
                    self._read(row)
        except InputError as error:
            self._problem = str(error)
            self._first = torch.zeros(())

    def _read(self, row: int) -> Tensor:
        item = self._as_tensor(row)
        require_alike(item, self._first, f"Item {row} of the Dataset")
        return item

    def _as_tensor(self, row: int) -> Tensor:
        given = self.fields.input_of(self.source[row])
        if self.read_picture and is_picture(given):
            return self.read_picture(given)
        return input_tensor(given, f"Item {row} of the Dataset")


def is_map_style(dataset: Any) -> bool:
    """Whether it can be read by row number."""
    can_be_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    return can_be_indexed and not isinstance(dataset, torch.utils.data.IterableDataset)


def is_dataset(given: Any) -> bool:
    """Whether a caller's argument is one, or a data module, rather than an array, a data frame or rows of numbers."""
    if isinstance(given, torch.utils.data.DataLoader):
        raise InputError("Items are read by row number, which a DataLoader cannot do. Pass its .dataset.")
    if isinstance(given, torch.utils.data.Dataset) or is_data_module(given):
        return True
    if isinstance(given, list) and given:  # of dicts, or of (input, label) pairs
        first = given[0]
        if isinstance(first, tuple) and first:
            return getattr(first[0], "ndim", 0) > 0 or is_picture(first[0]) or isinstance(first[0], str)
        return isinstance(first, Mapping)
    is_array = hasattr(given, "__array__") or hasattr(given, "toarray") or isinstance(given, Sequence | Mapping)
    return is_map_style(given) and not is_array


def is_picture(value: Any) -> bool:
    return type(value).__module__.startswith("PIL.") or hasattr(value, "getbands")


def input_tensor(given: Any, name: str) -> Tensor:
    """One input as cpal holds it: finite floats or bytes, and an image with its channels first."""
    if not (hasattr(given, "shape") or isinstance(given, tuple | list)):
        raise InputError(f"{name} holds a {type(given).__name__}. Give it a transform that makes a tensor.")
    values = as_tensor(given)
    require(values.ndim, f"{name} starts with a single number. It must start with the input.")
    return as_images(finite_unless_bytes(values, name)[None])[0]


def require_alike(item: Tensor, first: Tensor, name: str) -> None:
    require(
        item.shape == first.shape,
        f"{name} has the shape {tuple(item.shape)}, not {tuple(first.shape)}. "
        "Resize the items in the Dataset's transform.",
    )
    is_same_kind = (item.dtype == torch.uint8) == (first.dtype == torch.uint8)
    require(is_same_kind, f"{name} has the type {item.dtype}, but the first {first.dtype}.")


def _sample_rows(dataset: Any) -> list[int]:
    return torch.linspace(0, len(dataset) - 1, SAMPLE_ITEMS).long().unique().tolist()


def _is_random(dataset: Any) -> bool:
    return is_random(lambda: [dataset[row] for row in _sample_rows(dataset)], DRAWS_EACH)
