"""Choose which of a fixed model's predictions may serve as labels, with a bound on their error rate.

The population of M items is ranked from the model's most confident prediction down. In an audit, a person checks a
uniform sample of it. Both procedures then accept the predictions above a cut-off in that ranking.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, gammaln, xlog1py, xlogy

Mask = NDArray[np.bool_]

RISK = 0.1
"""The chance that any audit of a project, at any error level, gives a wrong guarantee."""
FIRST_AUDIT_SHARE = 0.8
BISECTION_STEPS = 12


def attempt_share(attempt: int) -> float:
    """The share of the risk that the first, second, ... audit may spend (alpha spending). All shares sum to 1.

    >>> [round(attempt_share(k), 3) for k in (1, 2, 3)]
    [0.8, 0.1, 0.033]
    """
    if attempt == 1:
        return FIRST_AUDIT_SHARE
    return (1 - FIRST_AUDIT_SHARE) / (attempt * (attempt - 1))


def learn_then_test(audited: Mask, wrong: Mask, allowed: Mask, max_error: float, risk: float) -> Mask:
    """Accept as many predictions as possible, so that at most `max_error` of them are wrong with high probability.

    Args:
        audited: (M,) whether an item is in the sample.
        wrong: (M,) whether the audit found the model wrong there; False outside the sample.
        allowed: (M,) whether an item may get a model label.
        max_error: the share of the accepted predictions that may be wrong.
        risk: the probability that the bound fails. It covers every cut-off, `max_error` and `allowed` at once.

    Returns:
        (M,) whether an item's prediction is accepted. No audited item's is.
    """
    eligible = allowed & ~audited
    found_errors = wrong.cumsum()
    bounds = error_bounds(len(audited), int(audited.sum()), risk)
    unseen_errors = bounds[found_errors] - found_errors
    passes = unseen_errors <= max_error * eligible.cumsum()
    return eligible & _up_to_last(passes)


def conformal_selection(audited: Mask, wrong: Mask, allowed: Mask, max_error: float) -> Mask:
    """Like `learn_then_test`, but at most `max_error` are wrong on average over audits (Jin and Candès, 2023).

    It is Benjamini and Hochberg's procedure on p-values that count the audit's errors above each item.
    """
    eligible = allowed & ~audited
    p = (1 + (wrong & allowed).cumsum()) / ((audited & allowed).sum() + 1)
    # The p-values are already sorted. SciPy's `false_discovery_control` rounds differently on the threshold itself.
    passes = eligible & (p * eligible.sum() <= max_error * eligible.cumsum())
    return eligible & _up_to_last(passes)


@lru_cache(maxsize=64)
def error_bounds(population: int, sample: int, risk: float) -> NDArray[np.int64]:
    """(sample + 1,) upper bounds on the errors above any cut-off, if the audit found 0, 1, ... of them there.

    Number the model's errors from the top. The audit draws a uniform subset of those numbers, whatever the
    model is. If it found e errors above a cut-off, there are fewer there than the (e + 1)-th smallest number
    drawn. So limits on those order statistics, which all hold together with probability `1 - risk`, bound
    every cut-off.
    """
    ranks = np.arange(1, sample + 1)
    # Most of the risk goes to the few errors that decide a typical audit.
    risk_weights = np.minimum(1, (2 / ranks) ** 3)

    def limits(log_level: float) -> NDArray[np.int64]:
        # The j-th smallest of n uniform draws follows Beta(j, n + 1 - j).
        quantiles = betaincinv(ranks, sample + 1 - ranks, 1 - np.exp(log_level) * risk_weights)
        numbers = np.ceil(population * quantiles).astype(np.int64)
        return np.maximum.accumulate(np.maximum(numbers, ranks))

    # Bisect for the highest level at which the limits still hold together.
    low = np.log(risk) - 4
    high = 0.0
    for _ in range(BISECTION_STEPS):
        middle = (low + high) / 2
        if probability_within(limits(middle), population) >= 1 - risk:
            low = middle
        else:
            high = middle
    return np.append(limits(low) - 1, population)


def probability_within(limits: NDArray[np.int64], population: int) -> float:
    """The probability that for every j, the j-th smallest of n distinct draws from 1..population is within its limit.

    Each number is taken as drawn independently at the rate n / population, and the result is conditioned on there
    being n of them, one for each of the (n,) rising limits.
    """
    n = len(limits)
    counts = np.arange(n + 1)
    rate = n / population
    # Entry c is the probability that c numbers were drawn so far, and that all limits so far hold.
    probabilities = np.ones(1)
    for j, span in enumerate(np.diff(limits, prepend=0, append=population)):
        expected = span * rate
        max_count = min(span, int(expected + 10 * expected**0.5) + 20)  # more are all but impossible
        drawn_in_span = _binomial_pmf(counts[: max_count + 1], span, rate)
        probabilities = np.convolve(probabilities, drawn_in_span)[: n + 1]
        needed = min(j + 1, n)
        probabilities[:needed] = 0
    return float(probabilities[n:].sum() / _binomial_pmf(counts[n:], population, rate)[0])


def _binomial_pmf(k: NDArray[np.int64], n: int, p: float) -> NDArray[np.float64]:
    """`scipy.stats.binom.pmf`, whose overhead on these many small calls would triple the time of `error_bounds`."""
    log_combinations = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return np.exp(log_combinations + xlogy(k, p) + xlog1py(n - k, -p))


def _up_to_last(passes: Mask) -> Mask:
    """True from the first item down to the last one that passes."""
    last = np.flatnonzero(passes).max(initial=-1)
    return np.arange(len(passes)) <= last
