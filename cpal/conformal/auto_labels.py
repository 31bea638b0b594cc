"""Choose which of a fixed model's predictions may serve as labels, with a bound on their error rate.

The population of M items is ranked from the model's most confident prediction down. In an audit, a person checks a
uniform sample of it. Both procedures then accept the predictions above a cut-off in that ranking.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, gammaln, xlog1py, xlogy

Mask = NDArray[np.bool_]
Counts = NDArray[np.int64]

BISECTION_STEPS = 12


@dataclass(frozen=True)
class Sample:
    """A uniform sample of the files of M ranked items. An item is audited if any of its files was drawn."""

    files: Counts
    """(M,) how many each item has."""
    hits: Counts
    """(M,) how many of those were drawn."""
    wrong: Mask
    """(M,) whether the model was wrong there; False outside the sample. True is the safe side."""
    found: Mask
    """(M,) whether that error is certain. False is the safe side."""

    @staticmethod
    def of_items(audited: Mask, wrong: Mask) -> Sample:
        """For items of one file each."""
        return Sample(np.ones(len(audited), np.int64), audited.astype(np.int64), wrong, wrong)

    def unseen_errors(self, risk: float) -> Counts:
        """(M,) the most wrong files of unaudited items down to each item. All hold with probability `1 - risk`."""
        bounds = error_bounds(int(self.files.sum()), int(self.hits.sum()), risk)
        return bounds[(self.hits * self.wrong).cumsum()] - (self.files * self.found).cumsum()


def learn_then_test(sample: Sample, allowed: Mask, max_error: float, risk: float, other_files: int = 0) -> Mask:
    """Accept as many predictions as possible, so that at most `max_error` of them are wrong with high probability.

    Args:
        sample: the audit.
        allowed: (M,) whether an item may get a model label.
        max_error: the share of the accepted files that may be wrong.
        risk: the probability that the bound fails. It covers every cut-off, `max_error` and `allowed` at once.
        other_files: files that are right, and that the share is also of.

    Returns:
        (M,) whether an item's prediction is accepted. No audited item's is.
    """
    eligible = allowed & (sample.hits == 0)
    passes = sample.unseen_errors(risk) <= max_error * ((sample.files * eligible).cumsum() + other_files)
    return eligible & _up_to_last(passes)


def conformal_selection(sample: Sample, allowed: Mask, max_error: float) -> Mask:
    """Like `learn_then_test`, but at most `max_error` are wrong on average over audits (Jin and Candès, 2023).

    It is Benjamini and Hochberg's procedure on p-values that count the audit's errors above each item.
    """
    eligible = allowed & (sample.hits == 0)
    hits = sample.hits * allowed
    p = (1 + (hits * sample.wrong).cumsum()) / (hits.sum() + 1)
    tested = ((sample.files - sample.hits) * allowed).sum()
    # The p-values are already sorted. SciPy's `false_discovery_control` rounds differently on the threshold itself.
    passes = eligible & (p * tested <= max_error * (sample.files * eligible).cumsum())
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
