"""Statistics over seeds: confidence intervals, multiple comparisons, and summaries of learning curves."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import integrate, optimize, special

ALPHA = 0.05
"""The significance level. Intervals are 95%."""
SMALLEST_LOG_P = math.log(1e-50)


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds with its 95% confidence interval.

    Args:
        mean: NaN if there are no values.
        half_width: the interval is `mean ± half_width`. NaN if there are fewer than two values.
        p_value: two-sided, against a mean of zero.
        n: the number of values.
    """

    mean: float
    half_width: float
    p_value: float
    n: int

    def percent(self, sign: str = "") -> str:
        """As text, in percent. `sign="+"` marks a positive mean too.

        >>> estimate([0.01, 0.02, 0.03, 0.04, 0.05]).percent("+")
        '+3.0 ± 2.0'
        """
        return self._text(scale=100, decimals=1, sign=sign)

    def plain(self) -> str:
        """As text, for a quantity that is no percentage.

        >>> estimate([1, 2, 3, 4, 5]).plain()
        '3.00 ± 1.96'
        """
        return self._text(scale=1, decimals=2, sign="")

    def _text(self, scale: int, decimals: int, sign: str) -> str:
        if self.n == 0:
            return ""
        mean = f"{scale * self.mean:{sign}.{decimals}f}"
        if self.n == 1:
            return mean
        half_width = max(scale * self.half_width, 10**-decimals)  # never shown as zero
        return f"{mean} ± {half_width:.{decimals}f}"


def estimate(values: ArrayLike, min_variance: float = 0, extra_variance: float = 0) -> Estimate:
    """Student's t interval for a mean, widened by noise that the values' own spread cannot show.

    With the last two arguments at 0, this is `scipy.stats.ttest_1samp` and its `confidence_interval`.

    Args:
        values: one for each seed; NaN marks a seed without one.
        min_variance: the least variance that one value can have.
        extra_variance: a further variance of the mean. It is not estimated from these few values, and so gets the
            normal quantile; the two half-widths add in squares.
    """
    sample = np.asarray(values, dtype=float)
    sample = sample[~np.isnan(sample)]
    n = len(sample)
    if n == 0:
        return Estimate(math.nan, math.nan, math.nan, n)
    mean = float(sample.mean())
    if n == 1:
        return Estimate(mean, math.nan, math.nan, n)
    standard_error = math.sqrt(max(sample.var(ddof=1), min_variance) / n)

    def half_width(log_p: float) -> float:
        tail = math.exp(log_p) / 2
        # The functions behind scipy.stats.t.ppf and norm.ppf, which cost too much per call for the search below.
        t_quantile = special.stdtrit(n - 1, tail)
        normal_quantile = special.ndtri(tail)
        return math.hypot(t_quantile * standard_error, normal_quantile * math.sqrt(extra_variance))

    # The p-value is the level at which the interval just reaches zero.
    if abs(mean) <= half_width(0):
        log_p = 0.0
    elif abs(mean) >= half_width(SMALLEST_LOG_P):
        log_p = SMALLEST_LOG_P
    else:
        log_p = optimize.brentq(lambda log_p: half_width(log_p) - abs(mean), SMALLEST_LOG_P, 0)
    return Estimate(mean, half_width(math.log(ALPHA)), math.exp(log_p), n)


def holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """Adjust p-values by Holm's step-down method, which SciPy lacks. NaN stays NaN and is not counted.

    >>> holm([0.01, 0.04, 0.03]).round(2).tolist()
    [0.03, 0.06, 0.06]
    """
    adjusted = np.array(p_values, dtype=float)
    tests = np.isfinite(adjusted).sum()
    ascending = np.argsort(adjusted)[:tests]  # NaN sorts last
    tests_left = np.arange(tests, 0, -1)
    adjusted[ascending] = np.maximum.accumulate(adjusted[ascending] * tests_left).clip(max=1)
    return adjusted


def area_under_curve(labels: ArrayLike, values: ArrayLike) -> NDArray[np.float64]:
    """The mean height of a learning curve, by the trapezoidal rule.

    Args:
        labels: (points,) the increasing numbers of labels.
        values: (points,) the curve, or (points, curves) several of them.

    >>> float(area_under_curve([0, 10, 40], [0.0, 1.0, 1.0]))
    0.875
    """
    x = np.asarray(labels)
    return integrate.trapezoid(np.asarray(values, dtype=float), x, axis=0) / (x[-1] - x[0])


def labels_to_reach(labels: ArrayLike, accuracy: ArrayLike, target: float) -> float:
    """Where a learning curve first gets to the target, interpolated linearly; infinite if it never does.

    >>> labels_to_reach([100, 200], [0.5, 1.0], 0.875)
    175.0
    """
    x = np.asarray(labels)
    y = np.asarray(accuracy)
    reached = np.flatnonzero(y >= target - 1e-12)  # a target that is a mean may be off by rounding
    if not len(reached):
        return math.inf
    first = reached[0]
    crossing = slice(max(first - 1, 0), first + 1)
    return float(np.interp(target, y[crossing], x[crossing]))
