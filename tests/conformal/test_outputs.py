"""What kind some outputs are is decided once for a call, or said by the caller, or refused."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax

import cpal
from cpal.errors import InputError
from cpal.learners import Prediction

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=60)
LOGITS = RNG.normal(size=(60, 3)) + 2 * np.eye(3)[LABELS]


def test_a_column_from_0_to_1_needs_its_kind():
    column = [0.5, 0.99, 0.01, 0.02]
    with pytest.raises(InputError, match='kind="probabilities"'):
        cpal.select("margin", 1, outputs=column)
    assert cpal.select("margin", 1, outputs=column, kind="probabilities").tolist() == [0]
    assert cpal.select("margin", 1, outputs=column, kind="logits").tolist() == [2]
    assert cpal.select("margin", 1, outputs=[*column, -3]).tolist() == [2]


@pytest.mark.parametrize("name", ["margin", "entropy", "least_confidence", "mclu"])
def test_a_logit_row_that_sums_to_1_is_still_logits(name):
    assert cpal.select(name, 3, outputs=[[2, 0], [1, 0], [0, 1.5]]).tolist() == [1, 2, 0]


@pytest.mark.parametrize("score", ["lac", "aps", "raps", "saps"])
def test_sets_take_every_row_as_the_same_kind(score):
    logits = np.r_[LOGITS, np.eye(3)]
    p = softmax(logits, axis=1)
    expected = cpal.prediction_sets(p[:40], LABELS[:40], p[40:], score=score, plain=True)
    assert torch.equal(cpal.prediction_sets(logits[:40], LABELS[:40], logits[40:], score=score, plain=True), expected)
    with pytest.raises(InputError, match="same kind"):
        cpal.prediction_sets(logits[:40], LABELS[:40], logits[60:], score=score)
    said = cpal.prediction_sets(logits[:40], LABELS[:40], logits[60:], score=score, plain=True, kind="logits")
    assert torch.equal(said, expected[20:])


def test_a_few_unclear_rows_follow_the_other_side():
    for logits, new in [(LOGITS, [[0.5, 0.3, 0.3]]), (LOGITS, [[0.497, 0.3, 0.2]]), (LOGITS[:, 1] - 1, [0.3])]:
        arguments = logits, LABELS % 2, new
        said = cpal.prediction_sets(*arguments, score="lac", kind="logits")
        assert torch.equal(cpal.prediction_sets(*arguments, score="lac"), said)


def test_a_few_rounded_probabilities_are_probabilities():
    rows = [[1, 0, 0], [0, 1, 0], [0.333, 0.333, 0.333]]
    p = softmax(LOGITS, axis=1)
    said = cpal.prediction_sets(p, LABELS, rows, score="lac", kind="probabilities")
    assert torch.equal(cpal.prediction_sets(p, LABELS, rows, score="lac"), said)
    with pytest.raises(InputError, match="same kind"):
        cpal.prediction_sets(LOGITS, LABELS, rows)


def test_one_probability_is_two_classes():
    p = expit(LOGITS[:, 1] - 1)
    labels = LABELS == 1
    both = np.c_[1 - p, p]
    single = cpal.prediction_sets(p[:40], labels[:40], p[40:], kind="probabilities")
    assert torch.equal(single, cpal.prediction_sets(both[:40], labels[:40], both[40:]))


def test_rounded_probabilities_are_never_taken_for_logits():
    rounded = softmax(LOGITS, axis=1).round(1)
    with pytest.raises(InputError, match="looks like probabilities, but its row"):
        cpal.select("entropy", 5, outputs=rounded)
    expected = cpal.select("entropy", 5, outputs=rounded / rounded.sum(1, keepdims=True))
    assert torch.equal(cpal.select("entropy", 5, outputs=rounded, kind="probabilities"), expected)


@pytest.mark.parametrize("kind, message", [("probabilities", "cannot be probabilities"), ("logit", "Did you mean")])
def test_a_wrong_kind_is_refused(kind, message):
    with pytest.raises(InputError, match=message):
        cpal.select("margin", 1, outputs=LOGITS, kind=kind)


def test_passes_may_be_probabilities_and_bald_an_object():
    passes = LOGITS + RNG.normal(size=(5, 60, 3))
    expected = cpal.select("bald", 8, passes=passes)
    assert torch.equal(cpal.select("bald", 8, passes=softmax(passes, axis=2)), expected)
    assert torch.equal(cpal.select(cpal.strategies.Bald(), 8, passes=passes), expected)


def test_passes_that_differ_only_in_the_middle_differ():
    passes = np.zeros((3, 4, 2))
    with pytest.raises(InputError, match="all alike"):
        cpal.select("bald", 1, passes=passes)
    passes[1, 2, 0] = 4
    assert cpal.select("bald", 1, passes=passes).tolist() == [2]


def test_a_learners_decision_values_get_a_softmax_in_every_row():
    class Copying:
        def fit(self, inputs, classes, fits):
            return [self] * len(fits)

        def predict(self, inputs):
            return Prediction(inputs, kind="logits")

    learner = cpal.ActiveLearner(LOGITS, 3, learner=Copying())
    learner.teach([0, 1], [0, 1])
    np.testing.assert_allclose(learner.predict_proba([[1.0, 0, 0]]), softmax([[1, 0, 0]], axis=1))


@pytest.mark.parametrize(
    "form", [np.array, list, torch.tensor, pd.Series, lambda x: np.array(x, dtype="uint8")[:, None]]
)
def test_set_metrics_take_any_form_of_labels(form):
    sets = [[True, False], [True, False], [True, True], [True, False]]
    expected = {"val_e": 0.25, "sin_p": 0.75, "avg_c": 0.625, "empty": 0, "coverage": 0.75, "set_size": 1.25}
    assert cpal.set_metrics(sets, form([0, 0, 1, 1])) == expected


@pytest.mark.parametrize(
    "sets, labels, message",
    [
        (np.ones((4, 2), bool), [0, 0], r"shape \(4,\)"),
        (np.ones((2, 2), bool), [0, 2], "class indices"),
        (np.full((2, 2), 0.3), [0, 1], "True or False"),
        (np.ones((0, 2), bool), [], "shape"),
    ],
)
def test_set_metrics_refuse_what_does_not_fit(sets, labels, message):
    with pytest.raises(InputError, match=message):
        cpal.set_metrics(sets, labels)
