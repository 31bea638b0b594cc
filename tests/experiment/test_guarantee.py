import warnings

import numpy as np
import pytest

import cpal
from cpal.experiment.guarantee import coverage_basis
from cpal.experiment.report.collect import collect
from cpal.experiment.report.comparisons import tables_of
from cpal.experiment.settings import PLAIN_SPLIT
from cpal.saved import caveats
from cpal.store import load_record, save_record
from tests.released.format_1 import downgrade_model

BALANCED = [60] * 4
LONG_TAIL = [200, 20, 8, 6]
HOLDOUT = "conformal.holdout=true"


@pytest.mark.parametrize(
    "counts, test_split, settings, said, caveat",
    [
        (BALANCED, False, [HOLDOUT], "guaranteed by the holdout", None),
        (BALANCED, False, [], "conformal.holdout=true guarantees it", caveats.NO_HOLDOUT),
        (LONG_TAIL, True, [HOLDOUT], "drawn apart", caveats.OWN_TEST_SPLIT),
        (LONG_TAIL, True, [], "drawn apart", caveats.OWN_TEST_SPLIT),
        (LONG_TAIL, False, [HOLDOUT], "guaranteed by the holdout", caveats.OTHER_CLASS_MIX),
        (LONG_TAIL, False, [HOLDOUT, "conformal.class_conditional=true"], "guaranteed by the holdout", None),
        (LONG_TAIL, False, [HOLDOUT, "split.stratified=false"], "guaranteed by the holdout", None),
        (BALANCED, False, [HOLDOUT, "split.imbalance=4"], "thinned to a long tail", caveats.LONG_TAIL),
    ],
)
def test_a_guarantee_is_named_only_where_it_holds(run, tmp_path, capsys, counts, test_split, settings, said, caveat):
    labels = np.concatenate([np.arange(4).repeat(counts), np.arange(4).repeat(20 * test_split)])
    features = np.random.default_rng(0).normal(size=(len(labels), 4)) + np.eye(4)[labels]
    np.savez(tmp_path / "data.npz", features=features, labels=labels, is_test=np.arange(len(labels)) >= sum(counts))
    job = ["data=arrays", f"data.root={tmp_path / 'data.npz'}", "learner=logistic", "trials=1", "budgets=[4]"]
    run(*job, "baselines=[]", "strategy=random", *settings)
    [caption] = [table.caption for table in tables_of(collect(tmp_path)[0][0]) if table.name == "sets"]
    for text in (capsys.readouterr().out.partition("Saved in")[0], caption):
        assert said in text and "guarantee" not in text.replace(said, "")

    model = cpal.load_model(tmp_path / "run" / "model.pt")
    with warnings.catch_warnings(record=True, action="always") as told:
        model.prediction_sets(features[:2])
    assert model.caveat == caveat and model.guaranteed == (caveat is None)
    assert [caveat in str(each.message) for each in told] == ([True] if caveat else [])


@pytest.mark.parametrize("own_test_split, folds, holdout", [(None, 0, 199), (False, 5, 0)])
def test_no_guarantee_is_offered_for_an_unknown_test_split_or_for_folds(own_test_split, folds, holdout):
    settings = {"conformal": {"folds": folds}, "split": PLAIN_SPLIT}
    manifest = {"own_test_split": own_test_split, "settings": settings, "sizes": {"holdout": holdout}}
    assert "guarantee" not in coverage_basis(manifest)


def test_a_model_of_format_1_is_guaranteed_as_far_as_its_file_tells(run, small, tmp_path):
    run(*small, "trials=1", "budgets=[4]", "baselines=[]")
    path = tmp_path / "run" / "model.pt"
    downgrade_model(path)
    record = load_record(path)
    for changes, caveat in [
        ({"guaranteed": False}, caveats.NO_HOLDOUT),
        ({"guaranteed": True}, None),
        ({"guaranteed": True, "data": "CIFAR10"}, caveats.UNRECORDED),
        ({"guaranteed": True, "features": {"kind": "sift", "settings": {}}}, caveats.FITTED_FEATURES),
    ]:
        save_record(record | changes, path)
        assert cpal.load_model(path).caveat == caveat
