"""How many of a frozen model's labels an audit supports.

Everything here takes the population ranked from the model's surest item down, and a uniform sample of it.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, gammaln, xlog1py, xlogy

RISK = 0.1
"""The chance that any audit of a project, at any error level, gives a wrong guarantee."""
FIRST_SHARE = 0.8
Flags = NDArray[np.bool_]


def attempt_share(attempt: int) -> float:
    """The share of the risk that the first, second, ... audit may spend. All of them sum to 1.

    >>> [round(attempt_share(k), 3) for k in (1, 2, 3)]
    [0.8, 0.1, 0.033]
    """
    return FIRST_SHARE if attempt == 1 else (1 - FIRST_SHARE) / (attempt * (attempt - 1))


def learn_then_test(audited: Flags, wrong: Flags, allowed: Flags, max_error: float, risk: float) -> Flags:
    """The most items, from the top, of which at most `max_error` are wrong, unless a chance of `risk` strikes.

    That chance covers every cut-off, every `max_error` and every `allowed` at once.

    Args:
        audited: (M,) whether an item is in the sample.
        wrong: (M,) whether the audit found the model wrong there; False outside the sample.
        allowed: (M,) whether an item may get a model label.
    """
    found, eligible = wrong.cumsum(), allowed & ~audited
    unseen = most_errors(len(audited), int(audited.sum()), risk)[found] - found
    passing = np.flatnonzero(unseen <= max_error * eligible.cumsum())
    return eligible & (np.arange(len(audited)) <= passing.max(initial=-1))


@lru_cache(maxsize=64)
def most_errors(population: int, sample: int, risk: float) -> NDArray[np.int64]:
    """(sample + 1,) how many errors lie above any cut-off at most, if the audit found 0, 1, ... of them there.

    Number the model's errors from the top. The audit draws a uniform subset of those numbers, whatever the
    model is. If it found e errors above a cut-off, there are fewer there than the (e + 1)-th smallest number
    drawn. So limits on those order statistics, which all hold together, bound every cut-off.
    """
    order = np.arange(1, sample + 1)
    # Most of the risk goes to the few errors that decide a typical audit.
    shape = np.minimum(1, (2 / order) ** 3)

    def limits(log_level: float) -> NDArray[np.int64]:
        quantiles = betaincinv(order, sample + 1 - order, 1 - np.exp(log_level) * shape)
        return np.maximum.accumulate(np.maximum(np.ceil(population * quantiles).astype(np.int64), order))

    low, high = np.log(risk) - 4, 0.0
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (middle, high) if chance_within(limits(middle), population) >= 1 - risk else (low, middle)
    return np.append(limits(low) - 1, population)


def chance_within(limits: NDArray[np.int64], population: int) -> float:
    """That for each j, the j-th smallest of `len(limits)` distinct draws from 1..population is at most its limit.

    Numbers are drawn independently at the sample's rate, and the result is conditioned on their count.
    """
    n = len(limits)
    counts, rate = np.arange(n + 1), n / population
    chances = np.ones(1)
    for j, span in enumerate(np.diff(limits, prepend=0, append=population)):
        steps = counts[: min(span, int(span * rate + 10 * (span * rate) ** 0.5) + 20) + 1]
        chances = np.convolve(chances, _binomial(steps, span, rate))[: n + 1]
        chances[: min(j + 1, n)] = 0
    return float(chances[n:].sum() / _binomial(counts[n:], population, rate)[0])


def _binomial(k: NDArray[np.int64], n: int, p: float) -> NDArray[np.float64]:
    return np.exp(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1) + xlogy(k, p) + xlog1py(n - k, -p))


def conformal_selection(audited: Flags, wrong: Flags, allowed: Flags, max_error: float) -> Flags:
    """Items of which a share of at most `max_error` is wrong on average (Jin and Candès, 2023).

    It is Benjamini and Hochberg's procedure on p-values that count the audit's errors above each item.
    """
    eligible = allowed & ~audited
    p = (1 + (wrong & allowed).cumsum()) / ((audited & allowed).sum() + 1)
    passing = np.flatnonzero(eligible & (p * eligible.sum() <= max_error * eligible.cumsum()))
    return eligible & (np.arange(len(audited)) <= passing.max(initial=-1))
