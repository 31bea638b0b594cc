"""Print the tables of docs/report.md: how often a section claims a difference that is not there, or finds one that is.

python scripts/simulate_verdicts.py
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cpal.experiment.intervals import Intervals, Outcomes
from cpal.experiment.report.standings import Standings

ACCURACY = 0.85
ENDLESS = 10**9
GAINING = "arm 0"
RIVAL = "arm 1"
COMPANIES = (2, 3, 4, 6, 10)
"""The numbers of strategies among which a gain is looked for."""


@dataclass(frozen=True)
class Case:
    """How the strategies of a simulated section fare on its test items.

    Args:
        items: the number of test items. If it is `ENDLESS`, the true accuracies are seen and no item is drawn.
        contested: the share of items on which the models err independently. On the rest they agree.
        spread: the deviation of a strategy's true accuracy from seed to seed.
        gain: how much better the first strategy truly is than each other one.
        budgets: how many models a strategy has in a seed. Each later one fares as the first on half the items.
        shared: whether all seeds have the same test items.
        lasting: the share of shared items on which a strategy fares alike in every seed.
        has_items: whether the run kept its `correct.npz`.
        noisy: how many strategies, the last ones, have all of that spread and contested share. By default all do.
        calm: the part of both that the others have.
        apart: whether those others are truly far worse, each by another amount.
        families: if above 0, the strategies are near copies of so many, and `calm` is the spread among copies.
        tier_gap: the strategies come in equal pairs, and each pair is truly so much worse than the one before.
        lopsided: whether the second of each such pair is calm, in place of `noisy`.
        correlation: of the true accuracies within each such pair, over the seeds.
    """

    items: int
    contested: float
    spread: float = 0
    gain: float = 0
    budgets: int = 1
    shared: bool = False
    lasting: float = 0.7
    has_items: bool = True
    noisy: int | None = None
    calm: float = 0.05
    apart: bool = False
    families: int = 0
    tier_gap: float = 0
    lopsided: bool = False
    correlation: float = 0

    def is_calm(self, arms: int) -> NDArray[np.bool_]:
        """(arms,)"""
        places = np.arange(arms)
        if self.lopsided:
            return places % 2 == 1
        return places < arms - (self.noisy or arms)

    def noise_scales(self, arms: int) -> NDArray:
        """(arms,) the part of `spread` and `contested` that each strategy has."""
        return np.where(self.is_calm(arms), self.calm, 1)

    def true_gains(self, arms: int) -> NDArray:
        """(arms,) each strategy's expected accuracy, less `ACCURACY`."""
        places = np.arange(arms)
        far_behind = (0.35 + 0.05 * places) * (self.apart & self.is_calm(arms))
        return self.gain * (places == 0) - far_behind - self.tier_gap * (places // 2)


TIES = Case(items=200, contested=0.15)
"""Two strategies disagree on about eight items, so that their accuracies often tie."""
SEEDS_DIFFER = Case(items=300, contested=0.15, spread=0.03, budgets=3)
GAIN_IN_TEST_NOISE = Case(items=1000, contested=0.343, gain=0.03, lasting=0.3)
GAIN_IN_SEED_NOISE = Case(items=5000, contested=0.1, spread=0.0067, gain=0.03, lasting=0.3)
"""In both, one seed's paired difference has a deviation of one point."""
NOISY = Case(items=1000, contested=0.1, spread=0.03)
"""The seeds' noise is far above the test items', so that the least variance protects no verdict."""
TIERS = Case(items=ENDLESS, contested=0, spread=0.003, tier_gap=0.18)
"""Once Holm's method has found the true differences, it tests the equal pairs at a laxer level."""
UNEQUAL = {
    "near copies beside 1 noisy strategy": replace(NOISY, noisy=1),
    "near copies beside 2 noisy ones": replace(NOISY, noisy=2),
    "near copies beside 3 noisy ones": replace(NOISY, noisy=3),
    "3 are twice as noisy as the rest": replace(NOISY, noisy=3, calm=0.5),
    "near copies of 2 strategies": replace(NOISY, families=2),
    "near copies of 3 strategies": replace(NOISY, families=3),
    "3 equal noisy ones, and the rest truly differ": replace(NOISY, noisy=3, calm=0.5, apart=True),
    "tiers of two equal ones, of which one is noisy": replace(TIERS, lopsided=True),
    "tiers of two equal ones that move together": replace(TIERS, correlation=0.95),
    "tiers of two equal ones that move against each other": replace(TIERS, correlation=-0.95),
}
GAIN_IN_A_SWEEP = replace(GAIN_IN_SEED_NOISE, spread=0.03, correlation=0.95)
"""The two move together, so that their paired deviation is still one point. Against the others it is four."""


def draw(rng: np.random.Generator, case: Case, arms: int, seeds: int) -> NDArray[np.bool_]:
    """(arms, seeds, budgets, items): whether each model gets each item right."""
    hardness = rng.random((arms, seeds, case.budgets, case.items), dtype=np.float32)
    if case.budgets > 1:
        hardness = np.where(rng.random(case.items) < 0.5, hardness[:, :, :1], hardness)
    if case.shared:
        hardness = np.where(rng.random(case.items) < case.lasting, hardness[:, :1], hardness)
    contested = case.contested * case.noise_scales(arms).reshape(arms, 1, 1, 1)
    hardness = np.where(rng.random(case.items) < contested, hardness, hardness[:1, :, :1])
    return hardness < true_accuracies(rng, case, arms, seeds).reshape(arms, seeds, 1, 1)


def true_accuracies(rng: np.random.Generator, case: Case, arms: int, seeds: int) -> NDArray:
    """(arms, seeds)"""
    luck = correlated_in_pairs(rng.standard_normal((arms, seeds)), case.correlation)
    accuracy = ACCURACY + case.spread * case.noise_scales(arms)[:, None] * luck
    if case.families:
        accuracy = rng.normal(accuracy[np.arange(arms) % case.families], case.calm * case.spread)
    return accuracy + case.true_gains(arms)[:, None]


def correlated_in_pairs(independent: NDArray, correlation: float) -> NDArray:
    """Standard normal values in which each odd row has that correlation with the one before."""
    values = independent.copy()
    values[1::2] = correlation * independent[:-1:2] + (1 - correlation**2) ** 0.5 * independent[1::2]
    return values


def beside_a_noisy_one(times: int) -> Case:
    """`GAIN_IN_SEED_NOISE`, but the last strategy is so many times as noisy as the others."""
    case = GAIN_IN_SEED_NOISE
    return replace(case, contested=times * case.contested, spread=times * case.spread, noisy=1, calm=1 / times)


def draw_outcomes(rng: np.random.Generator, case: Case, arms: int, seeds: int) -> list[Outcomes]:
    """Each strategy's, averaged over the budgets."""
    if case.items == ENDLESS:
        return [Outcomes(accuracy, None) for accuracy in true_accuracies(rng, case, arms, seeds)]
    by_arm = draw(rng, case, arms, seeds).mean(2)
    return [Outcomes(correct.mean(1), correct if case.has_items else None) for correct in by_arm]


def sections(case: Case, arms: int, seeds: int, count: int) -> Iterator[Standings]:
    """The standings from which the report would write each section's conclusion."""
    rng = np.random.default_rng([arms, seeds])
    intervals = Intervals(case.items, case.shared)
    no_curves = pd.DataFrame()
    for _ in range(count):
        outcomes = {f"arm {arm}": each for arm, each in enumerate(draw_outcomes(rng, case, arms, seeds))}
        yield Standings(outcomes, intervals, no_curves)


def claims(case: Case, arms: int, seeds: int, count: int) -> int:
    """How many sections have a significant pair of equal strategies, whether or not the leader is in it."""
    gains = case.true_gains(arms)
    equal = [(f"arm {i}", f"arm {j}") for i, j in permutations(range(arms), 2) if gains[i] == gains[j]]
    return sum(any(standings.beats(*pair) for pair in equal) for standings in sections(case, arms, seeds, count))


def finds(case: Case, arms: int, seeds: int, count: int) -> int:
    """How many sections say that the better strategy beats one given rival."""
    return sum(standings.beats(GAINING, RIVAL) for standings in sections(case, arms, seeds, count))


def splits(case: Case) -> dict[str, Case]:
    return {
        "own": case,
        "shared": replace(case, shared=True),
        "own, no `correct.npz`": replace(case, has_items=False),
        "shared, no `correct.npz`": replace(case, shared=True, has_items=False),
    }


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_power(noise: str, split: str, case: Case, count: int) -> None:
    cells = []
    for arms in COMPANIES:
        has_room = arms >= 2 + (case.noisy or 0)
        shares = [finds(case, arms, seeds, count) / count for seeds in (5, 10) if has_room]
        cells.append(" / ".join(f"{share:.0%}" for share in shares))
    print_row(noise, split, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sections", type=int, default=1000)
    count = parser.parse_args().sections

    print(f"Of {count} sections of equal strategies, those that claim a difference, with 2 / 4 / 10 strategies:")
    print_row("Noise", "Test items", "2 seeds", "3 seeds", "5 seeds", "20 seeds")
    for noise, case in {"ties": TIES, "seeds differ": SEEDS_DIFFER}.items():
        for split, each in splits(case).items():
            cells = [[claims(each, arms, seeds, count) for arms in (2, 4, 10)] for seeds in (2, 3, 5, 20)]
            print_row(noise, split, *(" / ".join(map(str, cell)) for cell in cells))

    print("\nThe same where the strategies' noise differs, with 4 / 10 strategies:")
    print_row("Strategies", "2 seeds", "3 seeds", "5 seeds", "20 seeds")
    for name, case in UNEQUAL.items():
        cells = [[claims(case, arms, seeds, count) for arms in (4, 10)] for seeds in (2, 3, 5, 20)]
        print_row(name, *(" / ".join(map(str, cell)) for cell in cells))

    print("\nThe share that find a gain of three points, with 5 seeds / 10 seeds:")
    print_row("Noise", "Test items", *(f"{arms} strategies" for arms in COMPANIES))
    for noise, case in {"test items": GAIN_IN_TEST_NOISE, "seeds": GAIN_IN_SEED_NOISE}.items():
        for split, each in splits(case).items():
            print_power(noise, split, each, count)
    for times in (5, 10):
        print_power(f"seeds, and a third strategy has {times} times as much", "own", beside_a_noisy_one(times), count)
    print_power("seeds, and the two move together as in a sweep", "own", GAIN_IN_A_SWEEP, count)


if __name__ == "__main__":
    main()
