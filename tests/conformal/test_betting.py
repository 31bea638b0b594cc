from itertools import permutations

import numpy as np
import pytest

from cpal.conformal.betting import Draws, Evidence, draw
from cpal.conformal.check_plan import CERTAIN, Allowance, plan_check
from cpal.conformal.error_rates import ErrorRates, Outcome


def evidence_of(draws, wrong, files):
    return Evidence.of(draws, wrong[draws.items], (files * wrong)[draws.items])


def test_the_true_guess_expects_to_keep_its_wealth_after_every_draw():
    files = np.array([1, 3, 1, 2, 1])
    weights = np.array([1.0, 1.0, 4.0, 2.0, 1.5])
    wrong = np.array([True, False, True, True, False])
    expected = np.zeros(5)
    for order in map(np.array, permutations(range(5))):
        masses = (files * weights)[order]
        left = masses[::-1].cumsum()[::-1]
        draws = Draws(order, 0.7 / weights[order], 0.7 / left)
        expected += np.prod(masses / left) * np.exp(evidence_of(draws, wrong, files).log_wealth(0))
    np.testing.assert_allclose(expected, 1)


def test_each_file_comes_next_in_proportion_to_its_weight():
    rng = np.random.default_rng(0)
    files = np.array([1, 3, 1])
    weights = np.array([1.0, 1.0, 4.0])
    orders = [draw(np.arange(3), files, weights, 0.5, rng) for _ in range(4000)]
    np.testing.assert_allclose(
        np.bincount([each.items[0] for each in orders]) / 4000, [1 / 8, 3 / 8, 1 / 2], atol=0.025
    )
    first = orders[0]
    assert first.rates[0] == 0.5 / 8 and first.rates[1] == 0.5 / (8 - (files * weights)[first.items[0]])


@pytest.mark.parametrize("pull", [-3, 0, 3])
def test_the_bound_fails_at_any_time_for_few_and_is_not_idle(pull):
    rng = np.random.default_rng(0)
    files = rng.integers(1, 4, 600)
    weights = np.linspace(1, 5, 600)
    failures = 0
    for _ in range(500):
        wrong = rng.random(600) < 0.06 * np.exp(pull * np.linspace(-0.5, 0.5, 600))
        draws = draw(np.arange(600), files, weights, 0.7, rng)[:400]
        failures += evidence_of(draws, wrong, files).rules_out(np.delete(files * wrong, draws.items).sum(), risk=0.1)
    assert 0 < failures < 62


def test_the_safe_side_never_lowers_the_bound():
    rng = np.random.default_rng(0)
    ones = np.ones(800, int)
    for _ in range(30):
        draws = draw(np.arange(800), ones, rng.uniform(1, 3, 800), 0.6, rng)[:200]
        wrong = rng.random(200) < 0.04
        exact = Evidence.of(draws, wrong, wrong * 1).error_bound(600, 0.1)
        safe = Evidence.of(draws, wrong | (rng.random(200) < 0.01), wrong * rng.integers(2, size=200))
        assert exact <= safe.error_bound(600, 0.1)


@pytest.mark.parametrize("allowance", [Allowance(0.05), Allowance(0, fixed=300)])
def test_a_plan_takes_about_the_answers_that_it_expects(allowance):
    rng = np.random.default_rng(0)
    chances = np.repeat([0.6, 0.3, 0.12, 0.04, 0.01], [500, 500, 1000, 2000, 2000])
    ones = np.ones(6000, int)
    plan = plan_check(chances, ones, allowance, risk=0.08)
    assert (np.diff(plan.weights) <= 0).all() and plan.weights[0] == CERTAIN and plan.weights[-1] < 0.2
    margins = []
    for _ in range(40):
        wrong = rng.random(6000) < chances
        draws = draw(np.arange(6000), ones, plan.weights, plan.stake, rng)
        count = np.searchsorted((1 + wrong[draws.items]).cumsum(), plan.answers)
        allowed = allowance.share * (6000 - count) + allowance.fixed
        margins.append(evidence_of(draws[:count], wrong, ones).log_wealth(allowed + 1)[-1] + np.log(0.08))
    assert abs(np.mean(margins)) < 1


def test_a_hopeless_plan_expects_to_ask_about_everything():
    assert plan_check(np.full(500, 0.3), np.ones(500, int), Allowance(0.05), risk=0.08).answers == 500


def test_error_rates_follow_the_answers_and_tell_slips_from_errors():
    rng = np.random.default_rng(0)
    sureness = rng.uniform(0, 1.5, 3000)
    chances = 0.04 + 0.96 / (1 + np.exp(4 * sureness))
    outcomes = np.where(rng.random(3000) < chances, Outcome.WRONG, Outcome.RIGHT)
    np.testing.assert_allclose(ErrorRates.fit(sureness, outcomes, np.ones(3000), 10).at(sureness), chances, atol=0.1)
    slips = np.where(rng.random(3000) < 0.05, rng.choice([Outcome.SLIP, Outcome.DIFFERS], 3000), Outcome.RIGHT)
    assert ErrorRates.fit(sureness, slips, np.ones(3000), 10).at(np.array([1.0])) < 0.01
