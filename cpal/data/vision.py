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

GZIPPED = "{}-{}-ubyte.gz"


def torchvision_data(
    name: Literal["MNIST", "FashionMNIST", "CIFAR10", "CIFAR100"], root: str | None = None, download: bool = False
) -> Data:
    """`root` is torchvision's folder, by default in the user's cache, or a folder of an MNIST's four `.gz` files."""
    from torchvision import datasets

    kind, folder = getattr(datasets, name), Path(root).expanduser() if root else cache_folder() / "downloads"
    published = [
        each for each in (folder, folder / name / "raw") if (each / GZIPPED.format("t10k", "labels-idx1")).exists()
    ]
    try:
        if "MNIST" in name and published and not download:
            parts, classes = [_read_gzipped(published[0], part) for part in ("train", "t10k")], kind.classes
        else:
            # torchvision unpickles CIFAR's files only once they match its checksums.
            sets = [kind(folder, train=part, download=download) for part in (True, False)]
            parts, classes = [(each.data, each.targets) for each in sets], sets[0].classes
    except (OSError, RuntimeError, EOFError, ValueError, zlib.error) as error:
        raise InputError(
            f"{name} could not be read from {folder} ({str(error).splitlines()[0]}). "
            "Give its folder as data.root, or set data.download=true."
        ) from None
    pixels, labels = (torch.from_numpy(np.concatenate(each)) for each in zip(*parts, strict=True))
    require(labels.max() < len(classes), f"{folder} does not hold {name}.")
    pixels = pixels[:, None] if pixels.ndim == 3 else pixels.permute(0, 3, 1, 2).contiguous()
    ids = [
        f"{part}/{row}" for part, (rows, _) in zip(("train", "test"), parts, strict=True) for row in range(len(rows))
    ]
    image_format = ImageFormat(pixels.shape[2], pixels.shape[3], grey=pixels.shape[1] == 1)
    return Data(
        name, pixels, labels.long(), ids, list(classes), torch.arange(len(ids)) >= len(parts[0][0]), image_format
    )


def _read_gzipped(folder: Path, part: str) -> tuple[Any, Any]:
    images, labels = (
        np.frombuffer(gzip.decompress((folder / GZIPPED.format(part, kind)).read_bytes()), np.uint8, offset=header)
        for kind, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(len(labels), 28, 28), labels
