from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cpal.experiment.intervals import Intervals
from cpal.experiment.report.collect import collect
from cpal.experiment.report.comparisons import tables_of
from cpal.experiment.statistics import estimate
from cpal.experiment.tables import read_csv, write_csv
from scripts.simulate_verdicts import TIES, claims, sections


def rows(correct, with_items=True):
    return pd.DataFrame({"accuracy": correct.mean(1), "correct": list(correct) if with_items else None})


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("seeds", [2, 3, 5, 20])
def test_equal_models_are_seldom_told_apart_by_their_accuracies_alone(seeds, shared):
    assert claims(replace(TIES, shared=shared, has_items=False), 2, seeds, count=200) <= 10


@pytest.mark.parametrize("has_items", [True, False])
@pytest.mark.parametrize("shared", [False, True])
def test_an_interval_excludes_zero_just_if_its_p_value_is_small(shared, has_items):
    for standings in sections(replace(TIES, gain=0.03, shared=shared, has_items=has_items), 2, 3, count=50):
        gap = standings.gap(*standings.arms)
        assert gap.half_width > 0 and (gap.p_value < 0.05) == (abs(gap.mean) > gap.half_width)


@pytest.mark.parametrize("with_items", [True, False])
@pytest.mark.parametrize("shared", [False, True])
def test_two_seeds_that_tie_prove_nothing(shared, with_items):
    items = np.tile(np.arange(1000), (2, 1))
    found = Intervals(1000, shared).difference(rows(items < 950, with_items), rows(items < 910, with_items))
    assert found.mean == pytest.approx(0.04) and found.p_value > 0.05


def test_seeds_do_not_average_away_a_shared_test_set():
    """With the same models in every seed, what is left is Bonett and Price's interval for paired proportions."""
    items = np.tile(np.arange(1000), (2000, 1))
    first, second = rows(items < 900), rows((items >= 30) & (items < 920))
    expected = stats.norm.ppf(0.975) * np.sqrt((31 + 21) / 1002 - (10 / 1002) ** 2) / np.sqrt(1002)
    assert Intervals(1000, True).difference(first, second).half_width == pytest.approx(expected, rel=0.01)
    assert Intervals(1000, False).difference(first, second).half_width == pytest.approx(expected / 2000**0.5, rel=0.01)
    binomial = stats.binomtest(900, 1000).proportion_ci(method="wilson")
    found = Intervals(1000, True).proportion(first["accuracy"])
    assert 2 * found.half_width == pytest.approx(binomial.high - binomial.low, rel=0.02)


def test_seeds_that_vary_more_than_the_test_set_get_students_interval():
    values = [0.7, 0.8, 0.9, 0.85]
    assert Intervals(1000, False).proportion(values) == estimate(values)


def test_faultless_models_show_no_interval_of_zero(run, photos, tmp_path, capsys):
    results = run("data=folder", f"data.root={photos}", "learner=svm", "data.size=4", "trials=2")
    assert (results["accuracy"] == 1).all() and "± 0.0" not in capsys.readouterr().out
    for table in tables_of(collect(tmp_path)[0][0]):
        assert (table.values["half_width"] > 1).all()


def test_the_report_pairs_the_stored_items_unless_an_accuracy_was_edited(run, small, tmp_path):
    results = run(*small, "budgets=[8]")
    stored = collect(tmp_path)[0][0].results
    assert stored["correct"].map(np.mean).tolist() == pytest.approx(results["accuracy"].tolist())
    path = tmp_path / "run" / "results.csv"
    write_csv(read_csv(path).assign(accuracy=np.where(results["strategy"] == "random", 0.2, 0.25)), path)
    [study], _ = collect(tmp_path)
    [differences] = [table.values for table in tables_of(study) if table.name == "wins"]
    assert differences["mean"].tolist() == pytest.approx([5, -5]) and (differences["p"] > 0.05).all()


@pytest.mark.parametrize("sizes, slack", [([1] * 980 + [2] * 20, 1.1), ([0, 1, 1, 3, 6] * 200, 2.0)])
def test_the_noise_of_set_size_is_bounded_closely(sizes, slack):
    sizes = np.array(sizes)
    row = {"set_size": sizes.mean(), "sin_p": (sizes == 1).mean(), "empty": (sizes == 0).mean()}
    found = Intervals(len(sizes), False).set_size(pd.DataFrame([row] * 5), classes=10)
    exact = estimate([sizes.mean()] * 5, min_variance=sizes.var() / len(sizes))
    assert exact.half_width <= found.half_width <= slack * exact.half_width
