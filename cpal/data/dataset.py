"""A labelled data set in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cpal.data.images import ImageFormat, Size, fit_image, stack_images
from cpal.errors import require
from cpal.numerics.tensors import as_finite, as_tensor
from cpal.store import digest


@dataclass(frozen=True, eq=False)
class Data:
    """Items with their true labels. Row numbers are used inside cpal; `ids` are shown to people."""

    name: str
    inputs: Tensor
    """(n, channels, height, width) images, or (n, d) features."""
    labels: Tensor
    """(n,) indices into `classes`."""
    ids: list[str]
    classes: list[str]
    is_test: Tensor | None = None
    """(n,) the data set's own test split, if it has one."""
    image_format: ImageFormat | None = None
    """How image files became `inputs`, so that new ones can be read alike."""

    def __post_init__(self) -> None:
        n = len(self.inputs)
        require(
            self.labels.shape == (n,) and len(self.ids) == n, f"{self.name} needs one label and one id for each item."
        )
        require(len(self.classes) >= 2, f"{self.name} has {len(self.classes)} class(es); at least two are needed.")
        if self.inputs.is_floating_point():
            as_finite(self.inputs, self.name)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any pixel, label or class, and not with where the files lie."""
        return digest(self.inputs, self.labels, self.classes, self.is_test)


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
    """Read a torch `Dataset` of (input, label) pairs, once.

    Args:
        train: tensors and arrays are kept as they are; Pillow images are resized like image files.
        test: the data set's own test split.
        size, grey: apply to Pillow images.
    """
    wanted = replace(ImageFormat.of(size, grey), full_depth=False)  # the Dataset has read its files with Pillow
    inputs, labels, ids = [], [], []
    for part, dataset in {"train": train, "test": test}.items():
        indexed = hasattr(dataset, "__len__") and not isinstance(dataset, torch.utils.data.IterableDataset)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # a random transform must give the same data in every run
            items = (dataset[i] for i in range(len(dataset))) if indexed else dataset or ()
            for i, item in enumerate(items):
                pair = isinstance(item, tuple | list) and len(item) >= 2
                require(pair, f"Item {i} of data.{part} is a {type(item).__name__}; it must be an (input, label) pair.")
                x, label = item[:2]
                pillow = isinstance(x, Image.Image)
                inputs.append(fit_image(x, wanted) if pillow else _channels_first(as_tensor(x).clone()))
                require(
                    pillow or inputs[-1].shape == inputs[0].shape,
                    f"Item {i} of data.{part} has the shape {tuple(inputs[-1].shape)}, not {tuple(inputs[0].shape)}. "
                    "Resize the items in the Dataset's transform.",
                )
                single = isinstance(label, str) or as_tensor(label).numel() == 1
                require(single, f"Item {i} of data.{part} must have one class as its label.")
                labels.append(label if isinstance(label, str) else as_tensor(label).item())
                ids.append(f"{part}/{i}")
    require(inputs, "data.train is empty.")
    stacked, image_format = stack_images(inputs, wanted) if pillow else (torch.stack(inputs), None)
    # A Dataset such as ImageFolder numbers its classes and keeps their names beside them.
    data = named_data(name, stacked, labels, ids, [i.startswith("test/") for i in ids], image_format)
    names = getattr(train, "classes", ())
    if len(names) and set(labels) == set(range(len(names))):
        require(
            list(getattr(test, "classes", names)) == list(names), "data.train and data.test list different classes."
        )
        return replace(data, classes=[str(each) for each in names])
    return data


def _channels_first(item: Tensor) -> Tensor:
    """Images also come as (height, width) and as (height, width, channels)."""
    if item.ndim == 3 and item.shape[2] <= 4 < item.shape[0]:
        return item.permute(2, 0, 1)
    return item[None] if item.ndim == 2 else item
