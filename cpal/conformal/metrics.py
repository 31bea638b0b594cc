"""Coverage, set size and the paper's other measures of prediction sets."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cpal.conformal.calibration import class_indices
from cpal.errors import InputError, require, suggest
from cpal.numerics.modes import default_modes
from cpal.numerics.tensors import Array, as_tensor


@default_modes
def set_metrics(
    sets: Array | Sequence[Sequence[Any]], labels: Array, classes: Sequence[Any] | None = None
) -> dict[str, float]:
    """Measure plain prediction sets, which may be empty, against the true classes.

    Args:
        sets: (m, classes) whether each class is in each item's set.
        labels: (m,) the true class indices.
        classes: the names of all classes, if `sets` and `labels` hold names, as a `Predictor`'s sets do.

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
    if classes is not None:
        sets, labels = _by_index(sets, labels, classes)
    require(
        not _could_be_names(sets),
        "sets may hold class names. If so, pass classes=; if not, give True or False for each class.",
    )
    given = as_tensor(sets)
    members = given.bool()
    require(given.ndim == 2 and given.numel(), f"sets must have the shape (items, classes), got {tuple(given.shape)}.")
    require((given == members).all(), "sets must be True or False for each class, as prediction_sets gives them.")
    true_classes = class_indices(labels, members, "labels")

    items, columns = members.shape
    sizes = members.sum(1)
    covered = _total(members.gather(1, true_classes[:, None]))
    total_size = _total(sizes)
    return {
        "val_e": (items - covered) / items,
        "sin_p": _total(sizes == 1) / items,
        "avg_c": total_size / (items * columns),
        "empty": _total(sizes == 0) / items,
        "coverage": covered / items,
        "set_size": total_size / items,
    }


def _could_be_names(sets: Any) -> bool:
    """Whether lists are like a `Predictor`'s sets: of distinct names, of which none is True or False.

    >>> _could_be_names([[0, 1], [1, 0]]), _could_be_names([[0, 1], [1, 1]]), _could_be_names([[False, True]])
    (True, False, False)
    """
    if not isinstance(sets, list) or not sets:
        return False
    return all(
        isinstance(row, list) and all(type(name) in (int, str) for name in row) and len(set(row)) == len(row)
        for row in sets
    )


def _by_index(sets: Any, labels: Any, classes: Sequence[Any]) -> tuple[Tensor, list[int]]:
    """Names as a mask and class indices."""
    indices = {name: index for index, name in enumerate(classes)}

    def index_of(name: Any) -> int:
        name = name.item() if hasattr(name, "item") else name
        for spelling in (name, str(name)):  # a job's names are text, such as "7"
            if spelling in indices:
                return indices[spelling]
        raise InputError(f"{name!r} is not among the classes. {suggest(str(name), map(str, classes))}")

    mask = torch.zeros(len(sets), len(classes), dtype=torch.bool)
    for row, names in enumerate(sets):
        mask[row, [index_of(name) for name in names]] = True
    return mask, [index_of(name) for name in labels]


def _total(counts: Tensor) -> int:
    return int(counts.sum().item())
