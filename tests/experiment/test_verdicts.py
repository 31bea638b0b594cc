from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cpal.experiment.intervals import Intervals
from cpal.experiment.report.sentences import conclusion_of
from cpal.experiment.report.standings import Standings
from cpal.experiment.report.verdicts import ranking, win_matrix
from cpal.experiment.statistics import holm
from scripts.simulate_verdicts import (
    ENDLESS,
    GAIN_IN_A_SWEEP,
    GAIN_IN_TEST_NOISE,
    SEEDS_DIFFER,
    TIES,
    UNEQUAL,
    beside_a_noisy_one,
    claims,
    finds,
    sections,
)
from tests.experiment import made_up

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


@pytest.mark.parametrize("name", [name for name, case in UNEQUAL.items() if not case.tier_gap])
def test_unequal_noise_gets_no_more_false_verdicts(name):
    assert claims(replace(UNEQUAL[name], items=300), arms=5, seeds=5, count=200) <= 13


def test_true_differences_bring_no_false_verdicts_on_equal_pairs():
    case = UNEQUAL["tiers of two equal ones that move against each other"]
    assert claims(case, arms=6, seeds=5, count=600) <= 39


@pytest.mark.parametrize("case, arms", [(beside_a_noisy_one(10), 3), (GAIN_IN_A_SWEEP, 4)])
def test_noisy_company_hides_no_gain(case, arms):
    assert finds(replace(case, items=ENDLESS), arms, seeds=5, count=200) >= 160


def test_verdicts_are_paired_t_tests_of_the_mean_over_budgets_with_holm_over_all_pairs():
    rng = np.random.default_rng(0)
    accuracy = {arm: rng.normal(mean, 0.04, (6, 3, 1)) for arm, mean in {"a": 0.6, "b": 0.8, "c": 0.74}.items()}
    correct = {arm: rng.random((6, 3, ITEMS)) < each for arm, each in accuracy.items()}
    standings = Standings.of(results_of(correct).sample(frac=1, random_state=0), Intervals(ITEMS, False))
    pairs = list(combinations("abc", 2))
    expected = holm([stats.ttest_rel(correct[a].mean((1, 2)), correct[b].mean((1, 2))).pvalue for a, b in pairs])
    assert [standings.p_holm(*pair) for pair in pairs] == pytest.approx(expected)
    assert standings.arms == ["b", "c", "a"] and standings.beats("b", "a") and not standings.beats("a", "b")


def test_one_diverged_seed_of_a_third_strategy_leaves_a_win():
    accuracy = {
        "cpal_lr": np.array([0.885, 0.872, 0.89, 0.878, 0.875]),
        "random": np.array([0.85, 0.848, 0.852, 0.85, 0.85]),
        "mine": np.array([0.84, 0.85, 0.5, 0.84, 0.85]),
    }
    correct = {arm: np.arange(ITEMS) < (ITEMS * each).round()[:, None, None] for arm, each in accuracy.items()}
    standings = Standings.of(results_of(correct), Intervals(ITEMS, False))
    alone = stats.ttest_rel(accuracy["cpal_lr"], accuracy["random"]).pvalue
    assert standings.p_holm("cpal_lr", "random") == pytest.approx(3 * alone)
    assert "significantly beats random by 3.0 points" in conclusion_of(standings)


@pytest.mark.parametrize("shared", [False, True])
def test_a_reader_can_recompute_the_verdicts_from_their_columns(shared, monkeypatch):
    monkeypatch.setattr(Intervals, "of", lambda _: Intervals(made_up.TEST_ITEMS, shared))
    study = made_up.study(["cpal_lr", "mclu", "margin", "random"], seeds=8)
    wins = win_matrix(study)
    pairs = wins.values.query("strategy < against")

    def half_width(level):
        of_seeds = stats.t.isf(level / 2, pairs["seeds"] - 1) * pairs["standard_error"]
        return np.hypot(of_seeds, stats.norm.isf(level / 2) * pairs["test_set_error"]).tolist()

    assert pairs["test_set_error"].any() == shared
    assert half_width(0.05) == pytest.approx(pairs["half_width"].tolist())
    assert half_width(pairs["p"]) == pytest.approx(pairs["mean"].abs().tolist())
    assert holm(pairs["p"]) == pytest.approx(pairs["p_holm"].to_numpy())
    assert pairs["verdict"].isin(["better", "worse"]).equals(pairs["p_holm"] < 0.05)
    for table in (wins, ranking(study)):
        assert "paired t-tests over 8 seeds, at the 5% level, with Holm's correction over all 6 pairs" in table.caption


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
