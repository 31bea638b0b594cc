"""Statistics over seeds."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% Student interval; one value has no interval, and gives NaN."""

    mean: float
    half_width: float
    p_value: float
    """Two-sided, against a mean of zero."""
    n: int

    def percent(self, sign: str = "") -> str:
        """
        >>> estimate([0.01, 0.02, 0.03, 0.04, 0.05]).percent("+")
        '+3.0 ± 2.0'
        """
        spread = f" ± {100 * self.half_width:.1f}" if self.n > 1 else ""
        return f"{100 * self.mean:{sign}.1f}{spread}" if self.n else ""


def estimate(values: ArrayLike) -> Estimate:
    """Of one value for each seed; NaN marks a seed without one."""
    sample = np.asarray(values, dtype=float)
    sample = sample[~np.isnan(sample)]
    n = len(sample)
    if n < 2:
        return Estimate(float(sample[0]) if n else math.nan, math.nan, math.nan, n)
    mean, error = float(sample.mean()), float(sample.std(ddof=1)) / math.sqrt(n)
    p_value = 2 * special.stdtr(n - 1, -abs(mean) / error) if error else float(mean == 0)
    return Estimate(mean, float(special.stdtrit(n - 1, 0.975)) * error, float(p_value), n)


def holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """Holm's step-down adjustment; NaN stays NaN and is not counted.

    >>> holm([0.01, 0.04, 0.03]).round(2).tolist()
    [0.03, 0.06, 0.06]
    """
    p = np.array(p_values, dtype=float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    p[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return p


def area_under_curve(labels: ArrayLike, accuracy: ArrayLike) -> float:
    """The mean height of a learning curve, by trapezoids.

    >>> area_under_curve([0, 10, 40], [0.0, 0.25, 1.0])
    0.5
    """
    x, y = np.asarray(labels), np.asarray(accuracy)
    return float((np.diff(x) * (y[1:] + y[:-1])).sum() / 2 / (x[-1] - x[0]))


def labels_to_reach(labels: ArrayLike, accuracy: ArrayLike, target: float) -> float:
    """Where a learning curve first gets to the target; infinite if it never does.

    >>> labels_to_reach([100, 200], [0.5, 1.0], 0.875)
    175.0
    """
    x, y = np.asarray(labels), np.asarray(accuracy)
    reached = np.flatnonzero(y >= target - 1e-12)
    if not len(reached):
        return math.inf
    span = slice(max(reached[0] - 1, 0), reached[0] + 1)
    return float(np.interp(target, y[span], x[span]))
