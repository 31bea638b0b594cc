"""torchvision's small image data sets, each with its own test split."""

import gzip
import zlib
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from cpal.data.dataset import Data
from cpal.data.images import ImageFormat
from cpal.errors import InputError, require
from cpal.store import cache_folder

IMAGES_HEADER_BYTES = 16
LABELS_HEADER_BYTES = 8
MNIST_SIDE = 28

Split = tuple[Any, Any]
"""Images and their labels."""


def torchvision_data(
    name: Literal["MNIST", "FashionMNIST", "CIFAR10", "CIFAR100"], root: str | None = None, download: bool = False
) -> Data:
    """One of torchvision's small image data sets, with its own test split.

    Args:
        name: the data set's class in `torchvision.datasets`.
        root: the folder that torchvision keeps it in, or a folder of an MNIST's four `.gz` files.
            None is cpal's folder in the user's cache.
        download: fetch the data set, unless it is there already.

    Returns:
        (n, channels, height, width) uint8 images, with the ids `train/0`, `train/1`, ..., `test/0`, ...

    Example:
        >>> torchvision_data("MNIST", download=True).inputs.shape  # doctest: +SKIP
        torch.Size([70000, 1, 28, 28])
    """
    folder = Path(root).expanduser() if root else cache_folder() / "downloads"
    try:
        train, test, classes = _read_splits(name, folder, download)
    except (OSError, RuntimeError, EOFError, ValueError, zlib.error) as error:
        raise InputError(
            f"{name} could not be read from {folder} ({str(error).splitlines()[0]}). "
            "Give its folder as data.root, or set data.download=true."
        ) from None
    train_images, train_labels = train
    test_images, test_labels = test
    pixels = torch.from_numpy(np.concatenate([train_images, test_images]))
    labels = torch.from_numpy(np.concatenate([train_labels, test_labels]))
    require(labels.max() < len(classes), f"{folder} does not hold {name}.")
    is_grey = pixels.ndim == 3
    pixels = pixels[:, None] if is_grey else pixels.permute(0, 3, 1, 2).contiguous()
    ids = [f"train/{row}" for row in range(len(train_images))]
    ids += [f"test/{row}" for row in range(len(test_images))]
    is_test = torch.arange(len(ids)) >= len(train_images)
    _, channels, height, width = pixels.shape
    image_format = ImageFormat(height, width, grey=channels == 1)
    return Data(name, pixels, labels.long(), ids, list(classes), is_test, image_format)


def _read_splits(name: str, folder: Path, download: bool) -> tuple[Split, Split, list[str]]:
    """The training split, the test split and the class names."""
    from torchvision import datasets

    dataset_class = getattr(datasets, name)
    if "MNIST" in name and not download:
        for place in (folder, folder / name / "raw"):
            if (place / "t10k-labels-idx1-ubyte.gz").exists():
                return _read_gzipped(place, "train"), _read_gzipped(place, "t10k"), dataset_class.classes
    # torchvision unpickles CIFAR's files only once they match its checksums.
    train = dataset_class(folder, train=True, download=download)
    test = dataset_class(folder, train=False, download=download)
    return (train.data, train.targets), (test.data, test.targets), train.classes


def _read_gzipped(folder: Path, split: str) -> Split:
    """A split of an MNIST, from its files as they are published."""
    images = _read_idx(folder / f"{split}-images-idx3-ubyte.gz", IMAGES_HEADER_BYTES)
    labels = _read_idx(folder / f"{split}-labels-idx1-ubyte.gz", LABELS_HEADER_BYTES)
    return images.reshape(len(labels), MNIST_SIDE, MNIST_SIDE), labels


def _read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)
