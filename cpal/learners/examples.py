"""Items as a module's steps take them: in its Dataset's own form, with the labels that cpal was taught."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from cpal.dataset_items.dataset import is_picture
from cpal.dataset_items.randomness import Transform, fixed_randomness
from cpal.items import Items, Loading, as_images, as_vectors
from cpal.learners.transforms import as_transform_takes, transformed


@dataclass(frozen=True)
class ItemForm:
    """How a module's Dataset gave its inputs, so that a tensor to predict can be given in the same way."""

    is_own: bool = False
    """Whether it had a Dataset at all."""
    keys: list[Any] | None = None
    """Of the input and the label, if its items are dicts."""
    dtype: str | None = None
    """None unless its inputs are arrays."""
    layout: str = "as it is"
    """Or "channels last", or "no channels"."""

    @staticmethod
    def of(items: Items) -> ItemForm:
        if items.fields is None:
            return ItemForm()
        item = items.sample_items()[0]
        keys = [items.fields.input_key_in(item), items.fields.label_key_in(item)] if isinstance(item, Mapping) else None
        value = items.fields.input_of(item)
        if not hasattr(value, "shape") or len(items.shape) == 1:
            return ItemForm(True, keys)
        values = torch.as_tensor(value)
        held = as_images(values[None])[0]
        layout = "as it is" if held.shape == values.shape else "channels last" if values.ndim == 3 else "no channels"
        return ItemForm(True, keys, str(values.dtype).removeprefix("torch."), layout)

    def inputs(self, batch: Tensor) -> Tensor:
        """Without a Dataset to go by, they become single precision, and pixels lie in [0, 1]."""
        if self.dtype is None:
            return as_vectors(batch).float().view(batch.shape)
        batch = batch.to(getattr(torch, self.dtype))
        if self.layout == "channels last":
            return batch.permute(0, 2, 3, 1)
        return batch[:, 0] if self.layout == "no channels" else batch

    def example(self, value: Any, label: int) -> Any:
        return (value, label) if self.keys is None else dict(zip(self.keys, (value, label), strict=True))


@dataclass(frozen=True, eq=False)
class Examples(Dataset):
    """Some rows with some labels. Nothing is read until a loader asks, and so random transforms are drawn anew."""

    items: Items
    rows: Tensor
    labels: Tensor
    classes: int
    transform: Transform | None = None
    form: ItemForm = ItemForm()
    has_default_collate: bool = False

    def __getstate__(self) -> dict[str, Any]:
        """A loader's workers get a pickle. They need no data module, which would bring its Trainer and the model."""
        items = copy(self.items)
        items.loading = Loading()
        return vars(self) | {"items": items}

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> Any:
        return self._examples([position], stacked=False)[0]

    def __getitems__(self, positions: list[int]) -> list[Any]:
        """A loader asks for a batch at a time, which lets items decode their files side by side."""
        return self._examples(positions, stacked=self.has_default_collate)

    def first_input(self) -> Any:
        """As a transform gets it."""
        with fixed_randomness():
            if self.items.fields is None or not self.form.is_own:
                return self._arrays(self.rows[:1])[0]
            return self.items.fields.input_of(next(self.items.own_items(self.rows[:1])))

    def _examples(self, positions: list[int], stacked: bool) -> list[Any]:
        index = np.array(positions)  # NumPy takes a few rows several times sooner than torch
        rows = torch.from_numpy(self.rows.numpy()[index])
        labels = torch.from_numpy(self.labels.numpy()[index])
        if self.items.fields is not None and self.form.is_own:
            return self._own_examples(rows, labels, stacked)
        values = [transformed(value, self.transform) for value in self._arrays(rows)]
        return list(map(self.form.example, values, labels.tolist(), strict=False))

    def _arrays(self, rows: Tensor) -> list[Any]:
        values = self.form.inputs(self.items[rows].cpu())
        are_pixels = self.items.dtype == torch.uint8 and not self.form.is_own
        return [as_transform_takes(value, self.transform) if are_pixels else value for value in values]

    def _own_examples(self, rows: Tensor, labels: Tensor, stacked: bool) -> list[Any]:
        """Each item is read and then transformed, so random numbers are drawn as they would be inside its Dataset."""
        fields = self.items.fields
        assert fields is not None
        items: list[Any] = []
        values = []
        for item in self.items.own_items(rows):
            if not items:
                key = fields.input_key_in(item)
                is_plain = self.transform is None and not is_picture(fields.input_of(item))
            value = item if key is None else item[key]
            values.append(value if is_plain else self._prepared(value))
            items.append(item)
        if isinstance(items[0], Mapping) != (self.form.keys is not None):  # new items, in another form than it knows
            return list(map(self.form.example, values, labels.tolist(), strict=False))
        return fields.with_values(items, values, labels, self.classes, stacked)

    def _prepared(self, value: Any) -> Any:
        if self.transform is None and self.items.read_picture is not None:  # a job's data.size
            return ItemForm().inputs(self.items.read_picture(value)[None])[0]
        # A transform may work in place.
        return transformed(value.clone() if isinstance(value, Tensor) else value, self.transform)
