from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from cpal.experiment.intervals import Intervals
from cpal.experiment.report.sentences import conclusion_of
from cpal.experiment.report.standings import Standings
from cpal.experiment.statistics import holm
from scripts.simulate_verdicts import GAIN_IN_TEST_NOISE, SEEDS_DIFFER, TIES, UNEQUAL, claims, finds, sections

ITEMS = 10_000
WOBBLE = np.array([1, -1, 0, 0.5, -0.5])


def results_of(correct, uneven=False):
    """From each arm's (seeds, budgets, items) outcomes. Its initial model is always right, and must not count."""
    rows = []
    for arm, by_seed in correct.items():
        for seed, by_budget in enumerate(by_seed):
            for step, items in enumerate([np.ones_like(by_budget[0]), *by_budget]):
                keys = {"arm": arm, "strategy": arm.split()[0], "seed": seed, "acquired": 100 * step}
                rows.append(keys | {"labels": 50 + 100 * step, "accuracy": items.mean(), "correct": items})
    return pd.DataFrame(rows).assign(in_grid=False, test_labels=0 if uneven else None)


def said(curves, seeds=5, noise=0.0, shared=False, uneven=False):
    """The conclusion on some curves in percent. The first arm's seeds differ by about `noise` points."""
    correct = {}
    for i, (arm, curve) in enumerate(curves.items()):
        percent = np.array(curve, ndmin=1) + (i == 0) * noise * np.resize(WOBBLE, seeds)[:, None]
        correct[arm] = np.arange(ITEMS) < (percent * ITEMS / 100).round()[..., None]
    return conclusion_of(Standings.of(results_of(correct, uneven), Intervals(ITEMS, shared)))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("seeds", [2, 3, 5, 20])
def test_equal_strategies_seldom_get_a_verdict(seeds, shared):
    assert claims(replace(TIES, shared=shared), 2, seeds, count=1000) <= 65
    assert claims(replace(SEEDS_DIFFER, shared=shared, items=100), 4, seeds, count=100) <= 6.5


@pytest.mark.parametrize("shared, has_items", [(False, True), (False, False), (True, True)])
def test_five_seeds_find_three_points_at_a_deviation_of_one(shared, has_items):
    case = replace(GAIN_IN_TEST_NOISE, shared=shared, has_items=has_items)
    assert finds(case, arms=2, seeds=5, count=200) >= 160


def test_the_simulated_gain_has_that_size_and_deviation():
    gaps = [each.gap("arm 0", "arm 1") for each in sections(GAIN_IN_TEST_NOISE, 2, 5, count=200)]
    assert np.mean([gap.mean for gap in gaps]) == pytest.approx(0.03, rel=0.05)
    assert np.mean([gap.noise.variance for gap in gaps]) ** 0.5 == pytest.approx(0.01, rel=0.06)


@pytest.mark.parametrize("name", UNEQUAL)
def test_unequal_noise_gets_no_more_false_verdicts(name):
    assert claims(replace(UNEQUAL[name], items=300), arms=5, seeds=5, count=200) <= 13


def test_five_seeds_find_three_points_among_ten_strategies():
    assert finds(GAIN_IN_TEST_NOISE, arms=10, seeds=5, count=300) >= 240


def standings_of(deviations, means=(0.6, 0.8, 0.74, 0.75)):
    """With each arm's (seeds,) accuracies over three budgets."""
    rng = np.random.default_rng(0)
    accuracy = [rng.normal(mean, deviation, (6, 3, 1)) for mean, deviation in zip(means, deviations, strict=False)]
    correct = {arm: np.linspace(0, 1, ITEMS) < each for arm, each in zip("abcd", accuracy, strict=False)}
    standings = Standings.of(results_of(correct).sample(frac=1, random_state=0), Intervals(ITEMS, False))
    return standings, {arm: each.mean((1, 2)) for arm, each in correct.items()}


def test_two_strategies_get_the_paired_t_test_of_the_mean_over_budgets():
    standings, means = standings_of([0.04, 0.04])
    assert standings.p_holm("a", "b") == pytest.approx(stats.ttest_rel(means["a"], means["b"]).pvalue)
    assert standings.arms == ["b", "a"] and standings.beats("b", "a") and not standings.beats("a", "b")


def test_more_strategies_add_degrees_of_freedom_under_holm_over_all_pairs():
    standings, means = standings_of([0.04] * 4)
    own = {arm: (each - np.mean(list(means.values()), axis=0)).var(ddof=1) * 4 / 3 for arm, each in means.items()}
    variances = np.linalg.eigvalsh(np.cov(linalg.helmert(4) @ list(means.values())))
    epsilon = variances.sum() ** 2 / (3 * (variances**2).sum())  # Greenhouse and Geisser's
    huynh_feldt = (6 * 3 * epsilon - 2) / (3 * (5 - 3 * epsilon))
    freedom = 5 * min(2, 3 * huynh_feldt)
    assert freedom > 9
    pairs = list(combinations("abcd", 2))
    tested = []
    alone = []
    for a, b in pairs:
        gaps = means[a] - means[b]
        variance = max(gaps.var(ddof=1), own[a] + own[b])
        tested.append(2 * stats.t.sf(abs(gaps.mean()) / (variance / 6) ** 0.5, freedom))
        alone.append(stats.ttest_1samp(gaps, 0).pvalue)
    assert [standings.test(*pair).p_value for pair in pairs] == pytest.approx(tested)
    assert [standings.p_holm(*pair) for pair in pairs] == pytest.approx(np.maximum(holm(tested), alone))


def test_strategies_without_noise_lend_a_noisy_one_no_certainty():
    standings, means = standings_of([0.04, 0, 0, 0])
    assert standings.test("a", "b").p_value == pytest.approx(stats.ttest_rel(means["a"], means["b"]).pvalue)


@pytest.mark.parametrize("has_items", [True, False])
@pytest.mark.parametrize("shared", [False, True])
def test_identical_seeds_and_budgets_do_not_shrink_the_test_sets_variance(shared, has_items):
    items = np.tile(np.arange(1000), (4, 3, 1))
    results = results_of({"a": items < 900, "b": (items >= 30) & (items < 920)})
    standings = Standings.of(results if has_items else results.assign(correct=None), Intervals(1000, shared))
    paired = stats.sem([1] * 30 + [-1] * 20 + [0] * 950)
    least = paired if shared else paired / 4**0.5
    assert standings.gap("a", "b").half_width >= stats.norm.ppf(0.975) * least


@pytest.mark.parametrize(
    "curves, options, expected",
    [
        (
            {"ours": [74, 78, 82], "random": [70, 75, 80]},
            {},
            "ours leads with a mean accuracy of 78.0% (3 budgets, 5 seeds). It significantly beats random by 3.0 "
            "points. It reaches the final accuracy of random with about 50 labels fewer.",
        ),
        ({"ours": [85, 86], "random": [70, 80]}, {}, "with at least 100 labels fewer"),
        ({"ours": [85, 79], "random": [70, 80]}, {}, "beats random by 7.0 points.$"),
        ({"ours": 85, "random": 80}, {}, "(1 budget, 5 seeds). It significantly beats random by 5.0 points.$"),
        ({"ours": 85, "random": 80}, {"seeds": 1}, "85.0% (1 budget, 1 seed). One seed allows no intervals or tests"),
        ({"ours": 85}, {}, "ours is the only strategy here"),
        ({"a": 80, "b": 80}, {}, "a and b tie for the lead"),
        ({"a": 80, "b": 80}, {}, "A tie does not tell how many seeds"),
        ({"a": 80.02, "b": 80}, {"shared": True}, "No number of seeds would show the lead of under 0.1 points over b"),
        ({"a": 80.01, "b": 80}, {"noise": 9}, "more than 10,000 seeds"),
        ({"a": 85, "random": 84.99, "b": 70}, {}, "beats b by 15.0 points. Its lead over random is not significant"),
        ({"ours k=1": 85, "ours k=2": 80}, {}, "best of 2 settings of ours, picked on the test items"),
        ({"a": 85, "b": 80}, {"uneven": True}, "plain accuracy"),
        (
            {"a": 90, "b": 89.99, "random": 85} | {f"rival{i}": 80 - i for i in range(7)},
            {},
            "beats 8 of the 9 others, by 5.0 to 16.0 points (random by 5.0). Its lead over b is not significant.$",
        ),
    ],
)
def test_the_conclusion(curves, options, expected):
    assert expected in said(curves, **options) + "$"


def test_the_seeds_that_it_would_take_are_students_under_the_same_correction():
    text = said({"ours": 81, "b": 80, "random": 80}, noise=2)
    effect = 1 / (2 * WOBBLE.std(ddof=1))
    seeds = np.arange(2, 60)
    power = stats.nct.sf(stats.t.isf(0.05 / 3 / 2, seeds - 1), seeds - 1, effect * seeds**0.5)
    assert text.startswith("No winner was shown: ours leads") and "but not significantly" in text
    assert text.endswith(f"1.0 points over random would take about {seeds[power >= 0.8][0]} seeds.")
