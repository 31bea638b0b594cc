"""The splits and budgets of the label-efficiency benchmark. NumPy only, so that both environments share it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

BATCHES = 16
LARGEST_POOL = 4000


@dataclass(frozen=True)
class Trial:
    """Features are centred on the pool and scaled to unit length, for cpal and its peer alike."""

    pool: np.ndarray
    labels: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray
    classes: int

    @property
    def batch(self) -> int:
        return max(10, self.classes)

    @property
    def budget(self) -> int:
        return BATCHES * self.batch

    @property
    def late_budget(self) -> int:
        """Four times the budget, or the whole batches within half the pool."""
        return min(4 * self.budget, len(self.pool) // 2 // self.batch * self.batch)


def draw_trial(path: Path, seed: int) -> Trial:
    """Each seed draws its pool from the items outside the test split: nine in ten, and at most 4000."""
    with np.load(path) as file:
        features = file["features"]
        labels = file["labels"].astype(int)
        is_test = file["is_test"]
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(~is_test))
    rows = rows[: min(LARGEST_POOL, len(rows) * 9 // 10)]
    features = features - features[rows].mean(0)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    return Trial(features[rows], labels[rows], features[is_test], labels[is_test], int(labels.max()) + 1)
