import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import cpal
from cpal import ActiveLearner
from cpal.errors import InputError
from cpal.learners.graph import GraphLearner
from cpal.learners.mixture import left_out_scores
from cpal.learners.scikit import Scikit
from cpal.strategies import STRATEGIES

ORDER = np.random.default_rng(0).permutation(1797)
X, Y = (each[ORDER] for each in load_digits(return_X_y=True))


def rounds(learner, labels, count=3, size=10):
    for _ in range(count):
        ids = learner.query(size)
        learner.teach(ids, labels[ids])
    return learner


def accuracy(learner, features=X[1200:], labels=Y[1200:]):
    return (learner.predict(features) == labels).mean()


def test_a_restarted_learner_is_like_a_new_one_and_leaves_the_first_alone():
    first = ActiveLearner(X[:200], 10, seed=3)
    sample = first.calibration_sample(20)
    first.teach(sample, Y[sample])
    before = rounds(first, Y).predict_proba()
    restarted = rounds(first.restarted(11), Y)
    new = rounds(ActiveLearner(X[:200], 11, seed=3), Y)
    assert restarted.labels == new.labels
    np.testing.assert_array_equal(restarted.predict_proba(), new.predict_proba())
    np.testing.assert_array_equal(first.predict_proba(), before)


def test_it_beats_random_labels_and_a_logistic_head(device):
    learner = rounds(ActiveLearner(torch.tensor(X[:800], device=device), 10), Y)
    plain = rounds(ActiveLearner(X[:800], 10, learner="logistic", strategy="random"), Y)
    assert accuracy(learner) > 0.9 > accuracy(plain) + 0.1 and learner.model().graph_share > 0.3
    p = learner.predict_proba(X[1200:])
    assert np.allclose(p.sum(1), 1) and abs(p.max(1).mean() - accuracy(learner)) < 0.15


def test_the_graph_is_turned_down_where_neighbours_mislead():
    rng, labels = np.random.default_rng(0), np.arange(600) % 10
    scenes = rng.normal(size=(60, 100)).repeat(10, axis=0)  # each holds all ten classes
    features = scenes + 0.4 * rng.normal(size=(10, 100))[labels] + 0.8 * rng.normal(size=(600, 100))
    learner = rounds(ActiveLearner(features, 10), labels, 4, 50)
    assert learner.model().graph_share < 0.15 and accuracy(learner, features, labels) > 0.9


def test_whitening_finds_classes_under_a_larger_variation():
    rng, labels = np.random.default_rng(0), np.arange(500) % 5
    lighting = 2 * rng.normal(size=(500, 8)) @ rng.normal(size=(8, 100))
    features = lighting + rng.normal(size=(5, 100))[labels] + 0.3 * rng.normal(size=(500, 100))
    assert accuracy(rounds(ActiveLearner(features[:400], 5), labels, 2), features[400:], labels[400:]) > 0.95


def test_left_out_scores_equal_refitting():
    points = torch.randn(12, 4, generator=torch.Generator().manual_seed(0)).double()
    kernel, targets = (-torch.cdist(points, points)).exp(), torch.eye(3).repeat(4, 1).double()
    refitted = kernel[0, 1:] @ torch.linalg.solve(kernel[1:, 1:] + 0.03 * torch.eye(11), targets[1:])
    torch.testing.assert_close(left_out_scores(kernel, targets)[0], refitted)


def test_the_logistic_head_agrees_with_scikit_learn():
    learner = ActiveLearner(X[:200], 11, learner="logistic")  # one class has no label
    learner.teach(range(60), Y[:60])
    points = learner.model().feature_map(learner.features).double()
    expected = LogisticRegression(alpha=0.01, tol=1e-10, max_iter=5000).fit(points[:60], Y[:60]).predict_proba(points)
    np.testing.assert_allclose(learner.predict_proba(), np.pad(expected, ((0, 0), (0, 1))), atol=3e-3)


@pytest.mark.parametrize("burst, noise", [(3, 0.2), (10, 0.0), (30, 0.2), (30, 2.0)])
def test_bursts_of_near_duplicates_do_not_waste_labels(burst, noise):
    origins = np.arange(900) // burst
    features = X[origins] + noise * np.random.default_rng(0).normal(size=(900, 64))
    learner = rounds(ActiveLearner(features, 10), Y[origins])
    assert len({origins[i] for i in learner.labels}) >= (30 if noise < 1 else 28)  # at random, 19 of 30 bursts
    assert accuracy(learner) > accuracy(rounds(ActiveLearner(X[: 900 // burst], 10), Y)) - 0.06


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_goes_from_no_labels_to_all(strategy):
    learner = rounds(ActiveLearner(X[:26], 10, strategy=strategy), Y, count=4)
    assert learner.labels == dict(enumerate(Y[:26]))


@pytest.mark.parametrize("features", [X[:1], X[:2], np.ones((9, 3)), X[:40, 20:21], X[:40, 20:22], 1e-12 * X[:40]])
def test_tiny_and_flat_pools(features):
    learner = rounds(ActiveLearner(features, 10), Y, size=4)
    assert np.isfinite(learner.predict_proba()).all() and set(learner.predict()) <= set(learner.labels.values())


def test_labels_come_in_any_order_and_can_be_corrected():
    names = np.array(list("abcdefghij"))
    at_once, in_pieces = ActiveLearner(X[:200], names), ActiveLearner(X[:200], list(names))
    at_once.teach(np.arange(30), names[Y[:30]])
    in_pieces.teach([3, 29], ["a", "a"])
    in_pieces.query(5)
    for i in reversed(range(30)):
        in_pieces.teach(i, names[Y[i]])
    assert np.array_equal(at_once.predict_proba(), in_pieces.predict_proba())
    assert np.array_equal(at_once.query(5), in_pieces.query(5))
    assert not set(at_once.query(5)) & set(at_once.query(5, exclude=at_once.query(5)))
    assert at_once.predict(X[:3]).tolist() == names[Y[:3]].tolist()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda a: a.teach([50, 51], [1, 10]), "10 is not a class"),
        (lambda a: a.teach([50], [np.nan]), "not a class"),
        (lambda a: a.teach([50], [[1]]), "not a class"),
        (lambda a: a.teach([50, 100], [1, 1]), "no item 100"),
        (lambda a: a.teach([-1], [1]), "no item -1"),
        (lambda a: a.teach([0.5], [1]), "row numbers"),
        (lambda a: a.teach([50, 50], [1, 2]), "two different"),
        (lambda a: a.teach([50, 51], [1]), "2 ids but 1"),
        (lambda a: a.query(-1), "whole number"),
        (lambda a: a.predict(X[:2, :5]), "64 columns"),
        (lambda a: a.predict(X[:2] * np.nan), "NaN"),
        (lambda a: a.calibration_sample(9), "before any query"),
        (lambda a: a.prediction_sets(X[:2]), "need calibration_sample"),
        (lambda a: ActiveLearner(X, ["a", "a"]), "distinct"),
        (lambda a: ActiveLearner(X, 10).predict(X), "Nothing has been taught"),
        (lambda a: ActiveLearner.load(__file__), "not a saved"),
    ],
)
def test_bad_input_changes_nothing(call, message):
    learner = rounds(ActiveLearner(X[:100], 10), Y, 1)
    labels, batch = learner.labels, learner.query(5)
    with pytest.raises(InputError, match=message):
        call(learner)
    assert learner.labels == labels and np.array_equal(learner.query(5), batch)


def test_the_calibration_sample_touches_nothing_and_is_scored_like_new_items():
    learner = ActiveLearner(X[:300], 10)
    held = learner.calibration_sample(50)
    rounds(learner, Y)
    with pytest.raises(InputError, match="50 items"):
        learner.prediction_sets(X[:5])
    learner.teach(held, Y[held])
    rest = np.setdiff1d(np.arange(300), held)
    without = rounds(ActiveLearner(X[rest], 10), Y[rest])
    assert set(learner.labels) - set(held) == set(rest[list(without.labels)])
    np.testing.assert_allclose(learner.predict_proba()[held], without.predict_proba(X[held]), atol=1e-4)


def test_sets_cover_held_out_items_after_active_rounds():
    errors = []
    for seed in range(200):
        rows = np.random.default_rng(seed).permutation(1797)[:160]
        features, labels = X[rows, 20:44], Y[rows]
        learner = ActiveLearner(features[:99], 10, seed)
        held = learner.calibration_sample(39)
        learner.teach(held, labels[held])
        sets = rounds(learner, labels, 2).prediction_sets(features[99:], epsilon=0.1)
        errors.append(1 - sets[np.arange(61), labels[99:]].mean())
    assert abs(np.mean(errors) - 0.1) < 3 * np.std(errors) / 200**0.5


@pytest.mark.filterwarnings("ignore:These sets")
def test_cross_conformal_labels_also_train():
    split, cross = ActiveLearner(X[:400], 10), ActiveLearner(X[:400], 10, folds=5)
    for learner in (split, cross):
        held = learner.calibration_sample(150)
        learner.teach(held, Y[held])
        rounds(learner, Y, 1)
    assert accuracy(cross) > accuracy(split) + 0.05
    assert cross.prediction_sets(X[1200:], 0.05)[np.arange(597), Y[1200:]].mean() > 0.9


def test_self_training_does_not_sway_a_small_pool():
    learner = rounds(ActiveLearner(X[:100], 10), Y)
    plain = replace(learner.model(), discriminant=None).predict(torch.tensor(X[1200:])).outputs
    np.testing.assert_allclose(learner.predict_proba(X[1200:]), plain, atol=0.01)


@pytest.mark.parametrize("nodes", [200, 400])
def test_a_pool_larger_than_the_graph(monkeypatch, nodes):
    monkeypatch.setattr("cpal.active.rounds.MAX_CANDIDATES", 500)
    assert accuracy(rounds(ActiveLearner(X[:1200], 10, learner=GraphLearner(working_set=nodes)), Y, 4)) > 0.85


def test_it_goes_on_alike_after_saving(tmp_path):
    learner = ActiveLearner(X[:200], [f"digit {i}" for i in range(10)], seed=4, strategy=STRATEGIES["bald"](rate=0.2))
    names = np.array(learner.classes)[Y]
    held = learner.calibration_sample(30)
    learner.teach(held, names[held])
    rounds(learner, names, 2).save(tmp_path / "learner.pt")
    loaded = ActiveLearner.load(tmp_path / "learner.pt")
    assert loaded.labels == learner.labels and np.array_equal(loaded.query(5), learner.query(5))
    assert np.array_equal(loaded.prediction_sets(X[1700:], score="aps"), learner.prediction_sets(X[1700:], score="aps"))

    own = Scikit(LogisticRegression())
    rounds(ActiveLearner(X[:50], 10, learner=own), Y, 2).save(tmp_path / "own.pt")
    with pytest.raises(InputError, match="learner of your own"):
        ActiveLearner.load(tmp_path / "own.pt")
    assert len(ActiveLearner.load(tmp_path / "own.pt", learner=own).labels) == 20


@pytest.mark.parametrize(
    "ids, labels",
    [
        ([5, 2], {2: 8, 5: 7}),
        ({2, 5}, {np.int64(2): 8, 5: torch.tensor(7), 9: 1}),
        ({5: 7, 2: 8}.keys(), {5: 7, 2: 8}.values()),
        ([5, 2], pd.Series([7, 8], index=[5, 2])),
        ([5, 2], pd.Series([7, 8])),
        ([5, 2], pd.DataFrame([7, 8])),
    ],
)
def test_labels_reach_their_own_ids(ids, labels):
    learner = ActiveLearner(X[:20], 10)
    learner.teach(ids, labels)
    assert learner.labels == {2: 8, 5: 7}


@pytest.mark.parametrize(
    "ids, labels, message",
    [
        ([5, 2], {0: 7, 1: 8}, "every id"),
        ({5, 2}, [7, 8], "no order"),
        ([5, 2], {7, 8}, "no order"),
        ([5, 2], pd.DataFrame([[7, 8], [7, 8]]), "single column"),
        ([5, 2], pd.Series([8, 7], index=[2, 5]), "another order"),
    ],
)
def test_labels_that_could_reach_other_ids_are_refused(ids, labels, message):
    with pytest.raises(InputError, match=message):
        ActiveLearner(X[:20], 10).teach(ids, labels)


def test_a_damaged_file_never_loads_with_other_labels(tmp_path):
    learner, path = ActiveLearner(X[:300, :4], 10), tmp_path / "learner.pt"
    learner.teach(range(89), Y[:89])
    learner.save(path)
    whole = path.read_bytes()
    for start in range(0, len(whole) - 1024, 512):
        path.write_bytes(whole[:start] + bytes(1024) + whole[start + 1024 :])
        with pytest.raises(InputError, match="damaged"):
            ActiveLearner.load(path)


def test_a_shuffled_frames_labels_go_by_position():
    frame = pd.DataFrame(X[:20]).assign(label=Y[:20]).sample(frac=1, random_state=0)
    learner = ActiveLearner(frame.drop(columns="label"), 10)
    learner.teach(range(20), frame["label"])
    assert list(learner.labels.values()) == frame["label"].tolist()


def test_a_scikit_learn_classifier_is_a_learner():
    learner = ActiveLearner(X[:200] / 16, 10, learner=LogisticRegression())
    learner.teach(range(50), Y[:50])
    assert (learner.predict() == LogisticRegression().fit(X[:50] / 16, Y[:50]).predict(X[:200] / 16)).all()


@pytest.mark.parametrize("folds", [0, 3])
def test_a_sample_that_steers_makes_cpal_lr_conformal_and_its_coverage_measured(tmp_path, folds):
    def started(**settings):
        learner = ActiveLearner(X[:300], 10, learner="logistic", strategy="cpal_lr", folds=folds, **settings)
        held = learner.calibration_sample(49)
        learner.teach(held, Y[held])
        first = np.setdiff1d(np.arange(40), held)
        learner.teach(first, Y[first])
        return learner, held, first

    learner, held, first = started(steer=True)
    picks = learner.query(20)
    assert set(picks) != set(started()[0].query(20))
    if not folds:
        seen = learner.own_prediction()
        rest = np.setdiff1d(np.arange(300), np.r_[held, first])
        known = {"outputs": seen.outputs[rest], "embeddings": seen.embeddings[rest]}
        expected = cpal.select("cpal_lr", 20, **known, calibration=(seen.outputs[held], Y[held]))
        assert np.array_equal(picks, rest[expected])

    learner.save(tmp_path / "learner.pt")
    loaded = ActiveLearner.load(tmp_path / "learner.pt")
    assert np.array_equal(loaded.query(20), picks)
    assert not loaded.guaranteed and not loaded.predictor().guaranteed
    with pytest.warns(UserWarning, match="coverage is measured") as caught:
        loaded.prediction_sets(X[1700:])
    assert caught[0].filename == __file__


def test_a_sample_must_be_drawn_and_labelled_before_it_steers():
    learner = ActiveLearner(X[:100], 10, steer=True)
    for call in (lambda: learner.query(5), lambda: learner.teach([0], [0])):
        with pytest.raises(InputError, match="steer=True needs calibration_sample"):
            call()
    learner.calibration_sample(19)
    with pytest.raises(InputError, match="19 items of the calibration sample"):
        learner.query(5)


def test_a_saved_model_matches_a_frames_columns_by_name_and_keeps_its_labels(tmp_path):
    frame = pd.DataFrame(X[:100, 20:30], columns=list("abcdefghij"))
    learner = rounds(ActiveLearner(frame, 10), Y)
    predictor = learner.predictor()
    expected = learner.predict().tolist()
    learner.teach(range(100), [0] * 100)
    predictor.save(tmp_path / "model.pt")
    assert cpal.load_model(tmp_path / "model.pt").predict(frame[frame.columns[::-1]]) == expected


def test_it_can_be_pickled_and_its_predictor_holds_no_graph():
    learner = rounds(ActiveLearner(X[:600], 10), Y)
    assert np.array_equal(pickle.loads(pickle.dumps(learner)).query(5), learner.query(5))
    assert len(pickle.dumps(learner.predictor())) < 600 * 600 * 4


def test_another_learner_can_take_over_the_labels(tmp_path):
    learner = rounds(ActiveLearner(X[:100], 10), Y)
    expected = ActiveLearner(X[:100], 10, learner="logistic")
    expected.teach(learner.labels)
    learner.predict()
    learner.learner = "logistic"
    learner.predictor().save(tmp_path / "model.pt")
    assert np.array_equal(cpal.load_model(tmp_path / "model.pt").outputs(X[:100]), expected.predict_proba())
    with pytest.raises(InputError, match=r"Use cpal\.load_model"):
        ActiveLearner.load(tmp_path / "model.pt")


def test_nothing_is_guaranteed_without_a_sample():
    learner = rounds(ActiveLearner(X[:100], 10), Y, 1)
    assert not learner.guaranteed and not learner.predictor().guaranteed and "no calibration sample" in learner.caveat


@pytest.mark.parametrize("classes", [[0, 1], [1, 0], ["even", "odd"]])
def test_a_predictors_sets_are_measured_by_their_names(classes):
    names = np.array(classes)[Y % 2]
    learner = ActiveLearner(X[:300], classes, learner="logistic")
    held = learner.calibration_sample(99)
    learner.teach(held, names[held])
    rounds(learner, names, 1)
    for epsilon in (0.001, 0.1):  # at the first, every set is as long as a row of a mask
        expected = cpal.set_metrics(learner.prediction_sets(X[1500:], epsilon), Y[1500:] % 2)
        named = learner.predictor().prediction_sets(X[1500:], epsilon)
        with pytest.raises(InputError, match="pass classes="):
            cpal.set_metrics(named, Y[1500:] % 2)
        assert cpal.set_metrics(named, names[1500:], classes=classes) == expected


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 1), (1, 8, 8)])
def test_images_come_in_any_usual_layout(shape):
    learner = rounds(ActiveLearner(X[:100].reshape(-1, *shape), 10), Y)
    assert learner.features.shape == (100, 1, 8, 8)
    assert np.array_equal(
        learner.predict(X[1700:].reshape(-1, *shape)), rounds(ActiveLearner(X[:100], 10), Y).predict(X[1700:])
    )
