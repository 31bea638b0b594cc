"""Statistics over seeds."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special

LEAST_LOG_P = math.log(1e-50)


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval; one value has no interval, and gives NaN."""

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
        spread = f" ± {max(100 * self.half_width, 0.1):.1f}" if self.n > 1 else ""
        return f"{100 * self.mean:{sign}.1f}{spread}" if self.n else ""


def estimate(values: ArrayLike, floor: float = 0, known: float = 0) -> Estimate:
    """Student's interval, widened by what the values' spread cannot show.

    Args:
        values: one for each seed; NaN marks a seed without one.
        floor: the least variance that one value can have.
        known: a further variance of their mean. It is not estimated from so few values, and so gets the normal
            quantile; the two half-widths add in squares.
    """
    sample = np.asarray(values, dtype=float)
    sample = sample[~np.isnan(sample)]
    n = len(sample)
    if n < 2:
        return Estimate(float(sample[0]) if n else math.nan, math.nan, math.nan, n)
    mean = float(sample.mean())
    error = math.sqrt(max(sample.var(ddof=1), floor) / n)

    def half_width(log_p: float) -> float:
        tail = math.exp(log_p) / 2
        return math.hypot(special.stdtrit(n - 1, tail) * error, special.ndtri(tail) * math.sqrt(known))

    # The p-value is the level at which the interval just reaches zero.
    if abs(mean) <= half_width(0):
        log_p = 0.0
    elif abs(mean) >= half_width(LEAST_LOG_P):
        log_p = LEAST_LOG_P
    else:
        log_p = optimize.brentq(lambda log_p: half_width(log_p) - abs(mean), LEAST_LOG_P, 0)
    return Estimate(mean, half_width(math.log(0.05)), math.exp(log_p), n)


def holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """Holm's step-down adjustment; NaN stays NaN and is not counted.

    >>> holm([0.01, 0.04, 0.03]).round(2).tolist()
    [0.03, 0.06, 0.06]
    """
    p = np.array(p_values, dtype=float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    p[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return p


def area_weights(labels: ArrayLike) -> NDArray[np.float64]:
    """Each point's weight in the mean height of a learning curve, by trapezoids.

    >>> area_weights([0, 10, 40]).tolist()
    [0.125, 0.5, 0.375]
    """
    widths = np.diff(np.asarray(labels))
    return (np.append(widths, 0) + np.append(0, widths)) / 2 / widths.sum()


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
