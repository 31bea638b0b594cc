"""A data set whose labels are all known, for simulating active learning."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cpal.data.images import ImageFormat
from cpal.errors import require
from cpal.items import Items, as_items
from cpal.numerics.tensors import as_finite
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
    inputs: Tensor | Items,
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
