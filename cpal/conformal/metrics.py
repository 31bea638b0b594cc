"""Coverage, set size and the paper's other measures of prediction sets."""

from typing import Any

import torch
from torch import Tensor

from cpal.conformal.calibration import NamedSets, class_indices
from cpal.errors import InputError, require, suggest
from cpal.numerics.modes import default_modes
from cpal.numerics.tensors import Array, as_tensor


@default_modes
def set_metrics(sets: Array | NamedSets, labels: Array) -> dict[str, float]:
    """Measure plain prediction sets, which may be empty, against the true classes.

    Args:
        sets: (m, classes) whether each class is in each item's set; or what `Predictor.prediction_sets` returned.
        labels: (m,) the true class indices. For a `Predictor`'s sets, the true classes' names.

    Returns:
        A dictionary of six numbers. All but `set_size` lie between 0 and 1.

        - `coverage`: the share of sets that hold the true class.
        - `set_size`: the mean number of classes in a set.
        - `val_e`: the paper's ValE, the share of sets that miss the true class: `1 - coverage`.
        - `sin_p`: the paper's SinP, the share of sets with exactly one class.
        - `avg_c`: the paper's AvgC, `set_size / classes`.
        - `empty`: the share of empty sets.

    Example:
        >>> sets = [[True, False], [True, True], [False, True], [True, False]]
        >>> set_metrics(sets, labels=[0, 1, 1, 1])
        {'val_e': 0.25, 'sin_p': 0.75, 'avg_c': 0.625, 'empty': 0.0, 'coverage': 0.75, 'set_size': 1.25}
    """
    if isinstance(sets, NamedSets):
        sets, labels = _by_index(sets, labels)
    given = as_tensor(sets)
    members = given.bool()
    require(given.ndim == 2 and given.numel(), f"sets must have the shape (items, classes), got {tuple(given.shape)}.")
    require((given == members).all(), "sets must be True or False for each class, as prediction_sets gives them.")
    true_classes = class_indices(labels, members, "labels")

    items, classes = members.shape
    sizes = members.sum(1)
    covered = _total(members.gather(1, true_classes[:, None]))
    total_size = _total(sizes)
    return {
        "val_e": (items - covered) / items,
        "sin_p": _total(sizes == 1) / items,
        "avg_c": total_size / (items * classes),
        "empty": _total(sizes == 0) / items,
        "coverage": covered / items,
        "set_size": total_size / items,
    }


def _by_index(sets: NamedSets, labels: Any) -> tuple[Tensor, list[int]]:
    """As a mask and class indices."""
    index_of = {str(name): index for index, name in enumerate(sets.classes)}  # a job's names are text, such as "7"
    mask = torch.zeros(len(sets), len(sets.classes), dtype=torch.bool)
    for row, names in enumerate(sets):
        mask[row, [index_of[str(name)] for name in names]] = True
    true_names = [str(name) for name in (labels.tolist() if hasattr(labels, "tolist") else labels)]
    unknown = sorted(set(true_names) - index_of.keys())
    if unknown:
        raise InputError(f"labels: {unknown[0]} is not a class of the model. {suggest(unknown[0], index_of)}")
    return mask, [index_of[name] for name in true_names]


def _total(counts: Tensor) -> int:
    return int(counts.sum().item())
