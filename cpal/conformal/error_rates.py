"""How often a model is really wrong at each level of its sureness, learnt from the answers that it has met.

A model's own probabilities can be several times too low or too high, so only their order and spacing are used.
The estimate steers the work, and no guarantee rests on it.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpal.conformal.betting import Floats

LEVELS = np.concatenate([np.arange(-1, 0, 0.125), np.arange(0, 1.5, 0.04), np.arange(1.5, 4, 0.25)])
"""Of sureness: a guess's margin of log-probability over the best other class, in units of the model's median margin."""
MOST_PER_LEVEL = 150
"""The curve is only roughly right, so one level with very many answers must not tilt it."""
NEARBY = 0.25
TRUST_IN_CURVE = 10
"""As many errors as it is worth, among levels within that distance."""

# The chance of an error is `floor + (1 - floor) * sigmoid(shift - slope * sureness)`. These are the priors.
SHIFTS = np.linspace(-3, 3.5, 33)
USUAL_SHIFT = 0.3
SHIFT_DEVIATION = 1.0
SLOPES = np.geomspace(0.9, 18, 24)
USUAL_SLOPE = 8.0
FEW_LABELS_PER_CLASS = 4
FLATTENING = 0.15
"""Classes that need more labels overlap more, so the usual slope falls as this power of the labels per class."""
LOG_SLOPE_DEVIATION = 0.3
FLOORS = {0.001: 0.58, 0.005: 0.2, 0.012: 0.1, 0.022: 0.05, 0.034: 0.03, 0.05: 0.02, 0.08: 0.013, 0.2: 0.007}
SLIP_RATES = {0.002: 0.5, 0.03: 0.3, 0.08: 0.2}
"""How often the person names another class by mistake."""


class Outcome(IntEnum):
    """What became of a model's guess."""

    RIGHT = 0
    WRONG = 1
    SLIP = 2
    """The person first said otherwise, and then agreed."""
    DIFFERS = 3
    """The person said otherwise once, so it is one of the last two."""


@dataclass(frozen=True)
class ErrorRates:
    by_level: Floats
    """The chance of an error at each of the `LEVELS`."""
    slip_rate: float

    def at(self, sureness: Floats) -> Floats:
        """The chance that each guess is wrong."""
        return self.by_level[_levels(sureness)]

    def after_differing(self, sureness: Floats) -> Floats:
        """The same once the person has said otherwise."""
        return _after_differing(self.at(sureness), self.slip_rate)

    @staticmethod
    def fit(sureness: Floats, outcomes: NDArray[np.int64], weights: Floats, labels_per_class: float) -> ErrorRates:
        """The curve of the posterior mean parameters, found on a grid.

        Args:
            sureness: (n,) of guesses that were made before the answer was known.
            outcomes: (n,) each an `Outcome`.
            weights: (n,) how much each still counts, from 0 to 1.
            labels_per_class: how many the model has learnt from.
        """
        counts = np.zeros((len(Outcome), len(LEVELS)))
        np.add.at(counts, (outcomes, _levels(sureness)), weights)
        capped = counts / np.maximum(counts.sum(0) / MOST_PER_LEVEL, 1)
        grid = _grid()
        usual_slope = USUAL_SLOPE / max(1, labels_per_class / FEW_LABELS_PER_CLASS) ** FLATTENING
        log_posterior = grid.log_prior - (np.log(grid.parameters[1] / usual_slope) / LOG_SLOPE_DEVIATION) ** 2 / 2
        log_posterior += capped.ravel().astype(np.float32) @ grid.log_likelihoods
        posterior = np.exp(log_posterior - log_posterior.max())
        posterior /= posterior.sum()
        # The mean of the curves themselves would follow the flattest few, and overrate the errors among sure items.
        shift, slope, floor, slip_rate = grid.parameters @ posterior
        curve = _chances(shift, slope, floor)[:, 0]
        return ErrorRates(_bent_to_answers(curve, counts, slip_rate), float(slip_rate))


def _after_differing(chances: Floats, slip_rate: float) -> Floats:
    return chances / (chances + (1 - chances) * slip_rate)


def _bent_to_answers(curve: Floats, counts: Floats, slip_rate: float) -> Floats:
    """Where many errors have been seen at nearby levels, they count for more than the curve's shape."""
    seen = counts[Outcome.WRONG] + counts[Outcome.DIFFERS] * _after_differing(curve, slip_rate)
    expected = counts.sum(0) * curve
    nearness = np.exp(-(((LEVELS[:, None] - LEVELS) / NEARBY) ** 2) / 2)
    return (curve * (nearness @ seen + TRUST_IN_CURVE) / (nearness @ expected + TRUST_IN_CURVE)).clip(max=0.99)


def _chances(shift: Floats, slope: Floats, floor: Floats) -> Floats:
    """(levels, curves)"""
    return 1 - (1 - floor) / (1 + np.exp(shift - slope * LEVELS[:, None]))


def _levels(sureness: Floats) -> NDArray[np.int64]:
    return np.searchsorted((LEVELS[1:] + LEVELS[:-1]) / 2, sureness)


class _Grid(NamedTuple):
    parameters: Floats
    """(4, curves) the shift, the slope, the floor and the slip rate."""
    log_prior: Floats
    """(curves,) without the slope's."""
    log_likelihoods: NDArray[np.float32]
    """(outcomes * levels, curves)"""


@cache
def _grid() -> _Grid:
    parameters = np.reshape(np.meshgrid(SHIFTS, SLOPES, list(FLOORS), list(SLIP_RATES)), (4, -1))
    shift, slope, floor, slip_rate = parameters
    log_prior = np.log([FLOORS[each] for each in floor]) + np.log([SLIP_RATES[each] for each in slip_rate])
    log_prior -= ((shift - USUAL_SHIFT) / SHIFT_DEVIATION) ** 2 / 2
    wrong = _chances(shift, slope, floor)
    slips = (1 - wrong) * slip_rate
    likelihoods = np.concatenate([1 - wrong - slips, wrong, slips, wrong + slips])
    return _Grid(parameters, log_prior, np.log(likelihoods + 1e-12).astype(np.float32))
