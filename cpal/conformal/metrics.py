"""Coverage, set size and the paper's other measures of prediction sets."""

from torch import Tensor

from cpal.conformal.calibration import class_indices
from cpal.errors import require
from cpal.numerics.modes import default_modes
from cpal.numerics.tensors import Array, as_tensor


@default_modes
def set_metrics(sets: Array, labels: Array) -> dict[str, float]:
    """Measure plain prediction sets, which may be empty, against the true classes.

    Args:
        sets: (m, classes) whether each class is in each item's set.
        labels: (m,) the true class indices.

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


def _total(counts: Tensor) -> int:
    return int(counts.sum().item())
