import math

import numpy as np
import pytest
from scipy.stats import nct, t, ttest_1samp

from cpal.experiment.statistics import Noise, estimate, holm, labels_saved, labels_to_reach, power


@pytest.mark.parametrize("n", [2, 5, 40])
def test_an_estimate_is_students(n):
    values = np.random.default_rng(n).normal(0.5, size=n)
    found, reference = estimate([*values, math.nan]), ttest_1samp(values, 0)
    assert (found.mean - found.half_width, found.mean + found.half_width) == pytest.approx(
        reference.confidence_interval()
    )
    assert found.p_value == pytest.approx(reference.pvalue) and found.n == n


def test_degenerate_samples():
    assert estimate([0.5]).percent() == "50.0" and estimate([]).percent() == ""
    assert estimate([0, 0, 0]).p_value == 1
    assert estimate([-0.0001]).percent("+") == "0.0"


@pytest.mark.parametrize("n, level", [(3, 0.05), (5, 0.05 / 45), (30, 0.01)])
def test_power_is_that_of_students_test(n, level):
    expected = nct.sf(t.isf(level / 2, n - 1), n - 1, 3 * 5**0.5)
    assert power(3 * (5 / n) ** 0.5, n, Noise(variance=1), level) == pytest.approx(expected, abs=0.002)


def test_holm_steps_down_and_skips_missing_tests():
    np.testing.assert_allclose(holm([0.6, math.nan, 0.01, 0.02, 0.7]), [1, math.nan, 0.04, 0.06, 1])


@pytest.mark.parametrize("target, labels", [(0.5, 100), (0.75, 175), (0.85, 375), (0.95, math.inf)])
def test_labels_to_reach_takes_the_first_crossing(target, labels):
    assert labels_to_reach([100, 200, 300, 400], [0.6, 0.8, 0.7, 0.9], target) == pytest.approx(labels)


@pytest.mark.parametrize(
    "curve, baseline, saving",
    [
        ([0.6, 0.8, 0.9], [0.5, 0.6, 0.75], (125, False)),
        ([0.8, 0.8, 0.9], [0.5, 0.6, 0.75], (200, True)),
        ([0.8, 0.7, 0.8], [0.5, 0.6, 0.75], (50, False)),
        ([0.8, 0.8, 0.7], [0.5, 0.6, 0.75], None),
        ([0.8, 0.8, 0.9], [0.5, 0.75, 0.75], (100, True)),
        ([0.8, 0.8, 0.9], [0.75, 0.7, 0.75], None),
    ],
)
def test_a_saving_lies_within_the_curves(curve, baseline, saving):
    assert labels_saved(np.array([100, 200, 300]), np.array(curve), np.array(baseline)) == saving
