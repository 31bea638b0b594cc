"""Cold starts, the other calibrations, and the learners on pretrained features or weights."""

import pytest
import timm
import torch
from torch import nn

import cpal
from cpal.errors import InputError
from cpal.experiment.report.page import write_report
from cpal.learners.pretrained import as_network
from cpal.strategies import STRATEGIES

COLD = ["+experiment=cold_start", "budgets=[10,20]", "split.pool=80", "split.test=100", "trials=1"]


def test_every_strategy_starts_cold_and_is_reported(run, tmp_path):
    results = (
        run(*COLD, "trials=2", f"baselines=[{','.join(STRATEGIES)}]").set_index(["acquired", "strategy"]).sort_index()
    )
    assert set(results.loc[20].index) == set(STRATEGIES) and (results.loc[20, "labels"] == 20).all()
    assert results.loc[10].loc["cpal_lr", "accuracy"].tolist() == results.loc[10].loc["maxherding", "accuracy"].tolist()
    assert results.loc[20].loc["variance", "accuracy"].mean() > 0.7 and results["val_e"].isna().all()
    assert "variance" in write_report(tmp_path / "run", tmp_path / "report").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="no sets"):
        cpal.load_model(tmp_path / "run" / "model.pt").prediction_sets(torch.zeros(1, 1, 14, 14, dtype=torch.uint8))


@pytest.mark.parametrize("learner", ["logistic", "svm", "sklearn", "rlsdla", "cnn"])
def test_every_learner_starts_cold_and_serves_the_strategies_that_need_a_head(run, learner):
    quick = ["learner.recipe.steps=20"] * (learner == "cnn")
    results = run(*COLD, f"learner={learner}", *quick, "conformal.size=20", "baselines=[bald,dropquery,bait,uherding]")
    assert results.query("acquired == 20")["accuracy"].min() > 0.2 > results.query("acquired == 0")["accuracy"].max()


@pytest.mark.parametrize("setting", ["score=raps", "class_conditional=true", "folds=5"])
def test_other_calibrations_keep_the_error_rate(run, small, setting):
    results = run(*small, "trials=12", "budgets=[8]", f"conformal.{setting}")
    assert 0.05 < results["val_e"].mean() < 0.125


def test_cross_conformal_labels_train_the_model(run):
    split, cross = (run(*COLD, "conformal.size=60", f"conformal.folds={k}", into=f"run{k}") for k in (0, 3))
    assert split["labels"].tolist() == cross["labels"].tolist()
    assert cross["accuracy"][0] > 0.7 > 0.2 > split["accuracy"][0]
    assert cross["validation_accuracy"].max() < 1  # each item is judged by a model that has not seen it


@pytest.mark.parametrize("learner", ["graph", "logistic", "timm", "module"])
def test_a_saved_model_predicts_from_files(run, photos, backbone, tmp_path, learner):
    own = {
        "timm": [f"learner.network.name='{backbone}'", "learner.recipe.steps=10", "learner.recipe.lr=0.003"],
        "module": ["learner.network._target_=timm.create_model", "+learner.network.model_name=test_resnet"],
    }.get(learner, ["features=dinov2", f"features.name='{backbone}'", "features.size=32"])
    own += ["learner.recipe.steps=30", "learner.recipe.batch_size=8"] * (learner == "module")
    results = run(
        "data=folder", f"data.root={photos}", f"learner={learner}", *own, "trials=1", "budgets=[4]", "baselines=[]"
    )
    assert results["accuracy"].iloc[-1] > 0.9
    network = timm.create_model("test_resnet") if learner == "module" else None
    assert cpal.load_model(tmp_path / "run" / "model.pt", network).predict(photos / "blue" / "00.png") == ["blue"]


def test_a_module_that_does_not_end_in_a_linear_layer_is_refused():
    with pytest.raises(InputError, match="no softmax"):
        as_network(nn.Sequential(nn.Flatten(), nn.Linear(4, 2), nn.LogSoftmax(1)), (1, 2, 2), 2)
