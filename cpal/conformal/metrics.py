"""How good prediction sets are."""

from cpal.conformal.calibration import class_indices
from cpal.errors import require
from cpal.numerics.modes import default_modes
from cpal.numerics.tensors import Array, as_tensor


@default_modes
def set_metrics(sets: Array, labels: Array) -> dict[str, float]:
    """The paper's three measures of plain sets, and the share of empty ones.

    Args:
        sets: (m, classes) whether each class is in each item's set.
        labels: (m,) the true class indices.

    Returns:
        `val_e`, the share of sets that miss the true class; `sin_p`, the share that hold one class;
        `avg_c`, the mean size over the number of classes; and `empty`.

    Example:
        >>> set_metrics([[True, False], [False, False]], [0, 1])
        {'val_e': 0.5, 'sin_p': 0.5, 'avg_c': 0.25, 'empty': 0.5}
    """
    given = as_tensor(sets)
    members = given.bool()
    require(given.ndim == 2 and given.numel(), f"sets must have the shape (items, classes), got {tuple(given.shape)}.")
    require((given == members).all(), "sets must be True or False for each class, as prediction_sets gives them.")
    truth = class_indices(labels, members, "labels")
    sizes = members.sum(1)
    shares = {"val_e": ~members.gather(1, truth[:, None]), "sin_p": sizes == 1, "avg_c": members, "empty": sizes == 0}
    return {name: mask.sum().item() / mask.numel() for name, mask in shares.items()}
