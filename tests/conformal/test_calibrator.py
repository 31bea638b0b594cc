import pytest
import torch

import cpal
from cpal.conformal.calibrator import UNLABELLED, Calibrator
from cpal.conformal.scores import Score
from cpal.learners import Prediction

RNG = torch.Generator().manual_seed(0)
OUTPUTS = torch.randn(4, 60, 3, generator=RNG).double().softmax(2)  # three folds' models, and the main one
LABELS = torch.randint(3, (60,), generator=RNG)
NEW = torch.arange(50, 60)


def lookup(ids, fold):
    return Prediction(OUTPUTS[-1 if fold is None else fold][ids], kind="probabilities")


@pytest.mark.parametrize("folds", [0, 3])
def test_no_item_is_scored_by_a_model_that_trained_on_it(folds):
    calibrator = Calibrator(NEW[:0], folds).with_sample(20, items=50, seed=1)
    scored = []

    def record(ids, fold):
        assert not torch.isin(ids, calibrator.training_ids(torch.arange(50), fold)).any()
        scored.extend(ids.tolist())
        return lookup(ids, fold)

    calibrator.sample_outputs(record, LABELS)
    assert scored == calibrator.ids.tolist()
    assert len(calibrator.training_ids(torch.arange(50))) == (50 if folds else 30)


def test_cross_conformal_p_values_count_the_stranger_items_of_every_fold():
    calibrator = Calibrator(torch.arange(20), folds=3, score=Score("lac"))
    p = calibrator.p_values(calibrator.sample_outputs(lookup, LABELS), [OUTPUTS[fold][NEW] for fold in range(3)])
    fold_of = [0] * 7 + [1] * 7 + [2] * 6
    counts = sum((OUTPUTS[fold, row, LABELS[row]] <= OUTPUTS[fold][NEW]).double() for row, fold in enumerate(fold_of))
    torch.testing.assert_close(p, (counts + 1) / 21)


def test_an_item_without_a_label_is_stranger_than_any():
    labels = LABELS.clone()
    labels[:5] = UNLABELLED
    calibration = Calibrator(torch.arange(20), score=Score("lac")).for_saved_model(lookup, labels)
    known = 1 - OUTPUTS[-1][torch.arange(5, 20), LABELS[5:20]]
    expected = (cpal.p_values(known, 1 - OUTPUTS[-1][NEW]) * 16 + 5) / 21
    torch.testing.assert_close(calibration.p_values(OUTPUTS[-1][NEW]), expected)


@pytest.mark.parametrize("folds, steers, guaranteed", [(0, False, True), (0, True, False), (3, False, False)])
def test_only_a_sample_that_shapes_nothing_gives_a_guarantee(folds, steers, guaranteed):
    calibrator = Calibrator(torch.arange(20), folds, steers)
    assert calibrator.guarantees_coverage == guaranteed
    assert (calibrator.for_strategies(lookup, LABELS) is not None) == steers
    assert (calibrator.for_saved_model(lookup, LABELS) is None) == bool(folds)
