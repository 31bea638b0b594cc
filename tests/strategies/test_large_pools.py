"""The approximate paths, forced on for small pools."""

from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import cpal
from cpal import progress
from cpal.errors import InputError
from cpal.numerics import neighbours
from cpal.numerics.subsampling import priority_sample, representatives
from cpal.strategies import STRATEGIES
from cpal.strategies.cpal_lr import CpalLr
from tests.strategies.pools import make_pool, seeded

BOUNDED = [name for name, kind in STRATEGIES.items() if "working_set" in {each.name for each in fields(kind)}]


@pytest.mark.parametrize("name", BOUNDED)
@pytest.mark.parametrize("case", ["blobs", "all_alike"])
def test_an_approximate_batch_is_whole_and_says_so(name, case, caplog, device):
    progress.log_once.cache_clear()
    pool = make_pool(case, device)
    forced = {"exact_up_to": 0} if name == "cpal_lr" else {}
    picks = STRATEGIES[name](working_set=20, **forced).select(pool, 6, seeded()).tolist()
    assert len(set(picks)) == 6 and set(picks) <= set(pool.ids.tolist())
    assert "approximate" in caplog.text


@pytest.mark.parametrize("columns", [2**15, 700])
def test_neighbours_agree_with_a_full_sort(columns, monkeypatch):
    monkeypatch.setattr(neighbours, "TILE_COLUMNS", columns)
    queries, points = torch.randn(1531, 5, generator=seeded()).double().split([30, 1501])
    expected = cdist(queries, points, "sqeuclidean")
    distances, rows = neighbours.nearest_neighbours(queries, points, 4)
    np.testing.assert_array_equal(rows, expected.argsort(1)[:, :4])
    np.testing.assert_allclose(distances, np.sort(expected)[:, :4], atol=1e-12)


def test_local_weights_are_close_to_the_exact_ones():
    from sklearn.datasets import load_digits

    features = torch.tensor(load_digits().data[:600]).float()
    outputs = torch.randn(600, 3, generator=seeded()).softmax(1)
    pool = replace(
        make_pool("no_labels"), ids=torch.arange(600), outputs=outputs, model_embeddings=features, normalise=True
    )
    exact = CpalLr().solution(pool)
    local = CpalLr(exact_up_to=0).solution(pool)
    assert local.eta == pytest.approx(exact.eta, rel=0.01)
    assert (local.weights - exact.weights).abs().max() < 0.03


def test_copies_come_last_in_a_large_pool_too():
    features = torch.randn(50, 8, generator=seeded())
    logits = torch.randn(50, 3, generator=seeded())
    picks = cpal.select("cpal_lr", 50, embeddings=features.repeat(3, 1), outputs=logits.repeat(3, 1), exact_up_to=0)
    assert len((picks % 50).unique()) == 50


def test_a_priority_sample_keeps_sums_unbiased():
    weights = torch.rand(200, generator=seeded()).double() ** 3
    sums = torch.stack([priority_sample(weights, 30, seeded(s))[1].sum() for s in range(300)])
    assert abs(sums.mean() / weights.sum() - 1) < 0.03


@pytest.mark.parametrize("case", ["blobs", "all_alike"])
def test_representatives_are_distinct_and_keep_the_weight(case):
    rows, weights = representatives(make_pool(case).features, torch.ones(60).double(), 12, seeded())
    assert len(rows.unique()) == 12 and weights.sum() == 60


@pytest.mark.parametrize("name", ["variance", "maxherding", "sparse"])
def test_too_large_a_batch_is_refused(name):
    with pytest.raises(InputError, match="at most 5000"):
        cpal.select(name, 5001, embeddings=torch.ones(6000, 3), outputs=torch.ones(6000, 2))
