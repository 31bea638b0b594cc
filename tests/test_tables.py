"""Tables work as people have them, and pixels and embeddings are left alone."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from cpal import ActiveLearner, load_model
from cpal.learners.graph import GraphLearner, GraphModel
from cpal.learners.logistic import LogisticModel
from cpal.numerics.graph import Graph
from cpal.numerics.scaling import Scaling, scalings
from cpal.numerics.sentinels import Bounds, ColumnStatistics

RNG = np.random.default_rng(0)
ROWS = 400
POOL = 300
CLASSES = np.arange(ROWS) % 3
BLOBS = RNG.normal(size=(ROWS, 6)) + 3 * np.eye(3).repeat(2, 1)[CLASSES]
AGE = RNG.uniform(18, 80, ROWS)
INCOME = RNG.lognormal(10.7, 0.5, ROWS)
HEAVY = RNG.lognormal(0, 3, ROWS)
TIME = 1.7e9 + RNG.uniform(0, 1e7, ROWS)
FLAGS = RNG.random((ROWS, 6)) < 0.05
ORDER = RNG.permutation(1797)
PIXELS, DIGITS = (each[ORDER[:ROWS]] for each in load_digits(return_X_y=True))
HOLES = np.random.default_rng(1).random(PIXELS.shape) < 0.02


def with_cells(table, rows, columns, value):
    table = table.copy()
    table[rows, columns] = value
    return table


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def taught(table, labels, rounds=3, **settings):
    learner = ActiveLearner(table[:POOL], int(labels.max()) + 1, **settings)
    for _ in range(rounds):
        ids = learner.query(10)
        learner.teach(ids, labels[ids].astype(int))
    return learner


def accuracy(table, labels, rounds=3, **settings):
    return (taught(table, labels, rounds, **settings).predict(table[POOL:]) == labels[POOL:]).mean()


UNSCALED = BLOBS * 10.0 ** np.array([3, -2, 0, 5, 1, -4])
SENSORS = RNG.normal(500, 100, (ROWS, 30))
DAYS = RNG.choice([0, 1, 2, 3, 4, 365, 730], ROWS)
TABLES = {
    "unscaled columns": (UNSCALED, CLASSES),
    "age beside income": (np.c_[AGE, INCOME], AGE > 50),
    "a flag beside amounts": (np.c_[CLASSES == 0, AGE, INCOME], CLASSES == 0),
    "a flag beside sixty amounts": (np.c_[CLASSES == 0, np.outer(AGE, RNG.uniform(1, 2, 60))], CLASSES == 0),
    "an id and a time": (np.c_[np.arange(ROWS), BLOBS, TIME], CLASSES),
    "a datetime": (pd.DataFrame(BLOBS).assign(seen=pd.to_datetime(TIME, unit="s"), flag=FLAGS[:, 0]), CLASSES),
    "one huge cell": (with_cells(BLOBS, 3, 1, 1e30), CLASSES),
    "a sentinel in a fifth": (with_cells(UNSCALED, slice(0, None, 5), 2, -9999999), CLASSES),
    "sentinels in every column": (with_cells(BLOBS, np.arange(ROWS), np.arange(ROWS) // 3 % 6, -9999999), CLASSES),
    "a sentinel in new rows alone": (with_cells(BLOBS, slice(POOL, None), 0, 1e300), CLASSES),
    "a sentinel that tells the class": (with_cells(AGE[:, None], CLASSES == 0, 0, -999), CLASSES == 0),
    "small codes in every column": (with_cells(BLOBS / 5, np.arange(ROWS), np.arange(ROWS) // 3 % 6, -9), CLASSES),
    "four codes": (with_cells(BLOBS, slice(0, None, 5), 2, np.resize([9996, 9997, 9998, 9999], 80)), CLASSES),
    "far values that are real": (np.c_[DAYS, AGE / 80], DAYS == 730),
    "wide, in two units": (np.c_[SENSORS, np.maximum(np.tile(BLOBS, 5) - 1, 0)], CLASSES),
    "a heavy tail": (HEAVY[:, None], HEAVY > 1),
    "constant columns": (np.c_[UNSCALED, np.full((ROWS, 60), 1e300)], CLASSES),
    "a large offset": (BLOBS + 1.7e9, CLASSES),
    "huge values": (BLOBS * 1e25, CLASSES),
    "one column": (TIME[:, None], np.median(TIME) < TIME),
    "scales that mean something": (np.c_[12 * CLASSES + AGE / 20, RNG.normal(size=(ROWS, 30))], CLASSES),
}


@pytest.mark.parametrize("learner", ["graph", "logistic"])
@pytest.mark.parametrize("name", TABLES)
def test_a_table_works_as_it_is(name, learner):
    assert accuracy(*TABLES[name], learner=learner) >= 0.93


@pytest.mark.parametrize("name", ["a sentinel in a fifth", "a large offset"])
def test_a_table_that_is_larger_than_the_graph(name):
    assert accuracy(*TABLES[name], learner=GraphLearner(working_set=50)) >= 0.93


@pytest.mark.parametrize("learner", ["graph", "logistic"])
def test_a_table_on_a_gpu(cuda, learner):
    table, labels = TABLES["a sentinel in a fifth"]
    assert accuracy(torch.tensor(table, device=cuda), labels, rounds=2, learner=learner) >= 0.93


@pytest.mark.parametrize("strategy", ["variance", "badge", "typiclust"])
@pytest.mark.parametrize("learner", ["graph", "logistic"])
def test_the_first_batch_is_not_chosen_by_the_widest_column(learner, strategy):
    table = np.c_[BLOBS, TIME]
    picks = [ActiveLearner(table, 3, seed, learner=learner, strategy=strategy).query(3) for seed in range(3)]
    assert all(set(CLASSES[ids]) == {0, 1, 2} for ids in picks)


@pytest.mark.parametrize("learner", ["graph", "logistic"])
@pytest.mark.parametrize("other", [AGE, INCOME], ids=["one scale", "two scales"])
def test_a_real_value_beyond_the_pool_stays_large(learner, other):
    active = taught(np.c_[AGE[::-1], other], AGE[::-1] > 60, learner=learner)
    assert active.predict([[amount, other.mean()] for amount in (200, 2500, 20_000)]).tolist() == [1, 1, 1]


def test_a_rare_flag_among_many_measurements_gets_a_view():
    table = torch.tensor(np.c_[SENSORS, SENSORS[::-1], np.arange(ROWS) < 9])
    assert max(scaling(table)[:, -1].max() for scaling in scalings(table)) > 2


def test_mostly_identical_rows():
    assert accuracy(FLAGS, FLAGS[:, 0]) == 1
    rows = torch.eye(3)[(torch.arange(600) % 50).clamp(max=2)]
    graph = Graph.of(rows)
    assert len(graph.nodes) == 3
    assert torch.equal(graph.nodes[graph.node_of], rows)


@pytest.mark.parametrize("learner", ["graph", "logistic"])
def test_wholly_identical_rows_get_the_commonest_label(learner):
    active = ActiveLearner(np.full((200, 3), 1.7e9), 2, learner=learner)
    active.teach(active.query(4), [1, 1, 0, 1])
    assert active.predict().tolist() == [1] * 200


@pytest.mark.parametrize(
    "table", [np.c_[PIXELS, TIME], with_cells(PIXELS, slice(0, None, 5), 20, -9999999), np.where(HOLES, 99, PIXELS)]
)
def test_pixels_with_a_time_or_a_sentinel(table):
    assert accuracy(table, DIGITS) >= accuracy(PIXELS, DIGITS) - 0.05


@pytest.mark.parametrize("code", [1e4, -7777])
@pytest.mark.parametrize("first_row", [0, POOL], ids=["everywhere", "in new rows alone"])
def test_a_sentinel_may_have_any_digits(code, first_row):
    table = np.where(HOLES & (np.arange(ROWS) >= first_row)[:, None], code, 15 * PIXELS)
    assert accuracy(table, DIGITS) >= accuracy(PIXELS, DIGITS) - 0.05


def test_principal_components_keep_their_scales():
    scores = torch.tensor(PCA(30, random_state=0).fit_transform(PIXELS))
    ratios = scalings(scores)[0](scores).std(0) / scores.std(0)
    torch.testing.assert_close(ratios, ratios.mean().expand(30), rtol=1e-4, atol=0)


def test_a_table_that_is_sorted_by_width_is_not_taken_for_principal_components():
    table = torch.tensor(np.c_[BLOBS, BLOBS] * np.geomspace(100, 1, 12))
    torch.testing.assert_close(scalings(table)[0](table).std(0, correction=0), torch.ones(12))


@pytest.mark.parametrize("rows", [3, 10, 40, ROWS])
def test_pixels_and_embeddings_pass_unchanged(rows):
    centred = PIXELS - PIXELS.mean(0)
    rectified = np.maximum(centred @ np.random.default_rng(0).normal(size=(64, 128)) - 20, 0)
    even_light = (PIXELS - PIXELS.mean(1, keepdims=True)) / PIXELS.std(1, keepdims=True)
    for form in (PIXELS, 16 * PIXELS, centred, unit(PIXELS), unit(centred), even_light, rectified):
        features = torch.tensor(form).float()
        [scaling] = scalings(features[:rows])
        assert torch.equal(scaling(features), features)


def test_a_wide_layer_of_uneven_relu_units_passes_unchanged():
    rng = np.random.default_rng(0)
    units = torch.tensor(np.maximum(rng.normal(-0.5, 1, (ROWS, 512)), 0) * rng.lognormal(0, 0.7, 512)).float()
    [scaling] = scalings(units)
    assert torch.equal(scaling(units), units)


def test_the_statistics_of_columns_leave_sentinels_out():
    values = AGE[:101]
    columns = ColumnStatistics.of(torch.tensor(np.c_[np.r_[values, [-999] * 150, 1e30], np.arange(252) < 9]))
    deviations = np.sort(np.abs(values - np.median(values)))[1:]
    assert columns.bounds.centre.tolist() == [np.median(values), 0]
    assert columns.deviation.tolist() == [deviations[49], 1]
    assert columns.has_sentinels.tolist() == [True, False]


def test_the_units_of_columns_do_not_matter():
    table = torch.tensor(UNSCALED)
    converted = table * torch.tensor([7.0, 1e-3, 1e4, 1, 2, 5]) + 100
    standard = scalings(table)[0](table)
    torch.testing.assert_close(scalings(converted)[0](converted), standard, atol=1e-4, rtol=0)
    torch.testing.assert_close(standard.std(0, correction=0), torch.ones(6))


def test_a_rare_flag_of_a_long_table_is_kept():
    rows = torch.arange(20_000.0)
    table = torch.stack([rows, rows % 7, rows == 1], dim=1)
    assert scalings(table)[0](table)[:2, 2].tolist() == pytest.approx([0, 3], abs=0.1)


def test_a_scaling_follows_its_formula():
    one = torch.ones(1, dtype=torch.float64)
    bounds = Bounds(centre=10 * one, limit=100 * one, edges=torch.stack([4 * one, 16 * one]), codes=777 * one)
    scaling = Scaling(bounds, weights=0.5 * one, knee=3 * one, flags=2 * one)
    edge = 1.5 * np.arcsinh(2)
    scaled = scaling(torch.tensor([[16.0], [-999], [777], [500]]))
    np.testing.assert_allclose(scaled, [[edge, 0], [0, -2], [0, 2], [edge, 2]], rtol=1e-6)


@pytest.mark.parametrize("learner, kind", [("graph", GraphModel), ("logistic", LogisticModel)])
def test_a_job_and_its_saved_model(run, tmp_path, learner, kind):
    table = np.c_[with_cells(BLOBS + 1.7e9, slice(0, None, 5), 2, -9999999), TIME]
    np.savez(tmp_path / "table.npz", features=table[:POOL], labels=CLASSES[:POOL])
    run("data=arrays", f"data.root={tmp_path / 'table.npz'}", f"learner={learner}", "trials=1", "budgets=[20]")
    model = load_model(tmp_path / "run" / "model.pt")
    assert isinstance(model.model, kind)
    assert np.mean(np.array(model.predict(table[POOL:]), int) == CLASSES[POOL:]) >= 0.93
