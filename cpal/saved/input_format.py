"""What a model's items look like, and how new ones are brought into that form."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from cpal.dataset_items import DatasetItems, is_dataset
from cpal.dataset_items.dataset import is_picture
from cpal.errors import InputError, require
from cpal.items import Items, TensorItems, as_images, finite_unless_bytes
from cpal.numerics.frames import select_columns
from cpal.numerics.tensors import Array, as_finite, as_tensor
from cpal.store import Record

NewItems = Array | Items | torch.utils.data.Dataset | Sequence[str | Path] | str | Path
"""Image files, or an array, a data frame or a `Dataset` like the one that the model was trained on."""
BRIGHTEST_FLOAT = 16
"""A float image up to this value has its white at 1, with room for highlights. Above it, it has that of 16 bits."""


@dataclass(frozen=True)
class InputFormat:
    """The form of a data set's items, before any feature extractor."""

    shape: tuple[int, ...]
    """Of one item. Empty if the items are no arrays of one shape, as Pillow images and texts are not."""
    takes_bytes: bool
    """Whether they are uint8 pixels, rather than floats."""
    columns: list[str] | None = None
    """The names of a data frame's columns."""
    image_format: Record | None = None
    """The fields of the `cpal.data.images.ImageFormat` by which image files became items."""
    is_table: bool = False
    """Whether new rows may be of any numeric type. Otherwise uint8 means pixels."""
    keys: list[Any] | None = None
    """Where a Dataset's dicts had their input and their label."""
    picture_mode: str | None = None
    """Pillow's mode, if the model takes a Dataset's pictures as they are, and not as `image_format` has them."""

    @staticmethod
    def of(
        items: Items,
        *,
        columns: list[str] | None = None,
        image_format: Record | None = None,
        is_table: bool = False,
        takes_own_items: bool = False,
    ) -> InputFormat:
        found = InputFormat(tuple(items.shape[1:]), items.dtype == torch.uint8, columns, image_format, is_table)
        if items.fields is None:
            return found
        item = items.sample_items()[0]
        value = items.fields.input_of(item)
        if isinstance(item, Mapping):
            label_key = items.fields.label_key_in(item) if takes_own_items else items.fields.label_key
            found = replace(found, keys=[items.fields.input_key_in(item), label_key])
        return replace(found, picture_mode=value.mode if takes_own_items and is_picture(value) else None)

    def read(self, new: NewItems, name: str) -> Items:
        """New items, checked. `name` is that of the caller's argument."""
        new = [new] if isinstance(new, str | Path) else new
        if isinstance(new, Sequence) and all(isinstance(each, str | Path) for each in new):
            require(new, "There are no items to predict.")
            if self.picture_mode:
                new = _PictureFiles(new, self.picture_mode)
            elif self.shape:
                return TensorItems(self._read_files(new))
            else:  # a module that takes texts
                new = DatasetItems(new)
        items = self._lazy_items(new)
        if self.picture_mode and items is not None and items.fields is not None:
            are_pictures = is_picture(items.fields.input_of(items.sample_items()[0]))
            require(are_pictures, f"This model takes Pillow images, so {name} must have no transform of its own.")
        if not self.shape:
            is_from_dataset = items is not None and items.fields is not None
            require(is_from_dataset, f"This model was trained on a Dataset's own items, so {name} must be a Dataset.")
            return cast(Items, items)
        if items is None:
            items = TensorItems(self._as_tensor(new, name))
        shape = tuple(items.shape[1:])
        if not shape:
            items[:1]  # raises, with the reason why they are no such arrays
        if len(shape) == len(self.shape) == 1:
            require(shape == self.shape, f"{name} must have {self.shape[0]} columns, got {shape[0]}.")
        require(shape == self.shape, f"Each item must have the shape {self.shape}, got {shape}.")
        # Pixels in [0, 1] where 0 to 255 are expected would give confident nonsense.
        expected = "uint8 pixels" if self.takes_bytes else "floating-point values"
        require((items.dtype == torch.uint8) == self.takes_bytes, f"This model takes {expected}, got {items.dtype}.")
        return items

    def _lazy_items(self, new: Any) -> Items | None:
        if isinstance(new, Items) or not is_dataset(new):
            return lazy_items(new)
        items = DatasetItems(new)
        if self.keys and isinstance(items.sample_items()[0], Mapping):
            items = DatasetItems(new, input_key=self.keys[0], label_key=self.keys[1])
        if self.image_format:
            from cpal.data.images import ImageFormat, picture_pixels  # loads the image libraries

            items = items.with_pictures_read_by(partial(picture_pixels, ImageFormat(**self.image_format)))
        return items

    def _as_tensor(self, new: Any, name: str) -> Tensor:
        if self.is_table:
            return as_finite(select_columns(new, self.columns), name, 2)
        values = as_tensor(new)
        if len(self.shape) == 3 and values.shape[1:] != self.shape:
            values = as_images(values)
        return finite_unless_bytes(values, name)

    def _read_files(self, paths: Sequence[Any]) -> Tensor:
        if self.image_format is None:
            raise InputError("This model was trained on tensors, not on image files. Pass tensors like those.")
        return torch.cat([_read_file(str(path), self.image_format) for path in paths])


class _PictureFiles(torch.utils.data.Dataset):
    """Read as torchvision's `ImageFolder` reads them."""

    def __init__(self, paths: Sequence[Any], mode: str) -> None:
        self.paths = paths
        self.mode = mode

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> Any:
        from PIL import Image

        with Image.open(Path(self.paths[row]).expanduser()) as picture:
            return picture.convert(self.mode)


def lazy_items(given: Any) -> Items | None:
    """None unless it is a `Dataset`, or `Items` already."""
    if isinstance(given, Items):
        return given
    return DatasetItems(given) if is_dataset(given) else None


def _read_file(path: str, image_format: Record) -> Tensor:
    """By itself, so that no picture depends on the others in a call."""
    # Imported here, so that a model of features does not wait for the image libraries.
    from cpal.data.high_bit_depth import WHITE
    from cpal.data.images import ImageFormat, decode, extremes_of, stack_images
    from cpal.data.ranges import range_warnings

    require(not Path(path).expanduser().is_dir(), f"{path} is a folder. Pass a list of its image files.")
    wanted = ImageFormat(**image_format)
    image = decode(Path(path).expanduser().read_bytes(), path, wanted)
    extremes = extremes_of(image)
    if extremes and wanted.colour_range is None:
        wanted = replace(wanted, colour_range=(0, 1 if extremes.high <= BRIGHTEST_FLOAT else WHITE))
    pixels, wanted = stack_images([image], wanted)
    for line in range_warnings({path: extremes}, wanted):
        warnings.warn(line, stacklevel=2)
    return pixels
