"""A user's torch `Dataset` or LightningDataModule as a data set with known labels."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cpal.data.dataset import Data, named_data
from cpal.data.images import ImageFormat, Size, extremes_of, picture_pixels, resize_image, to_uint8, with_ranges
from cpal.dataset_items.data_modules import is_data_module, test_dataset_of
from cpal.dataset_items.dataset import DatasetItems, input_tensor, is_map_style, is_picture
from cpal.dataset_items.randomness import content_digest, fixed_randomness
from cpal.errors import InputError, require
from cpal.fields import Fields
from cpal.numerics.memory import is_worth_holding
from cpal.numerics.tensors import as_tensor
from cpal.progress import progress
from cpal.store import digest


def from_dataset(
    train: Any,
    test: Any = None,
    size: Size = 32,
    grey: bool = False,
    name: str = "dataset",
    input_key: int | str | None = None,
    label_key: int | str | None = None,
    unaugmented: Any = None,
) -> Data:
    """A torch `Dataset` of (input, label) pairs or of dicts, or a LightningDataModule.

    It is read through once for its labels. Its inputs then stay in memory only if they are small.

    Args:
        train: its tensors and arrays are kept as they are; Pillow images are resized like image files.
        test: the data set's own test split. By default a data module's test set, or else its validation set.
        size: a side, or a height and a width, for Pillow images.
        grey: whether Pillow images lose their colour.
        name: for folders, tables and figures.
        input_key: as in `DatasetItems`.
        label_key: as in `DatasetItems`.
        unaugmented: as in `DatasetItems`.

    Example:
        >>> from_dataset([(torch.zeros(4), "off"), (torch.ones(4), "on")]).classes
        ['off', 'on']
    """
    with fixed_randomness():
        train = train if is_data_module(train) else _by_row(train)
        test = _by_row(test)
    require(is_data_module(train) or len(train), "data.train is empty.")
    items = DatasetItems(train, input_key=input_key, label_key=label_key, unaugmented=unaugmented)
    if is_data_module(train) and not len(test):
        test = _by_row(test_dataset_of(train))
    train = items.dataset
    ids = [f"train/{row}" for row in range(len(train))] + [f"test/{row}" for row in range(len(test))]
    if len(test):
        items = items.followed_by(test)
    wanted = replace(ImageFormat.of(size, grey), full_depth=False)  # the Dataset has read its files with Pillow
    items, labels, image_format = _read_through(items, ids, wanted)
    data = named_data(name, items, labels, ids, [each.startswith("test/") for each in ids], image_format)

    # A Dataset such as ImageFolder numbers its classes and keeps their names beside them.
    names = _class_names(train)
    if len(names) and set(labels) == set(range(len(names))):
        require(_class_names(test) in ([], names), "data.train and data.test list different classes.")
        return replace(data, classes=[str(each) for each in names])
    return data


def _by_row(dataset: Any) -> Any:
    """An `IterableDataset` has no row numbers, so it is held whole."""
    if dataset is None:
        return []
    return dataset if is_map_style(dataset) else list(dataset)


def _class_names(dataset: Any) -> list[Any]:
    while isinstance(dataset, torch.utils.data.Subset):
        dataset = dataset.dataset
    return list(getattr(dataset, "classes", ()))


def _read_through(
    items: DatasetItems, ids: list[str], wanted: ImageFormat
) -> tuple[DatasetItems, list[Any], ImageFormat | None]:
    """The items with their fingerprint, their labels, and the format that Pillow images get."""
    labels = []
    digests = []
    extremes = []
    held: list[Tensor] | None = []
    with fixed_randomness():
        own_items = progress(items.own_items(torch.arange(len(items))), "Reading", total=len(items), unit=" items")
        for name, item in zip(ids, own_items, strict=True):
            part, _, number = name.partition("/")
            place = f"Item {number} of data.{part}"
            labels.append(_label_of(item, items.fields, place))
            digests.append(content_digest(item))
            given = items.fields.input_of(item)
            if is_picture(given):
                given = resize_image(given, wanted)
                extremes.append(extremes_of(given))
            held = _with_input(held, given, len(items), is_resized=bool(extremes))
    image_format = with_ranges(wanted, extremes) if extremes else None
    if image_format:
        items = items.with_pictures_read_by(partial(picture_pixels, image_format))
    fingerprint = digest(digests, asdict(items.fields), image_format and asdict(image_format))
    if held and image_format:
        held = [to_uint8(image, extremes_of(image), image_format) for image in held]
    return items.after_a_pass(fingerprint, torch.stack(held) if held else None), labels, image_format


def _with_input(held: list[Tensor] | None, given: Any, count: int, is_resized: bool) -> list[Tensor] | None:
    """None once the inputs prove too large to hold, or are no arrays of one kind. A module may still take those."""
    if held is None:
        return None
    try:
        values = given if is_resized else input_tensor(given, "An item").clone()
    except InputError:
        return None
    if not held:
        return [values] if is_worth_holding(count, values.numel(), values.element_size()) else None
    is_alike = values.shape == held[0].shape and (values.dtype == torch.uint8) == (held[0].dtype == torch.uint8)
    if not (is_alike or is_resized):
        return None
    held.append(values)
    return held


def _label_of(item: Any, fields: Fields, place: str) -> Any:
    key = fields.label_key_in(item)
    has_label = key is not None and (isinstance(key, int) or key in item)
    require(has_label, f"{place} has no label; it must be an (input, label) pair, or a dict with both.")
    if isinstance(item[key], str):
        return item[key]
    value = as_tensor(item[key])
    require(value.numel() == 1, f"{place} must have one class as its label.")
    return value.item()
