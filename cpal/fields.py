"""Where the input and the label lie in a Dataset's item, or in a batch of such items."""

from collections.abc import Mapping, MutableMapping, Sequence
from copy import copy
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpal.errors import InputError, require

Key = str | int
"""Of a dict, or a position in a tuple."""

INPUT_KEYS = ("image", "images", "img", "pixel_values", "x", "input", "inputs", "features", "input_ids", "text")
LABEL_KEYS = ("label", "labels", "target", "targets", "y", "class")


@dataclass(frozen=True)
class Fields:
    """An item is an input alone, a tuple that starts with its input, or a dict. Keys that are None are found."""

    input_key: Key | None = None
    label_key: Key | None = None

    def input_key_in(self, item: Any) -> Key | None:
        """None if the item is its own input."""
        if not has_fields(item) and self.input_key is None:
            return None
        if self.input_key is not None:
            return _checked(self.input_key, item, "input_key")
        if not isinstance(item, Mapping):
            return 0
        others = [key for key in item if key != self.label_key and str(key).lower() not in LABEL_KEYS]
        candidates = _named(item, INPUT_KEYS) or [key for key in others if not is_single(item[key])] or others
        require(candidates, f"The Dataset's items have the keys {list(item)}, and so no input.")
        return candidates[0]

    def label_key_in(self, item: Any) -> Key | None:
        """None if the item has no place for a label. A dict must have one, or a taught label could go unseen."""
        if isinstance(item, Mapping):
            if self.label_key is not None:
                return self.label_key
            found = _named(item, LABEL_KEYS)
            require(
                len(found) == 1,
                f"cpal cannot tell which of the keys {list(item)} holds the label. Name it, as data.label_key in a "
                "job, or with cpal.data.DatasetItems(dataset, label_key=...).",
            )
            return found[0]
        if self.label_key is not None:
            return _checked(self.label_key, item, "label_key")
        if not has_fields(item) or len(item) < 2:
            return None
        # As in (tokens, mask, label), further inputs have the first one's shape.
        shape = getattr(item[0], "shape", None)
        others = [at for at in range(1, len(item)) if shape is None or getattr(item[at], "shape", None) != shape]
        return others[0] if others else len(item) - 1

    def require_clear_label(self, item: Any, classes: int) -> None:
        """In (input, row number, label) a taught label would replace the number, and the Dataset's own would train."""
        key = self.label_key_in(item)
        if self.label_key is not None or key is None or isinstance(item, Mapping):
            return
        has_later_number = any(_is_one_number(value) for value in item[int(key) + 1 :])
        is_no_class = isinstance(item[key], str) or (_is_one_number(item[key]) and item[key] >= classes)
        require(
            not (has_later_number and is_no_class),
            f"cpal cannot tell which of an item's {len(item)} parts is the label. Give its position, as data.label_key "
            "in a job, or with cpal.data.DatasetItems(dataset, label_key=...).",
        )

    def input_of(self, item: Any) -> Any:
        key = self.input_key_in(item)
        return item if key is None else item[key]

    def with_values(
        self, items: Sequence[Any], values: Sequence[Any], labels: Tensor, classes: int, stacked: bool = False
    ) -> list[Any]:
        """Copies of a batch's items with other inputs, and with class indices in the form of their own labels.

        The first item stands for all: looking at each would take a fifth of a small network's training time.
        `stacked` says that torch's default collate function is all that will see them.
        """
        first = items[0]
        input_key = self.input_key_in(first)
        label_key = self.label_key_in(first)
        if input_key is None or label_key is None:
            return list(zip(values, labels.tolist(), strict=True))
        is_dict = isinstance(first, Mapping)
        own_label = first.get(label_key) if is_dict else first[label_key]
        if stacked and isinstance(own_label, Tensor) and own_label.dtype == torch.long and not own_label.ndim:
            own_label = 0  # ints make the same batch, in a fifth of the time
        unpack: Any = (copy if isinstance(first, MutableMapping) else dict) if is_dict else list
        changed = list(map(unpack, items))
        for parts, value, label in zip(changed, values, _in_form_of(own_label, labels, classes), strict=True):
            parts[input_key] = value
            parts[label_key] = label
        return changed if is_dict else list(map(getattr(first, "_make", type(first)), changed))


def has_fields(item: Any) -> bool:
    """Whether it is a dict or a tuple of parts, and not a row of numbers."""
    if isinstance(item, tuple | list):
        return bool(item) and not isinstance(item[0], Number)
    return isinstance(item, Mapping)


def is_single(value: Any) -> bool:
    return isinstance(value, str) or value is None or _is_one_number(value)


def _is_one_number(value: Any) -> bool:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return all(side == 1 for side in value.shape)
    return isinstance(value, Number)


def _named(item: Mapping[Any, Any], names: tuple[str, ...]) -> list[Key]:
    """In the order of the names, and in any letter case."""
    return [key for name in names for key in item if str(key).lower() == name]


def _checked(key: Key, item: Any, setting: str) -> Key:
    keys: Any = list(item) if isinstance(item, Mapping) else range(len(item) if isinstance(item, tuple | list) else 0)
    if key not in keys:
        raise InputError(f"{setting} is {key!r}, but the Dataset's items have only {list(keys)}.")
    return key


def _in_form_of(own: Any, labels: Tensor, classes: int) -> Sequence[Any]:
    """A module expects its labels as its Dataset gives them: a float for one logit, say, or a one-hot row."""
    if isinstance(own, np.ndarray):
        return [label.numpy() for label in _in_form_of(torch.from_numpy(own.copy()), labels, classes)]
    if isinstance(own, Tensor):
        if own.numel() == 1:
            return labels.to(own, copy=True).view(len(labels), *own.shape).unbind()
        require(
            own.shape == (classes,), f"The Dataset's labels have the shape {tuple(own.shape)}. Give each one class."
        )
        return torch.nn.functional.one_hot(labels, classes).to(own).unbind()
    number: Any = type(own) if isinstance(own, float | bool | np.number) else int
    return list(map(number, labels.tolist()))
