from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.stats import false_discovery_control
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from cpal.conformal.auto_labels import Sample, conformal_selection, error_bounds, learn_then_test, probability_within
from cpal.conformal.ranking import rank_by_confidence
from cpal.conformal.risk import attempt_share
from cpal.numerics.discriminant import discriminant


@pytest.mark.parametrize("limits", [[3, 6, 9, 12], [5, 5, 11, 11], [1, 2, 3, 4], [9, 10, 11, 12]])
def test_the_chance_agrees_with_counting(limits):
    draws = np.array(list(combinations(range(1, 13), 4)))
    assert probability_within(np.array(limits), 12) == pytest.approx((draws <= limits).all(1).mean())


@pytest.mark.parametrize("population, sample", [(2000, 199), (10**6, 199), (210, 199), (500, 1), (9000, 2000)])
def test_the_limits_fail_no_more_often_than_stated(population, sample):
    rng = np.random.default_rng(0)
    limits = error_bounds(population, sample, 0.08)[:-1] + 1
    failed = np.mean([(np.sort(rng.choice(population, sample, replace=False)) + 1 > limits).any() for _ in range(3000)])
    assert 0.03 < failed < 0.095


def test_an_audit_of_everything_leaves_nothing_to_label():
    everything = np.ones(30, bool)
    assert not learn_then_test(Sample.of_items(everything, ~everything), everything, 0.05, 0.08).any()


@pytest.mark.parametrize("profile", [lambda x: 0.055 + 0 * x, lambda x: 0.3 * x**3, lambda x: 0.5 * (x < 0.06)])
def test_trying_every_level_and_three_audits_cannot_cheat(profile):
    rng = np.random.default_rng(0)
    everything = np.ones(3000, bool)
    broken = 0
    for _ in range(400):
        errors = rng.random(3000) < profile(np.linspace(0, 1, 3000))
        claims = []
        for attempt in (1, 2, 3):
            audited = rng.permutation(3000) < 199
            for level in (0.02, 0.05, 0.1):
                chosen = learn_then_test(
                    Sample.of_items(audited, errors & audited), everything, level, 0.1 * attempt_share(attempt)
                )
                claims.append(errors[chosen].sum() <= level * chosen.sum())
        broken += not all(claims)
    assert broken / 400 < 0.1


def test_an_audit_of_files_bounds_wrong_files_when_wrong_pictures_have_many_copies():
    rng = np.random.default_rng(0)
    errors = np.arange(2000) % 200 == 7
    files = np.where(errors, 12, 1)  # 0.5% of the pictures, and 5.7% of the files
    shares = []
    for _ in range(400):
        hits = np.bincount(rng.permutation(np.arange(2000).repeat(files))[:199], minlength=2000)
        wrong = errors & (hits > 0)
        chosen = learn_then_test(Sample(files, hits, wrong, wrong), np.ones(2000, bool), 0.05, 0.08)
        shares.append(files @ (errors & chosen) / max(1, files @ chosen))
    assert np.mean(np.array(shares) > 0.05) < 0.08 and max(shares) > 0


def test_the_shares_of_all_attempts_stay_within_the_risk():
    assert 0.999 < sum(attempt_share(k) for k in range(1, 10_000)) < 1


def test_conformal_selection_is_benjamini_hochberg_and_holds_on_average():
    rng = np.random.default_rng(0)
    everything = np.ones(1500, bool)
    shares = []
    for _ in range(500):
        errors = rng.random(1500) < 0.4 * np.linspace(0, 1, 1500) ** 2
        audited = rng.permutation(1500) < 199
        chosen = conformal_selection(Sample.of_items(audited, errors & audited), everything, 0.0513)
        p = (1 + np.searchsorted(np.flatnonzero(errors & audited), np.flatnonzero(~audited))) / 200
        assert np.array_equal(chosen[~audited], false_discovery_control(p) <= 0.0513)
        shares.append(errors[chosen].sum() / max(1, chosen.sum()))
    assert 0.04 < np.mean(shares) < 0.0535


def test_the_ranking_doubts_a_sure_item_that_lies_among_another_class():
    rng = torch.Generator().manual_seed(0)
    guesses = torch.arange(200) % 2
    doubt = 0.01 + 0.3 * torch.rand(200, generator=rng).double()
    points = 3 * torch.eye(4)[guesses] + torch.randn(200, 4, generator=rng)
    doubt[0] = 1e-20
    points[0] = 3 * torch.eye(4)[1]
    order = rank_by_confidence((torch.eye(2)[guesses] - doubt[:, None]).abs(), points, rng).tolist()
    assert sorted(order) == list(range(200)) and order.index(0) > 80
    assert doubt[order[:50]].mean() < doubt[order[-50:]].mean()


def test_the_discriminant_agrees_with_scikit_learn():
    points, labels = load_iris(return_X_y=True)
    points = points[20:]
    labels = labels[20:]
    covariance = LinearDiscriminantAnalysis(store_covariance=True).fit(points, labels)
    weights = np.linalg.solve(
        covariance.covariance_ + covariance.covariance_.trace() / 4 * np.eye(4), covariance.means_.T
    )
    ours = discriminant(torch.tensor(points), torch.tensor(labels), 3)
    np.testing.assert_allclose(ours[0], weights, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(
        ours[1], np.log(covariance.priors_) - np.diag(covariance.means_ @ weights) / 2, rtol=1e-3
    )
