import math

import numpy as np
import pytest
import torch
from scipy.stats import kstest

import cpal
from cpal.conformal.pvalues import uncertainty
from cpal.conformal.scores import margin, nonconformity
from cpal.errors import InputError


def classifier(rng, n, tied):
    labels = rng.integers(5, size=n)
    logits = rng.normal(size=(n, 5)) + 2 * np.eye(5)[labels]
    outputs = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    return (outputs * 2).round() / 2 if tied else outputs, labels


@pytest.mark.parametrize("gamma", [0, 0.3, 0.5, 1])
def test_scores_are_equation_10(gamma):
    outputs, _ = classifier(np.random.default_rng(0), 30, tied=True)
    expected = [[-gamma * o[q] + (1 - gamma) * np.delete(o, q).max() for q in range(5)] for o in outputs]
    np.testing.assert_allclose(nonconformity(torch.tensor(outputs), gamma), expected)


def test_p_values_count_ties_and_the_item_itself(device):
    rng = np.random.default_rng(0)
    calibration, scores = rng.integers(8, size=50), rng.integers(-1, 9, size=(20, 4))
    expected = ((calibration >= scores[..., None]).sum(-1) + 1) / 51
    np.testing.assert_array_equal(cpal.p_values(calibration, torch.tensor(scores, device=device)).cpu(), expected)


def test_smoothed_p_values_are_uniform_under_heavy_ties():
    # Given the bag of scores, each one is equally likely to be the new item's.
    bag, smoothing = np.array([0, 0, 0, 0, 0, 1, 2, 2, 2, 2]), torch.Generator().manual_seed(0)
    p = [cpal.p_values(np.delete(bag, i), np.full((5000, 1), bag[i]), smoothing=smoothing) for i in range(10)]
    assert kstest(torch.cat(p)[:, 0], "uniform").pvalue > 0.01


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("smoothed", [False, True])
@pytest.mark.parametrize("n, epsilon", [(19, 0.1), (199, 0.05)])
def test_coverage_by_simulation(tied, smoothed, n, epsilon):
    rng, errors = np.random.default_rng(1), []
    smoothing = torch.Generator().manual_seed(1) if smoothed else None
    for _ in range(400):
        outputs, labels = classifier(rng, n + 100, tied)
        sets = cpal.prediction_sets(outputs[:n], labels[:n], outputs[n:], epsilon, plain=True, smoothing=smoothing)
        errors.append(cpal.set_metrics(sets, torch.tensor(labels[n:]))["val_e"])
    slack = 3 * np.std(errors) / math.sqrt(len(errors))
    assert np.mean(errors) <= epsilon + slack
    if smoothed or not tied:
        assert np.mean(errors) >= epsilon - slack


@pytest.mark.parametrize("epsilon", [0.02, 0.05, 0.1, 0.3])
def test_sets_are_those_of_the_conformal_quantile(epsilon):
    outputs, labels = classifier(np.random.default_rng(2), 699, tied=False)
    scores = nonconformity(torch.tensor(outputs)).numpy()
    threshold = np.sort(scores[np.arange(199), labels[:199]])[200 - round(200 * epsilon) - 1]
    sets = cpal.prediction_sets(outputs[:199], labels[:199], outputs[199:], epsilon, plain=True)
    np.testing.assert_array_equal(sets, scores[199:] <= threshold)


def test_sets_for_people_add_the_top_class_and_nothing_else():
    outputs, labels = classifier(np.random.default_rng(3), 400, tied=False)
    plain, shown = (cpal.prediction_sets(outputs[:99], labels[:99], outputs, 0.5, plain=each) for each in (True, False))
    assert not plain.any(1).all()
    np.testing.assert_array_equal(shown, plain.numpy() | np.eye(5, dtype=bool)[outputs.argmax(1)])


def test_too_few_calibration_items_rule_nothing_out():
    assert cpal.prediction_sets(torch.eye(3)[:2].half(), [0, 1], torch.eye(3).half()).all()


def test_uncertainty_falls_as_the_margin_grows():
    outputs, labels = (torch.tensor(each) for each in classifier(np.random.default_rng(4), 500, tied=False))
    scores = nonconformity(outputs)
    unsure = uncertainty(cpal.p_values(scores[torch.arange(199), labels[:199]], scores))
    assert (unsure[margin(outputs).argsort()].diff() <= 1e-12).all()


@pytest.mark.parametrize(
    "change, message",
    [
        ({"outputs": [[math.nan, 0]]}, "NaN"),
        ({"outputs": [[1, 0, 0]]}, "3 columns"),
        ({"outputs": [1, 0]}, "dimension"),
        ({"calibration_labels": [0, 2]}, "class indices"),
        ({"calibration_labels": [0, 0.5]}, "class indices"),
        ({"calibration_labels": ["cat", "dog"]}, "numbers"),
        ({"calibration_labels": [0]}, "shape"),
        ({"epsilon": 10}, "epsilon"),
        ({"gamma": 2}, "gamma"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"calibration_outputs": np.eye(2), "calibration_labels": [0, 1], "outputs": np.eye(2)}
    with pytest.raises(InputError, match=message):
        cpal.prediction_sets(**arguments | change)
