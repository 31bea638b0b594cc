"""Write the features that the label-efficiency and audit benchmarks read, one `.npz` file for each data set.

    python scripts/feature_sets.py OUT --fashion FOLDER --caltech ARCHIVE --yaleb ARCHIVE

The test items are fixed, so that work on cpal's defaults can keep away from them: the first 2000 of
Fashion-MNIST's own, and a seeded quarter of each other data set.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits

from cpal.data import caltech, torchvision_data, yaleb
from cpal.data.backbone import Backbone


def fashion(folder: Path, part: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first images and labels of "train" or "t10k", as Debian's dataset-fashion-mnist has them."""
    data = torchvision_data("FashionMNIST", str(folder))
    rows = (data.is_test == (part == "t10k")).nonzero()[:count, 0]
    return data.inputs[rows].numpy(), data.labels[rows].numpy()


def save(path: Path, features: np.ndarray, labels: np.ndarray, is_test: np.ndarray | None = None) -> None:
    if is_test is None:
        is_test = np.random.default_rng(0).permutation(len(labels)) < len(labels) // 4
    np.savez(path, features=features.reshape(len(labels), -1).astype(np.float32), labels=labels, is_test=is_test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--fashion", type=Path, required=True)
    parser.add_argument("--caltech", required=True)
    parser.add_argument("--yaleb", required=True)
    arguments = parser.parse_args()
    out = arguments.out
    out.mkdir(parents=True, exist_ok=True)

    save(out / "digits", *load_digits(return_X_y=True))
    faces = yaleb(arguments.yaleb, 32)
    save(out / "yaleb_pixels", faces.inputs.numpy(), faces.labels.numpy())
    parts = fashion(arguments.fashion, "train", 6000), fashion(arguments.fashion, "t10k", 2000)
    images, labels = map(np.concatenate, zip(*parts, strict=True))
    is_test = np.arange(8000) >= 6000
    save(out / "fashion_pixels", images, labels, is_test)
    save(out / "fashion_dinov2", Backbone(size=112).fit(torch.from_numpy(images))[0].numpy(), labels, is_test)
    objects = caltech(arguments.caltech, 224, grey=False)
    save(out / "caltech_dinov2", Backbone().fit(objects.inputs)[0].numpy(), objects.labels.numpy())


if __name__ == "__main__":
    main()
