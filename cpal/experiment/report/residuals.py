"""What all strategies of a section tell about the noise of one pair, with the seeds as blocks.

A pair's own differences give its variance only `seeds - 1` degrees of freedom. Beside other strategies, the seeds'
common effect is known, so each of the two shows its own variance, and together they have up to twice as many.
One variance pooled over all strategies would have more still, but makes false claims where some are noisier.
"""

import numpy as np
from numpy.typing import NDArray

PAIR = 2


def own_variances(values: NDArray) -> NDArray:
    """(arms,) from (arms, seeds) values. Two of them add up to the variance of that pair's difference.

    >>> own_variances(np.array([[0.0, 2.0], [0.0, 0.0]])).tolist()
    [1.0, 1.0]
    """
    arms = len(values)
    return _residuals(values).var(axis=1, ddof=1) * arms / (arms - 1)


def samples_per_pair(values: NDArray) -> float:
    """From 1 to 2: how many samples of the seeds a pair's variance rests on, for (arms, seeds) values.

    It is Huynh and Feldt's count of the independent contrasts. That is 1 if one arm has all the noise, or if the arms
    are near copies of two.
    """
    arms, seeds = values.shape
    covariance = np.cov(_residuals(values))
    if min(arms, seeds) <= PAIR or not covariance.any():
        return 1.0
    observed = np.trace(covariance) ** 2 / np.square(covariance).sum()
    room = seeds - 1 - observed  # so few seeds cannot show more contrasts than this
    unbiased = (seeds * observed - 2) / room if room > 0 else PAIR
    return float(np.clip(unbiased, 1, PAIR))


def _residuals(values: NDArray) -> NDArray:
    return values - values.mean(axis=0)
