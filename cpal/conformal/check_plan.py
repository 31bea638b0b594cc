"""Plan the draws and bets of a running check, so that it is expected to end after the fewest answers.

An item whose files have the weight w is drawn with probability `1 - exp(-files * w)` by the end of the plan. The errors
that are then expected to be left, plus a margin that the bets must prove, have to fit what is allowed. A higher weight
costs answers, but finds errors and makes each cheaper for the gambler. With a price on the allowed errors, each item's
best weight can be found alone, and the price is found by bisection. A poor plan costs answers, never the guarantee.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cpal.conformal.betting import NO_EVIDENCE, Evidence, Floats

LOSSES = np.geomspace(0.8, 0.01, 20)
"""The shares of the wealth that an error may cost."""
CERTAIN = 8.0
"""The weight of an item that is all but certain to be drawn."""
CAUTION = 1.3
"""On the cost of errors to the gambler. Bets that are too high lose wealth for good, and low ones only time."""
LEAST_TO_PROVE = 0.4
"""In log wealth."""
STAKES = 36
"""How many sizes of bet are tried."""
LOG_PRICES = (-3.0, 10.0)
BISECTION_STEPS = 14
HOPES = (1, 0.87, 0.75, 0.62, 0.5, 0.35, 0.2, 0.1, 0.03)
"""Where no bound is in sight, bets only matter if the errors are fewer than feared, by the first of these factors."""
EXACT_COPIES = 8
"""Larger numbers of files are rounded for the plan."""


@dataclass(frozen=True)
class Allowance:
    """How many wrong files may be left: a share of those that are left, plus a fixed number."""

    share: float
    fixed: float = 0.0


@dataclass(frozen=True)
class Plan:
    weights: Floats
    """(m,) for `betting.draw`."""
    stake: float
    answers: float
    """How many it is expected to take, repeated questions included. It is m if no bound is in sight."""
    price: float
    """How many answers one wrong file fewer would save."""
    hope: float = 1.0
    """The one of the `HOPES` that it counts on; 0 if there are too few items for any bound."""

    @property
    def handed_over(self) -> int:
        """How many items are so doubtful that the person will get them in any case."""
        return int((self.weights >= CERTAIN).sum())


def plan_check(
    chances: Floats, files: NDArray[np.int64], allowance: Allowance, risk: float, so_far: Evidence = NO_EVIDENCE
) -> Plan:
    """The cheapest way to rule out more errors than are allowed.

    Args:
        chances: (m,) that each item's label is wrong. They should take few distinct values.
        files: (m,) how many files each has.
        allowance: the errors that may be left.
        risk: of the check.
        so_far: its draws until now, if it has begun.
    """
    rounded = np.where(files <= EXACT_COPIES, files, 2 ** np.round(np.log2(files)))
    # Alike items are planned together. Complex numbers make one key of two, and sort much sooner than rows.
    kinds, kind_of, counts = np.unique(chances + 1j * rounded, return_inverse=True, return_counts=True)
    for hope in HOPES:
        if plan := _plan_kinds(hope * kinds.real, kinds.imag, counts, allowance, risk, so_far):
            answers = min(plan.answers, len(chances)) if hope == 1 else len(chances)
            return replace(plan, weights=plan.weights[kind_of], answers=answers, hope=hope)
    return Plan(np.ones(len(chances)), LOSSES[0], len(chances), price=0.0, hope=0.0)


def _plan_kinds(
    chances: Floats, files: Floats, counts: NDArray[np.int64], allowance: Allowance, risk: float, so_far: Evidence
) -> Plan | None:
    """The same for so many items of each kind; None if nothing is expected to succeed."""
    errors = float(chances * files @ counts)
    wealth, past_slope = _standing(so_far, errors)
    # With next to nothing to prove, any bet would seem good enough, and a reckless one would lose what has been won.
    allowed = allowance.share * float(files @ counts) + allowance.fixed
    wealth = min(wealth, -np.log(risk) - past_slope * (allowed - errors) - LEAST_TO_PROVE)
    # The axes are the stake, the kind of item and the choice of weight.
    chance = chances[:, None]
    size = files[:, None]
    stakes = np.geomspace(min(5 / float(files @ counts), 0.1), LOSSES[0], STAKES)[:, None, None]
    weights = np.minimum(stakes / np.append(LOSSES, 1e-12), CERTAIN)
    drawn = -np.expm1(-size * weights)
    losses = stakes / weights
    slopes = past_slope + stakes  # the log wealth that a guess earns for each error that it has too many
    variance_cost = CAUTION * chance * drawn * (-np.log1p(-losses) - losses)
    answers = drawn * (1 + chance)  # an error is asked about twice
    excess = (chance - allowance.share) * size * (1 - drawn) + variance_cost / slopes
    room = allowance.fixed + 0.5 + (wealth + np.log(risk)) / slopes[:, 0, 0]  # the next whole count is to be ruled out

    def at_prices(log_prices: Floats) -> tuple[NDArray[np.int64], Floats, Floats]:
        """For each stake: the best weights, the answers that they take, and the room that they leave."""
        choices = (answers + np.exp(log_prices)[:, None, None] * excess).argmin(2, keepdims=True)
        total_answers = np.take_along_axis(answers, choices, 2)[..., 0] @ counts
        total_excess = np.take_along_axis(excess, choices, 2)[..., 0] @ counts
        return choices[..., 0], total_answers, room - total_excess

    low = np.full(STAKES, LOG_PRICES[0])
    high = np.full(STAKES, LOG_PRICES[1])
    for _ in range(BISECTION_STEPS):
        middle = (low + high) / 2
        fits = at_prices(middle)[2] >= 0
        high = np.where(fits, middle, high)
        low = np.where(fits, low, middle)
    choices, enough, spare = at_prices(high)
    if (spare < 0).all():
        return None
    # A whole kind changes its weight at once, so the cost that just fits lies between those of the two prices.
    _, too_few, lack = at_prices(low)
    costs = np.where(lack < 0, too_few + (enough - too_few) * lack / np.minimum(lack - spare, -1e-9), enough)
    best = np.where(spare >= 0, costs, np.inf).argmin()
    return Plan(
        weights[best, 0, choices[best]], float(stakes[best, 0, 0]), float(costs[best]), float(np.exp(high[best]))
    )


def _standing(so_far: Evidence, errors: float) -> tuple[float, float]:
    """The log wealth of the guess that so many errors are left, and how much more each further error has earned."""
    if not len(so_far.draws):
        return 0.0, 0.0
    wealth = so_far.log_wealth(errors)[-1]
    return wealth, so_far.log_wealth(errors + 1)[-1] - wealth
