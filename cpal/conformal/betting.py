"""A running bound on the errors among a frozen model's labels, which may be looked at after every answer.

Items are drawn at random, and a person checks each. For every guess at the number of wrong labels, a gambler bets that
the next item is right, at odds that are fair if the guess is true. By Ville's inequality, the gambler with the true
guess ever gets to `1 / risk` times the starting wealth with probability at most `risk`. So a guess whose gambler gets
there is ruled out. This is a risk-limiting audit (Waudby-Smith and Ramdas, 2020; Shekhar et al., 2023).

Errors are counted in files, of which an item may have several.
"""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Draws:
    """Items in the order in which they were drawn, with the bets that were fixed before anyone answered.

    A draw multiplies the wealth by `(1 - loss * wrong) / (1 - rate * R)`, if R wrong files were left to draw from.
    """

    items: NDArray[np.int64]
    losses: Floats
    """(n,) in (0, 1): the share of the wealth that is lost if the item is wrong."""
    rates: Floats
    """(n,) the expected loss for each wrong file that was left."""

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: slice) -> Draws:
        return Draws(self.items[rows], self.losses[rows], self.rates[rows])

    def __add__(self, later: Draws) -> Draws:
        return Draws(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(later).values(), strict=True)))


def draw(
    items: NDArray[np.int64], files: NDArray[np.int64], weights: Floats, stake: float, rng: np.random.Generator
) -> Draws:
    """All the items in random order: each file that is left comes next in proportion to its weight.

    Args:
        items: (m,)
        files: (m,) how many files each has.
        weights: (m,) all above `stake`. An error costs `stake / weight`, so one that was expected costs little.
        stake: the size of the bets.
        rng: the source of the order.
    """
    masses = files * weights
    order = np.argsort(rng.standard_exponential(len(items)) / masses)
    masses_left = masses[order][::-1].cumsum()[::-1]
    return Draws(items[order], stake / weights[order], stake / masses_left)


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the answers to some draws say of the items that are still unanswered.

    It errs on the safe side if `wrong` is too often true, or if `found` is too small.
    """

    draws: Draws
    wrong: NDArray[np.bool_] | Floats
    """(n,) whether each draw was wrong; for a plan, the chance of that."""
    found: NDArray[np.int64] | Floats
    """(n,) the wrong files that each draw and the later ones found."""

    @staticmethod
    def of(draws: Draws, wrong: NDArray[np.bool_] | Floats, found_files: NDArray[np.int64] | Floats) -> Evidence:
        """From the (n,) wrong files that each draw found."""
        return Evidence(draws, wrong, found_files[::-1].cumsum()[::-1])

    def log_wealth(self, errors: float) -> Floats:
        """(n,) after each draw, for the guess that so many wrong files are still unanswered."""
        lost = self.wrong * np.log1p(-self.draws.losses)
        # Only a guess above the number of files that were left can be clipped here.
        expected_losses = np.minimum(self.draws.rates * (errors + self.found), 1 - 1e-9)
        return np.cumsum(lost - np.log1p(-expected_losses))

    def rules_out(self, errors: float, risk: float) -> bool:
        """Whether fewer than so many wrong files are still unanswered, except with probability `risk`."""
        return bool((self.log_wealth(errors) >= -np.log(risk)).any())

    def error_bound(self, files: int, risk: float) -> int:
        """The most of the unanswered `files` that may be wrong. The bounds at all times hold together.

        >>> ones = np.ones(1000, int)
        >>> draws = draw(np.arange(1000), ones, ones, 0.9, np.random.default_rng(0))[:50]
        >>> Evidence.of(draws, np.zeros(50, bool), np.zeros(50, int)).error_bound(950, risk=0.1)
        48
        """
        return bisect_left(range(1, files + 1), True, key=lambda errors: self.rules_out(errors, risk))


NO_EVIDENCE = Evidence(Draws(np.empty(0, np.int64), np.empty(0), np.empty(0)), np.empty(0), np.empty(0))
