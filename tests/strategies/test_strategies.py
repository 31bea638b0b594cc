import inspect
from dataclasses import replace
from itertools import combinations, pairwise
from typing import get_type_hints

import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf
from scipy.optimize import lsq_linear, minimize
from scipy.spatial.distance import cdist

import cpal
from cpal import loop
from cpal.errors import InputError
from cpal.strategies import STRATEGIES
from cpal.strategies.clustering import Cbd, McluEcbd
from cpal.strategies.cpal_lr import CpalLr
from cpal.strategies.greedy import McluAbd, McluKbd, Sparse
from cpal.strategies.registry import StrategySettings
from cpal.strategies.relaxations import BatchRank, Gbmal, project_on_capped_simplex
from cpal.strategies.simple import Mclu
from cpal.train import CONFIGS
from tests.strategies.pools import make_pool, positions, seeded, top


def settings_of(name):
    return set(inspect.signature(STRATEGIES[name]).parameters)


@pytest.mark.parametrize("name", STRATEGIES)
@pytest.mark.parametrize(
    "case",
    [
        "blobs",
        "decision_values",
        "duplicates",
        "all_alike",
        "one_hot",
        "six_left",
        "four_left",
        "one_left",
        "no_labels",
        "labels_not_given",
    ],
)
def test_contract(name, case, device):
    pool = make_pool(case, device)
    untouched = make_pool(case, device)
    state = torch.get_rng_state()
    picks = STRATEGIES[name]().select(pool, 6, seeded()).tolist()
    [[batch]] = loop.choose(pool, [STRATEGIES[name]()], [6], seed=0)  # which also prepares it, and gets its diagnostics

    assert all(isinstance(key, str) for key in batch.diagnostics)
    assert len(picks) == len(set(picks)) == min(6, len(pool))
    assert set(picks) <= set(pool.ids.tolist())
    assert picks == STRATEGIES[name]().select(pool, 6, seeded()).tolist()
    assert torch.equal(state, torch.get_rng_state())
    for key in [
        "ids",
        "outputs",
        "features",
        "labelled_features",
        "labelled_ids",
        "all_embeddings",
        "probabilities",
        "distances",
        "kernel",
        "margin",
        "entropy",
        "uncertainty",
    ]:
        assert torch.equal(getattr(pool, key), getattr(untouched, key))


@pytest.mark.parametrize("name", STRATEGIES)
def test_its_config_lists_every_setting_at_its_default(name):
    config = OmegaConf.load(CONFIGS / "strategy" / f"{name}.yaml")
    assert set(config) == {"_target_", *settings_of(name)}
    assert instantiate(config) == STRATEGIES[name]()


@pytest.mark.parametrize("name", STRATEGIES)
def test_an_editor_offers_each_of_its_settings(name):
    missing = settings_of(name) - get_type_hints(StrategySettings).keys()
    assert not missing, "Add them to SelectSettings in cpal/strategies/registry.py."


def test_an_editor_offers_no_setting_that_every_strategy_lacks():
    used = {setting for name in STRATEGIES for setting in settings_of(name)}
    assert not get_type_hints(StrategySettings).keys() - used


@pytest.mark.parametrize("name", STRATEGIES)
def test_its_docstring_explains_each_setting_and_has_an_example(name):
    docstring = inspect.getdoc(STRATEGIES[name])
    assert not [setting for setting in settings_of(name) if f"\n    {setting}: " not in docstring]
    assert "\nExample:\n" in docstring


@pytest.mark.parametrize("name", STRATEGIES)
def test_ties_go_by_the_seed_and_not_by_position(name):
    batches = {
        tuple(sorted(STRATEGIES[name]().select(make_pool("all_alike"), 6, seeded(s)).tolist())) for s in range(4)
    }
    assert len(batches) > 1


@pytest.mark.parametrize("eta, lam", [(2.0, 0.3), (10.0, 2.0)])
def test_relevance_is_equation_6(eta, lam):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 4))
    y = rng.random(50)
    distances = cdist(x, x, "sqeuclidean")
    d = np.sort(distances, axis=1)[:, 1:6].sum(1)
    a = np.vstack([np.exp(-distances / eta), np.sqrt(lam) * np.diag(d / d.max())])
    expected = lsq_linear(a, np.r_[y, np.zeros(50)], (0, 1), method="bvls", tol=1e-14).x
    np.testing.assert_allclose(cpal.relevance(x, y, eta=eta, lam=lam, k=5), expected, atol=1e-6)
    np.testing.assert_allclose(cpal.relevance(x, y, eta=eta / 4, lam=lam, k=5, eta_scale=4), expected, atol=1e-6)


def test_a_narrow_kernel_without_penalty_is_margin_sampling():
    assert positions(CpalLr(eta=1e-9, lam=0), make_pool(), 30) == positions(Mclu(), make_pool(), 30)


def test_picks_without_weight_go_by_uncertainty_and_are_counted():
    pool = make_pool()
    wide = CpalLr(eta=1e5, lam=0)
    [[batch]] = loop.choose(pool, [wide], [20], seed=0)
    weighted = int(wide.solution(pool).weights.count_nonzero())
    assert batch.diagnostics["unweighted"] == 20 - weighted > 10
    rest = [i for i in positions(Mclu(), pool, 60) if not wide.solution(pool).weights[i]]
    assert positions(wide, pool, 20)[weighted:] == rest[: 20 - weighted]


@pytest.mark.parametrize("lam", [0, 0.3])
def test_copies_do_not_waste_a_batch(lam):
    pool = make_pool()
    doubled = replace(pool, ids=100 + 7 * torch.arange(120))
    doubled = replace(doubled, outputs=pool.outputs.repeat(2, 1), model_embeddings=pool.features.repeat(2, 1))
    assert positions(CpalLr(lam=lam), doubled, 20) == positions(CpalLr(lam=lam), pool, 20)


def test_a_grid_gives_each_cell_its_own_batch(device):
    cells = [CpalLr(eta_scale=scale, lam=lam) for scale in (0.5, 1, 8) for lam in (0, 0.3, 3)] + [CpalLr(eta=3.0, k=4)]
    for cell, [batch] in zip(cells, loop.choose(make_pool(device=device), cells, [15], seed=0), strict=True):
        [[alone]] = loop.choose(make_pool(device=device), [cell], [15], seed=0)
        assert torch.equal(batch.ids, alone.ids)
        assert batch.diagnostics["eta"] == alone.diagnostics["eta"] and batch.diagnostics["residual"] <= 1e-9


def test_a_strategy_that_repeats_an_item_is_refused():
    class Repeats:
        def select(self, pool, size, rng):
            return pool.ids[:1].repeat(size)

    with pytest.raises(InputError, match="distinct"):
        loop.choose(make_pool(), [Repeats()], [3], seed=0)


def test_mclu_ignores_an_offset_of_each_row():
    pool = make_pool("decision_values")
    shifted = replace(pool, outputs=pool.outputs.double() - torch.arange(60)[:, None])
    assert positions(Mclu(), shifted) == positions(Mclu(), pool) == top(-pool.margin)


@pytest.mark.parametrize("strategy", [Cbd(), McluEcbd(shortlist=10), McluAbd(rho=0), McluKbd(rho=0)])
def test_distant_blobs_get_one_pick_each(strategy):
    assert sorted(i % 6 for i in positions(strategy, make_pool())) == list(range(6))


def test_cbd_takes_the_middle_of_each_blob():
    blobs = make_pool().embeddings.view(10, 6, 6)
    middles = 6 * (blobs - blobs.mean(0)).norm(dim=2).argmin(0) + torch.arange(6)
    assert set(positions(Cbd(), make_pool())) == set(middles.tolist())


@pytest.mark.parametrize("strategy", [McluEcbd(shortlist=1), McluAbd(rho=1), McluKbd(rho=1)])
def test_without_diversity_it_is_mclu(strategy):
    assert positions(strategy, make_pool()) == positions(Mclu(), make_pool())


def test_abd_follows_equation_4():
    pool = make_pool()
    confidence = (pool.margin / pool.margin.max()).numpy()
    cosine = abs(1 - cdist(pool.embeddings, pool.embeddings, "cosine"))
    batch = [int(confidence.argmin())]
    while len(batch) < 9:
        batch.append(min(set(range(60)) - set(batch), key=lambda i: 0.6 * confidence[i] + 0.4 * cosine[i, batch].max()))
    assert positions(McluAbd(), pool, 9) == batch


def test_sparse_with_no_overlap_takes_the_least_sure():
    confidence = torch.rand(20, generator=seeded()).double()
    assert Sparse()._greedy_picks(confidence, torch.eye(20).double(), 6) == top(-confidence)


def test_sparse_moves_on_from_what_it_has_explained():
    similarity = torch.block_diag(torch.ones(2, 2), torch.ones(1, 1)).double()
    assert Sparse()._greedy_picks(torch.tensor([0.0, 0.0, 0.5]).double(), similarity, 3) == [0, 2, 1]


@pytest.mark.parametrize("strategy", [Gbmal(lam=1e-9), BatchRank(lam=1e9)])
def test_without_diversity_it_is_entropy(strategy):
    assert set(positions(strategy, make_pool())) == set(top(make_pool().entropy))


def test_the_projection_agrees_with_bisection():
    for total in (1, 7, 30):
        values = 2 * torch.randn(30, generator=seeded(total)).double()
        low = -20.0
        high = 20.0
        for _ in range(60):
            level = (low + high) / 2
            if (values - level).clamp(0, 1).sum() > total:
                low = level
            else:
                high = level
        torch.testing.assert_close(project_on_capped_simplex(values, total), (values - level).clamp(0, 1))


def test_gbmal_climbs_to_the_optimum():
    pool = make_pool()
    h = pool.entropy.numpy()
    k = pool.kernel.numpy()

    def loss(w):
        return w @ k @ w / 2 - h @ w

    losses = [loss(Gbmal(steps=steps)._weights(pool, 6).numpy()) for steps in (1, 5, 50, 500, 5000)]
    budget = {"type": "eq", "fun": lambda w: w.sum() - 6}
    best = minimize(loss, np.full(60, 0.1), jac=lambda w: k @ w - h, bounds=[(0, 1)] * 60, constraints=budget)
    assert all(after <= before for before, after in pairwise(losses))
    assert losses[-1] == pytest.approx(best.fun, abs=1e-3)


def test_batchrank_is_no_worse_than_its_relaxation():
    pool = make_pool("ten")
    distances = cdist(pool.embeddings, pool.embeddings)
    gains = distances / distances.max() + 2 * np.diag(pool.entropy)
    values = {batch: gains[np.ix_(batch, batch)].sum() for batch in combinations(range(10), 3)}
    found = positions(BatchRank(), pool, 3)
    relaxed = np.argsort(-gains.sum(0))[:3]
    assert values[tuple(sorted(found))] >= max(values[tuple(sorted(relaxed))], np.median(list(values.values())))


def test_entropy_of_decision_values_ignores_their_scale():
    pool = make_pool("decision_values")
    scaled = replace(pool, outputs=64 * pool.outputs, calibration=(64 * pool.calibration[0], pool.calibration[1]))
    torch.testing.assert_close(scaled.entropy, pool.entropy)
