"""torchvision's small image data sets, each with its own test split."""

from pathlib import Path
from typing import Literal

import torch

from cpal.data.dataset import Data
from cpal.data.images import ImageFormat
from cpal.errors import InputError
from cpal.store import cache_folder


def torchvision_data(
    name: Literal["MNIST", "FashionMNIST", "CIFAR10", "CIFAR100"], root: str | None = None, download: bool = False
) -> Data:
    """`root` is torchvision's folder; by default it lies in the user's cache."""
    from torchvision import datasets

    folder = Path(root).expanduser() if root else cache_folder() / "downloads"
    try:
        # torchvision unpickles CIFAR's files only once they match its checksums.
        train, test = (getattr(datasets, name)(folder, train=part, download=download) for part in (True, False))
    except (OSError, RuntimeError) as error:
        cause = f"could not be downloaded ({str(error).splitlines()[0]})" if download else f"is not in {folder}"
        remedy = "Give torchvision's folder as data.root" + ("." if download else ", or set data.download=true.")
        raise InputError(f"{name} {cause}. {remedy}") from None
    pixels = torch.cat([torch.as_tensor(part.data) for part in (train, test)])
    pixels = pixels[:, None] if pixels.ndim == 3 else pixels.permute(0, 3, 1, 2).contiguous()
    labels = torch.cat([torch.as_tensor(part.targets) for part in (train, test)])
    ids = [f"train/{row}" for row in range(len(train))] + [f"test/{row}" for row in range(len(test))]
    image_format = ImageFormat(pixels.shape[2], pixels.shape[3], grey=pixels.shape[1] == 1)
    return Data(name, pixels, labels, ids, list(train.classes), torch.arange(len(ids)) >= len(train), image_format)
