"""Read the items, ids and labels that a user gives to an `ActiveLearner`."""

from collections.abc import Mapping, Sequence, Set
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpal.errors import InputError, require, suggest
from cpal.items import Items, TensorItems, as_images, finite_unless_bytes
from cpal.numerics.devices import Device, float64_device
from cpal.numerics.tensors import Array, as_finite, as_tensor, least_precision
from cpal.saved.input_format import lazy_items

HELD_SIDE = 32
"""A folder's images get this side for a learner that holds them all, as they do in a job."""


def read_items(features: Any, device: Device, lazily: bool = True) -> Items:
    """Arrays are copied, so that later changes to them do no harm, unless they are memory-mapped."""
    if isinstance(features, str | Path):
        from cpal.data.folder_items import FolderItems  # here, so that other items do not wait for the image libraries

        return FolderItems(features) if lazily else FolderItems(features, HELD_SIDE)
    lazy = lazy_items(features)
    if lazy is not None:
        return lazy
    values = as_tensor(features)
    are_images = values.ndim in (3, 4)
    values = finite_unless_bytes(as_images(values), "features") if are_images else as_finite(values, "features", 2)
    require(values.numel(), f"features is empty: it has the shape {tuple(values.shape)}.")
    if values.is_cuda:
        values = values.to(float64_device(device, values))
    if isinstance(features, np.memmap):
        return TensorItems(values)
    return TensorItems(values.to(values.dtype if are_images else least_precision(values), copy=True))


def read_classes(classes: int | Sequence[Any]) -> list[Any]:
    """Their names, from their number or their names."""
    names = list(range(classes)) if isinstance(classes, Integral) else as_list(classes)
    are_distinct = len(set(names)) == len(names)
    require(are_distinct and len(names) >= 2, f"At least two distinct classes are needed, got {classes}.")
    return names


def read_ids(ids: Array | Mapping[int, Any], items: int) -> Tensor:
    """(n,) checked row numbers."""
    rows = as_tensor(list(ids) if isinstance(ids, Set | Mapping) else ids).cpu()
    are_whole = not rows.numel() or not (rows.is_floating_point() or rows.dtype == torch.bool)
    require(are_whole and rows.ndim <= 1, "ids must be a list of row numbers.")
    rows = rows.reshape(-1).long()
    unknown = rows[(rows < 0) | (rows >= items)].tolist()
    if unknown:
        raise InputError(f"There is no item {unknown[0]}; ids run from 0 to {items - 1}.")
    return rows


def read_labels(ids: Array | Mapping[int, Any], labels: Any, classes: list[Any], items: int) -> tuple[Tensor, Tensor]:
    """The row numbers and class indices of a call to `teach`."""
    rows = read_ids(ids, items)
    names = _in_order_of(rows.tolist(), labels, ids_have_order=not isinstance(ids, set | frozenset), items=items)
    require(len(rows) == len(names), f"Got {len(rows)} ids but {len(names)} labels.")
    index_of = {name: index for index, name in enumerate(classes)}
    for name in names:
        if not (np.isscalar(name) and name in index_of):
            raise InputError(f"{name!r} is not a class. {suggest(str(name), map(str, classes))}")
    return rows, torch.tensor([index_of[name] for name in names], dtype=torch.long)


def as_list(values: Any) -> list[Any]:
    """Plain Python values from a tensor, an array, a sequence of their elements, or a single one."""
    values = values.tolist() if hasattr(values, "tolist") else values
    items: list[Any] = [values] if np.isscalar(values) or values is None else list(values)
    return [item.tolist() if hasattr(item, "tolist") else item for item in items]


def _in_order_of(ids: list[int], labels: Any, ids_have_order: bool, items: int) -> list[Any]:
    if isinstance(labels, Mapping):
        by_id = dict(zip(as_list(labels.keys()), as_list(labels.values()), strict=True))
        require(by_id.keys() >= set(ids), "A dict of labels must have every id among its keys.")
        return [by_id[each] for each in ids]
    is_ordered = ids_have_order and not isinstance(labels, set | frozenset)
    require(is_ordered or len(ids) < 2, "A set has no order. Pass ids and labels as lists, or a dict from id to label.")
    if hasattr(labels, "iloc"):  # pandas
        labels = labels.squeeze(axis=1) if labels.ndim == 2 else labels
        require(labels.ndim == 1, "labels must be a single column.")
        index = labels.index.tolist()
        is_reordered = index != ids and set(index) == set(ids)
        is_whole_frame = ids == list(range(items))  # whose index, if it was shuffled, holds no row numbers
        require(
            not is_reordered or is_whole_frame,
            "The labels' index holds these ids in another order. If the labels are in the ids' order, pass "
            "labels.tolist(). If their index holds row numbers, pass labels.loc[ids].",
        )
    return as_list(labels)
