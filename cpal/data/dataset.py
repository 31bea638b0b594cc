"""A data set whose labels are all known, for simulating active learning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cpal.data.images import ImageFormat, Size, resize_image, stack_images
from cpal.dataset_items import channels_first, fixed_randomness, is_map_style, require_alike
from cpal.errors import require
from cpal.items import Items, as_items
from cpal.numerics.tensors import as_finite, as_tensor
from cpal.store import digest


@dataclass(frozen=True, eq=False)
class Data:
    """Items with their true labels. Row numbers are used inside cpal; `ids` are shown to people.

    Args:
        name: for folders, tables and figures.
        inputs: (n, channels, height, width) images or (n, d) features, which may be memory-mapped; or
            `cpal.data.DatasetItems`, which a learner that reads lazily never holds whole.
        labels: (n,) indices into `classes`.
        ids: a stable name for each item.
        classes: their names.
        is_test: (n,) bool, the data set's own test split if it has one.
        image_format: how image files became `inputs`, so that a saved model reads new ones alike.

    Example:
        >>> data = Data("corners", torch.eye(2), torch.tensor([0, 1]), ids=["a", "b"], classes=["left", "right"])
        >>> len(data.items)
        2
    """

    name: str
    inputs: Tensor | Items
    labels: Tensor
    ids: list[str]
    classes: list[str]
    is_test: Tensor | None = None
    image_format: ImageFormat | None = None

    def __post_init__(self) -> None:
        n = len(self.inputs)
        require(
            self.labels.shape == (n,) and len(self.ids) == n, f"{self.name} needs one label and one id for each item."
        )
        require(len(self.classes) >= 2, f"{self.name} has {len(self.classes)} class(es); at least two are needed.")
        if isinstance(self.inputs, Tensor) and self.inputs.is_floating_point():
            as_finite(self.inputs, self.name)

    @cached_property
    def items(self) -> Items:
        """The inputs, however they were given."""
        return as_items(self.inputs)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any pixel, label or class, and not with where the files lie."""
        inputs = self.inputs if isinstance(self.inputs, Tensor) else self.inputs.fingerprint
        return digest(inputs, self.labels, self.classes, self.is_test)


def named_data(
    name: str,
    inputs: Tensor,
    class_names: Sequence[Any],
    ids: list[str],
    is_test: Sequence[bool] = (),
    image_format: ImageFormat | None = None,
) -> Data:
    """`Data` from the class name of each item."""
    index = {label: i for i, label in enumerate(sorted(set(class_names)))}
    labels = torch.tensor([index[label] for label in class_names])
    test = torch.tensor(is_test) if any(is_test) else None
    return Data(name, inputs, labels, ids, [str(label) for label in index], test, image_format)


def from_dataset(train: Any, test: Any = None, size: Size = 32, grey: bool = False, name: str = "dataset") -> Data:
    """Read a torch `Dataset` of (input, label) pairs into memory, once.

    Args:
        train: its tensors and arrays are kept as they are; Pillow images are resized like image files.
        test: the data set's own test split.
        size: a side, or a height and a width, for Pillow images.
        grey: whether Pillow images lose their colour.
        name: for folders, tables and figures.

    Example:
        >>> from_dataset([(torch.zeros(4), "off"), (torch.ones(4), "on")]).classes
        ['off', 'on']
    """
    wanted = replace(ImageFormat.of(size, grey), full_depth=False)  # the Dataset has read its files with Pillow
    inputs: list[Tensor] = []
    labels = []
    ids = []
    is_pillow = False
    for part, dataset in {"train": train, "test": test}.items():
        with fixed_randomness():
            for row, item in enumerate(_iterate(dataset)):
                place = f"Item {row} of data.{part}"
                is_pair = isinstance(item, tuple | list) and len(item) >= 2
                require(is_pair, f"{place} is a {type(item).__name__}; it must be an (input, label) pair.")
                is_pillow = isinstance(item[0], Image.Image)
                if is_pillow:
                    inputs.append(resize_image(item[0], wanted))
                else:
                    inputs.append(channels_first(as_tensor(item[0]).clone()))
                    require_alike(inputs[-1], inputs[0], place)
                labels.append(_single_label(item[1], place))
                ids.append(f"{part}/{row}")
    require(inputs, "data.train is empty.")
    stacked, image_format = stack_images(inputs, wanted) if is_pillow else (torch.stack(inputs), None)
    data = named_data(name, stacked, labels, ids, [each.startswith("test/") for each in ids], image_format)

    # A Dataset such as ImageFolder numbers its classes and keeps their names beside them.
    names = getattr(train, "classes", ())
    if len(names) and set(labels) == set(range(len(names))):
        are_same = list(getattr(test, "classes", names)) == list(names)
        require(are_same, "data.train and data.test list different classes.")
        return replace(data, classes=[str(each) for each in names])
    return data


def _iterate(dataset: Any) -> Iterable[Any]:
    if is_map_style(dataset):
        return (dataset[row] for row in range(len(dataset)))
    return () if dataset is None else dataset


def _single_label(label: Any, place: str) -> Any:
    if isinstance(label, str):
        return label
    value = as_tensor(label)
    require(value.numel() == 1, f"{place} must have one class as its label.")
    return value.item()
