"""Each strategy against a plain, dense version of its definition."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import entropy

from cpal.errors import InputError
from cpal.numerics import facility_location
from cpal.numerics.graph import Graph
from cpal.strategies import make_strategy
from cpal.strategies.covering import pure_radius
from cpal.strategies.dropout import mutual_information
from cpal.strategies.gradients import GradientEmbeddings
from cpal.strategies.head import Head
from cpal.strategies.model_kernel import GraphKernel
from tests.strategies.pools import make_pool, positions, seeded, top


def picks(name, pool, size=6, **settings):
    return positions(make_strategy(name, **settings), pool, size)


def cloud(labelled=5):
    """A pool without clusters, whose outputs come from a linear head."""
    points = torch.randn(60 + labelled, 4, generator=seeded(1))
    rng = seeded(2)
    head = Head(torch.randn(3, 4, generator=rng), torch.randn(3, generator=rng))
    outputs = head(points[:60]).double().softmax(1)
    pool = replace(
        make_pool(),
        outputs=outputs,
        model_embeddings=points[:60],
        labelled_model_embeddings=points[60:],
        calibration=None,
    )
    return pool, head


def plain_coverage(kernel, weights, size):
    covered = kernel[60:].max(0, initial=0)
    chosen = []
    for _ in range(size):
        gains = np.maximum(kernel[:60] - covered, 0) @ weights
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, kernel[chosen[-1]])
    return chosen


def test_uncertainty_strategies_follow_their_definitions():
    pool = make_pool()
    p = pool.outputs.sort(1).values
    assert picks("least_confidence", pool) == top(-p[:, -1])
    assert picks("margin", pool) == top(p[:, -2] - p[:, -1])
    assert picks("entropy", pool) == top(torch.tensor(entropy(p, axis=1)))


def test_coreset_is_farthest_first():
    pool, _ = cloud()
    distances = cdist(pool.embeddings, pool.all_embeddings)
    chosen = list(range(60, 65))
    for _ in range(12):
        chosen.append(int(distances[:, chosen].min(1).argmax()))
    assert picks("coreset", pool, 12) == chosen[5:]


@pytest.mark.parametrize("kept", [0, 60])
@pytest.mark.parametrize("labelled", [0, 5])
def test_herding_is_plain_greedy_coverage(labelled, kept, monkeypatch):
    monkeypatch.setattr(facility_location, "MAX_STORED_POINTS", kept)
    monkeypatch.setattr(facility_location, "TILE_ROWS", 14)  # several tiles
    pool, _ = cloud(labelled)
    distances = cdist(pool.all_embeddings, pool.all_embeddings, "sqeuclidean")
    assert picks("maxherding", pool, 8, sigma=2) == plain_coverage(np.exp(-distances / 4), np.ones(60 + labelled), 8)
    width = np.sort(distances[60:, 60:], axis=1)[:, 1].min() if labelled else 1
    unsure = np.r_[1 - pool.margin, np.zeros(labelled)]
    assert picks("uherding", pool, 8) == plain_coverage(np.exp(-distances / width), unsure, 8)


def test_uherding_is_not_blinded_by_a_labelled_near_duplicate():
    pool, _ = cloud()
    twinned = replace(
        pool, labelled_model_embeddings=torch.cat([pool.labelled_features, pool.labelled_features[:1] + 1e-4])
    )
    assert picks("uherding", twinned) != picks("margin", pool) == picks("uherding", pool, sigma=0.02)


def test_each_probcover_pick_covers_the_most():
    pool, _ = cloud()
    balls = cdist(pool.all_embeddings, pool.all_embeddings) <= 1.2
    covered = balls[60:].any(0)
    for pick in picks("probcover", pool, delta=1.2):
        assert (balls[pick] & ~covered).sum() == (balls[:60] & ~covered).sum(1).max() > 0
        covered |= balls[pick]


def test_the_pure_radius_stays_within_the_gap_between_clusters():
    points = torch.cat([torch.zeros(20, 3), torch.full((20, 3), 0.42)])  # 0.727 apart
    assert pure_radius(points, 2, seeded()) == pytest.approx(0.7)


@pytest.mark.parametrize("name", ["typiclust", "coreset", "maxherding", "probcover", "variance"])
def test_without_labels_distant_blobs_get_one_pick_each(name):
    pool = replace(make_pool("no_labels"), outputs=torch.full((60, 6), 1 / 6), normalise=True, cold_start=True)
    assert sorted(i % 6 for i in picks(name, pool)) == list(range(6))


def test_typiclust_takes_the_densest_item_of_clusters_without_labels():
    pool = make_pool()
    pool = replace(pool, labelled_model_embeddings=pool.features[:2] + 0.1)
    blobs = pool.features.view(10, 6, 6)
    spread = [np.sort(cdist(blobs[:, i], blobs[:, i], "sqeuclidean"))[:, 1:6].sum(1) for i in range(6)]
    assert set(picks("typiclust", pool, 4)) == {6 * int(spread[i].argmin()) + i for i in range(2, 6)}


def test_badge_measures_the_explicit_gradients_and_starts_at_the_largest():
    pool, _ = cloud()
    errors = torch.eye(3)[pool.outputs.argmax(1)] - pool.outputs
    explicit = (errors[:, :, None] * pool.features[:, None]).flatten(1)
    expected = cdist(explicit, explicit, "sqeuclidean")
    np.testing.assert_allclose(GradientEmbeddings.of(pool).distances_to(7), expected[7], atol=1e-5)
    first = int(explicit.norm(dim=1).argmax())
    batches = torch.tensor([make_strategy("badge").select(pool, 2, seeded(s)).tolist() for s in range(600)])
    assert ((batches[:, 0] - 100) // 7 == first).all()
    second = expected[first, (batches[:, 1] - 100) // 7].mean()
    assert second == pytest.approx((expected[first] ** 2).sum() / expected[first].sum(), rel=0.08)


def test_a_linear_head_is_recovered_from_its_outputs():
    pool, head = cloud()
    torch.testing.assert_close(pool.head(pool.features).softmax(1), head(pool.features).softmax(1), atol=1e-4, rtol=0)


def test_bait_is_forward_then_backward_greedy_on_the_trace():
    pool, head = cloud()
    points = pool.all_embeddings.double().numpy()
    q = head(pool.all_embeddings).softmax(1).amax(1).double().numpy()
    fishers = (q * (1 - q))[:, None, None] * points[:, :, None] * points[:, None]

    def trace(rows):
        information = 0.01 * (points**2).mean() * np.eye(4) + fishers[[*rows, *range(60, 65)]].sum(0) / 9
        return np.trace(np.linalg.solve(information, fishers.mean(0)))

    batch = []
    while len(batch) < 8:
        batch.append(min(set(range(60)) - set(batch), key=lambda i: trace([*batch, i])))
    while len(batch) > 4:
        batch.remove(min(batch, key=lambda i: trace(set(batch) - {i})))
    assert picks("bait", pool, 4) == batch


def test_bald_is_the_mutual_information():
    logits = 3 * torch.randn(7, 60, 3, generator=seeded())
    p = logits.softmax(2)
    expected = torch.tensor(entropy(p.mean(0), axis=1) - entropy(p, axis=2).mean(0))
    torch.testing.assert_close(mutual_information(logits), expected, atol=1e-5, rtol=0)
    assert picks("bald", replace(make_pool(), passes=logits)) == top(expected)
    firsts = [
        make_strategy("bald", power=1).select(replace(make_pool(), passes=logits), 1, seeded(s)) for s in range(300)
    ]
    in_proportion = expected @ expected / expected.sum()
    assert abs(expected[(torch.cat(firsts) - 100) // 7].mean() / in_proportion - 1) < 0.06
    with pytest.raises(InputError, match="dropout on"):
        picks("bald", replace(make_pool(), passes=logits[:1].repeat(3, 1, 1)))


def test_dropout_keeps_the_mean_logit():
    pool, head = cloud()
    [(_, logits)] = head.with_dropout(pool.features, 2000, 0.75, seeded())
    assert (logits.mean(0) - head(pool.features)).abs().mean() < 0.2 < logits.std(0).mean()
    ensemble = head.dropout_ensemble(2000, 0.75, seeded())(pool.features).view(60, 2000, 3)
    assert (ensemble.mean(1) - head(pool.features)).abs().mean() < 0.2 < ensemble.std(1).mean()


def test_dropquery_picks_only_items_that_dropout_changes():
    pool, _ = cloud()
    changes = make_strategy("dropquery")._class_changes(pool, seeded())
    assert 6 < (changes > 0).sum() < 60 and (changes[picks("dropquery", pool)] > 0).all()


def test_the_diffusion_is_the_squared_inverse():
    points = torch.nn.functional.normalize(torch.randn(80, 30, generator=seeded()))
    distances = cdist(points, points, "sqeuclidean") + np.diag(np.full(80, np.inf))
    reach = np.sort(distances)[:, 6:7]
    weights = np.exp(-4 * distances / reach) * (distances <= reach)
    weights += weights.T
    inverse = np.linalg.inv(np.eye(80) - 0.99 * weights / np.sqrt(np.outer(weights.sum(0), weights.sum(0))))
    kernel = inverse @ inverse
    expected = kernel / np.sqrt(np.outer(kernel.diagonal(), kernel.diagonal()))
    np.testing.assert_allclose(Graph.of(points).far_kernel, expected, atol=1e-3)


def test_variance_is_greedy_on_the_conditioned_covariance():
    features = torch.randn(65, 30, generator=seeded())
    weights = torch.rand(60, generator=seeded(1))
    prior = GraphKernel.of(features)
    kernel = prior.graph.local_kernel.double().numpy()
    chosen = list(range(60, 65))
    for _ in range(10):
        known = kernel[chosen]
        covariance = (kernel - known.T @ np.linalg.solve(known[:, chosen] + 0.1 * np.eye(len(chosen)), known))[:60, :60]
        scores = covariance**2 @ weights.numpy() / (covariance.diagonal() + 0.1)
        scores[chosen[5:]] = 0
        chosen.append(int(scores.argmax()))
    assert make_strategy("variance").greedy(prior, prior.ids[:60], prior.ids[60:], weights, 10, seeded()) == chosen[5:]
