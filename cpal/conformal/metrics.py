"""How good prediction sets are."""

from torch import Tensor


def set_metrics(sets: Tensor, labels: Tensor) -> dict[str, float]:
    """The paper's three measures of (m, classes) plain sets, and the share of empty ones.

    `val_e` is the share of sets that miss the true class, `sin_p` the share that hold one class,
    and `avg_c` the mean size over the number of classes.

    >>> import torch
    >>> set_metrics(torch.tensor([[True, False], [False, False]]), torch.tensor([0, 1]))
    {'val_e': 0.5, 'sin_p': 0.5, 'avg_c': 0.25, 'empty': 0.5}
    """
    sizes = sets.sum(1)
    shares = {"val_e": ~sets.gather(1, labels[:, None]), "sin_p": sizes == 1, "avg_c": sets, "empty": sizes == 0}
    return {name: mask.sum().item() / mask.numel() for name, mask in shares.items()}
