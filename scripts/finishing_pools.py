"""The pools of the finishing benchmark, from the files of `feature_sets.py`."""

from pathlib import Path

import numpy as np

POOLS = {"Fashion-MNIST": "fashion_dinov2", "Caltech": "caltech_dinov2", "YaleB": "yaleb_pixels", "digits": "digits"}
MOST_ITEMS = 4500


def load_pool(path: Path, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The features, and the classes from 1, in an order of the seed's own. A large set gives a sample."""
    data = np.load(path)
    rows = np.random.default_rng(seed).permutation(len(data["labels"]))[:MOST_ITEMS]
    return data["features"][rows].astype("<f4"), data["labels"][rows].astype(int) + 1
