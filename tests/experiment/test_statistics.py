import math

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from cpal.experiment.statistics import estimate, holm, labels_to_reach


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


def test_holm_steps_down_and_skips_missing_tests():
    np.testing.assert_allclose(holm([0.6, math.nan, 0.01, 0.02, 0.7]), [1, math.nan, 0.04, 0.06, 1])


@pytest.mark.parametrize("target, labels", [(0.5, 100), (0.75, 175), (0.85, 375), (0.95, math.inf)])
def test_labels_to_reach_takes_the_first_crossing(target, labels):
    assert labels_to_reach([100, 200, 300, 400], [0.6, 0.8, 0.7, 0.9], target) == pytest.approx(labels)
