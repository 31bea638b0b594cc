"""Conformal p-values, and the uncertainty that they imply."""

import torch
from torch import Tensor

from cpal.conformal.scores import margin
from cpal.errors import require
from cpal.numerics.modes import default_modes
from cpal.numerics.tensors import Array, as_finite, to_device_of


@default_modes
def p_values(calibration_scores: Array, scores: Array, *, smoothing: torch.Generator | None = None) -> Tensor:
    """The conformal p-value of every candidate label; a larger score is stranger.

    Ties and the candidate itself are counted, so the p-values are valid for exchangeable data.
    A p-value is a rank among the calibration items, not the probability of a class.

    Args:
        calibration_scores: (n,) scores of the true labels of held-out items.
        scores: (m, classes) scores of every label of every candidate.
        smoothing: a generator for smoothed p-values, which break ties at random and are exactly uniform.
            None gives the usual, conservative ones.

    Returns:
        (m, classes) float64 values in [0, 1], on the device of `scores`.

    Example:
        >>> p_values([1.0, 2.0, 3.0], [[2.0, 9.0]]).tolist()
        [[0.75, 0.25]]
    """
    candidates = as_finite(scores, "scores")
    require(candidates.ndim, "scores must have the shape (items, classes), got a single number.")
    reference = as_finite(calibration_scores, "calibration_scores", 1).to(candidates.device)
    precision = torch.promote_types(reference.dtype, candidates.dtype)
    reference = reference.to(precision).sort().values
    candidates = candidates.to(precision).contiguous()
    n = len(reference)
    # The number of scores that are at least as large as a candidate's, its own included.
    at_least = (n + 1 - torch.searchsorted(reference, candidates)).double()
    if smoothing is None:
        return to_device_of(scores, at_least.div_(n + 1))
    above = n - torch.searchsorted(reference, candidates, right=True)
    # One draw for each item keeps its labels in the order of their scores.
    shape = (len(candidates),) + (1,) * (candidates.ndim - 1)
    dtype = torch.float32 if smoothing.device.type == "mps" else torch.float64
    tie_share = torch.rand(shape, generator=smoothing, dtype=dtype, device=smoothing.device).to(above.device)
    return to_device_of(scores, (above + tie_share * (at_least - above)) / (n + 1))


def uncertainty(p: Tensor) -> Tensor:
    """(m,) one minus the gap between each item's two largest p-values (Eq. 2 and 3)."""
    return 1 - margin(p)
