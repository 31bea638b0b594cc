"""Statistics over seeds: confidence intervals, multiple comparisons, and summaries of learning curves."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special

ALPHA = 0.05
"""The significance level. Intervals are 95%."""
POWER = 0.8
"""The chance of a significant result for which seeds are planned."""
MOST_SEEDS = 10_000
SMALLEST_LOG_P = math.log(1e-50)
ROUNDING = 1e-12
"""Means that are closer than this are equal."""
WIDE_INTERVAL = 0.1
"""A share's half-width up to this misleads nobody if it passes 0 or 1, as in 99.0 ± 1.5."""


class Noise(NamedTuple):
    """The variances behind an interval: the values' own, and the two that `estimate` takes."""

    variance: float = 0
    min_variance: float = 0
    extra_variance: float = 0


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds with its 95% confidence interval.

    Args:
        mean: NaN if there are no values.
        half_width: the interval is `mean ± half_width`. NaN if there are fewer than two values.
        p_value: two-sided, against a mean of zero.
        n: the number of values.
        noise: what the interval rests on.
    """

    mean: float
    half_width: float
    p_value: float
    n: int
    noise: Noise = field(default=Noise(), compare=False)

    @property
    def standard_error(self) -> float:
        """The one that gets Student's quantile. NaN if there are fewer than two values."""
        if self.n < 2:
            return math.nan
        return math.sqrt(max(self.noise.variance, self.noise.min_variance) / self.n)

    @property
    def extra_error(self) -> float:
        """The one that gets the normal quantile. NaN if there are fewer than two values."""
        return math.sqrt(self.noise.extra_variance) if self.n > 1 else math.nan

    def percent(self, sign: str = "") -> str:
        """As text, in percent. `sign="+"` marks a positive mean too.

        >>> estimate([0.01, 0.02, 0.03, 0.04, 0.05]).percent("+")
        '+3.0 ± 2.0'

        A wide interval that passes what a share, or with a sign a difference, can be is cut there.

        >>> estimate([0.35, 0.55]).percent(), estimate([0.8, 0.9]).percent("+")
        ('45.0 (0.0 to 100.0)', '+85.0 (+21.5 to +100.0)')
        """
        least = -1 if sign else 0
        ends = np.array([self.mean - self.half_width, self.mean + self.half_width])
        if self.half_width > WIDE_INTERVAL and (ends[0] < least or ends[1] > 1):
            mean, low, high = (rounded(100 * value, 1, sign) for value in (self.mean, *ends.clip(least, 1)))
            return f"{mean} ({low} to {high})"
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
        mean = rounded(scale * self.mean, decimals, sign)
        if self.n == 1:
            return mean
        half_width = max(scale * self.half_width, 10**-decimals)  # never shown as zero
        return f"{mean} ± {half_width:.{decimals}f}"


def rounded(value: float, decimals: int, sign: str = "") -> str:
    """As text. What rounds to zero has no sign.

    >>> rounded(-0.04, 1), rounded(0.04, 1, "+"), rounded(0.06, 1, "+")
    ('0.0', '0.0', '+0.1')
    """
    text = f"{value:{sign}.{decimals}f}"
    return text if float(text) else text.lstrip("+-")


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
    variance = float(sample.var(ddof=1))
    standard_error = math.sqrt(max(variance, min_variance) / n)
    half_width = float(_half_width(ALPHA, n, standard_error, extra_variance))
    p_value = _p_value(mean, n, standard_error, extra_variance)
    return Estimate(mean, half_width, p_value, n, Noise(variance, min_variance, extra_variance))


def _p_value(mean: float, n: int, standard_error: float, extra_variance: float) -> float:
    """The level at which the interval just reaches zero."""
    if standard_error and not extra_variance:  # Student's needs no search
        return float(2 * special.stdtr(n - 1, -abs(mean) / standard_error))

    def excess(log_p: float) -> float:
        return float(_half_width(math.exp(log_p), n, standard_error, extra_variance)) - abs(mean)

    if excess(0) >= 0:
        return 1.0
    if excess(SMALLEST_LOG_P) <= 0:
        return math.exp(SMALLEST_LOG_P)
    return math.exp(optimize.brentq(excess, SMALLEST_LOG_P, 0))


def _half_width(level: float, n: int, standard_error: float | NDArray, extra_variance: float) -> NDArray:
    # The functions behind scipy.stats.t.ppf and norm.ppf, which cost too much per call for a search.
    t_quantile = special.stdtrit(n - 1, level / 2)
    normal_quantile = special.ndtri(level / 2)
    return np.hypot(t_quantile * standard_error, normal_quantile * math.sqrt(extra_variance))


def power(gap: float, n: int, noise: Noise, level: float) -> float:
    """The chance that `estimate` finds a true gap at that level, from n normal values.

    Without a least or an extra variance, this is the power of Student's test.
    """
    variance = max(noise.variance, noise.min_variance)
    quantiles = np.linspace(0.0005, 0.9995, 1000)
    sample_variances = variance * special.chdtri(n - 1, quantiles) / (n - 1)
    standard_errors = np.sqrt(sample_variances.clip(min=noise.min_variance) / n)
    needed = _half_width(level, n, standard_errors, noise.extra_variance)
    return float(special.ndtr((abs(gap) - needed) / math.sqrt(variance / n)).mean())


def fewest_seeds(gap: float, noise_at: Callable[[int], Noise], level: float) -> int | None:
    """The fewest seeds that find a true gap with a chance of `POWER`; None if `MOST_SEEDS` do not.

    >>> fewest_seeds(0.5, lambda seeds: Noise(variance=1), level=0.05)
    34
    """
    counts = range(2, MOST_SEEDS + 1)
    first = bisect_left(counts, True, key=lambda n: power(gap, n, noise_at(n), level) >= POWER)
    return counts[first] if first < len(counts) else None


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


def labels_to_reach(labels: ArrayLike, accuracy: ArrayLike, target: float) -> float:
    """Where a learning curve first gets to the target, interpolated linearly; infinite if it never does.

    >>> labels_to_reach([100, 200], [0.5, 1.0], 0.875)
    175.0
    """
    x = np.asarray(labels)
    y = np.asarray(accuracy)
    reached = np.flatnonzero(y >= target - ROUNDING)
    if not len(reached):
        return math.inf
    first = reached[0]
    crossing = slice(max(first - 1, 0), first + 1)
    return float(np.interp(target, y[crossing], x[crossing]))


class Saving(NamedTuple):
    """How many labels fewer a strategy needs, and whether the curves only give a lower bound."""

    labels: int
    at_least: bool


def labels_saved(labels: NDArray, accuracy: NDArray, baseline: NDArray) -> Saving | None:
    """How much sooner a curve reaches the baseline's final accuracy for good than the baseline first reaches it.

    Nothing is assumed before the first point or after the last. None if the curves show no saving.

    Args:
        labels: (points,) the increasing numbers of labels.
        accuracy: (points,) the strategy's curve.
        baseline: (points,) the other curve.

    >>> labels_saved(np.array([100, 200]), np.array([0.6, 0.8]), np.array([0.5, 0.75]))
    Saving(labels=25, at_least=False)
    """
    target = baseline[-1]
    below = np.flatnonzero(accuracy < target - ROUNDING)
    start = below[-1] if len(below) else 0
    saved = labels_to_reach(labels, baseline, target) - labels_to_reach(labels[start:], accuracy[start:], target)
    if saved < 1:
        return None
    return Saving(math.floor(saved + 1e-6), at_least=not len(below))
