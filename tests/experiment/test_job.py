import json
import shutil
from statistics import mean
from unittest.mock import Mock

import pandas as pd
import pytest
import torch
from PIL import Image

import cpal
from cpal.conformal.calibration import calibrate
from cpal.errors import InputError
from cpal.experiment.drawing import rendered
from cpal.experiment.job import objective
from cpal.experiment.layout import WIDE
from cpal.experiment.report.collect import collect
from cpal.experiment.report.figures import curves_of
from cpal.experiment.report.standings import Standings
from cpal.experiment.splits import draw_split
from cpal.experiment.tables import read_csv
from cpal.learners.scikit import Scikit
from cpal.store import cache_folder, load_record, save_record


@pytest.fixture
def fits(monkeypatch):
    """Every fit that reaches the scikit-learn learner."""
    seen, real = [], Scikit.fit
    monkeypatch.setattr(Scikit, "fit", lambda self, x, classes, fits: seen.extend(fits) or real(self, x, classes, fits))
    return seen


def untimed(results):
    return results.drop(columns="select_seconds").reset_index(drop=True)


def test_splits_are_disjoint_and_the_holdout_moves_nothing_else(plan, small):
    plain, held = plan(*small), plan(*small, "conformal.holdout=true", "split.validation=30")
    first, second = (
        draw_split(plain.data, plain.settings.split, plain.sizes, 0),
        draw_split(held.data, held.settings.split, held.sizes, 0),
    )
    assert len(second.ids.unique()) == 20 + 199 + 120 + 199 + 30 + 200
    assert plain.data.labels[first.initial].bincount().tolist() == [5] * 4
    assert all(torch.equal(getattr(first, part), getattr(second, part)) for part in ("initial", "calibration", "pool"))
    assert not torch.equal(first.pool, draw_split(plain.data, plain.settings.split, plain.sizes, 1).pool)


def test_a_data_sets_own_test_split_is_kept(plan, photos):
    for part in ("train", "test"):
        shutil.copytree(photos, photos.parent / "split" / part)
    job = plan("data=folder", f"data.root={photos.parent / 'split'}")
    split = draw_split(job.data, job.settings.split, job.sizes, 0)
    assert len(split.test) == 120 and job.data.is_test[split.test].all() and len(split.ids) == 240


def test_results_count_every_label(run, small, tmp_path):
    results = run(*small, "baselines=[random,mclu,random_all]", "conformal.holdout=true", "split.validation=30")
    assert len(results) == len(results.drop_duplicates(["strategy", "seed", "acquired"])) == 4 * 3 * 4
    assert (results["labels"] == 20 + 2 * 199 + 30 + results["acquired"]).all()
    assert results["accuracy"].between(0.7, 1).all() and results["balanced_accuracy"].between(0.7, 1).all()
    assert results["val_e"].isna().equals(results["strategy"] == "random_all")
    assert (results["eta"] > 0).equals((results["strategy"] == "cpal_lr") & (results["acquired"] > 0))
    assert Image.open(tmp_path / "run" / "learning_curve.png").width > 500


def test_strategies_share_all_but_their_picks(run, plan, small, fits, tmp_path):
    results = run(*small, "baselines=[random,random_all]", "trials=1", "budgets=[8]")
    job, picks = plan(*small), read_csv(tmp_path / "run" / "picks.csv")
    split = draw_split(job.data, job.settings.split, job.sizes, 0)
    ids = {name: {int(item) for item in rows["id"]} for name, rows in picks.groupby("strategy")}
    initial, spare = set(split.initial.tolist()), set(split.calibration.tolist())
    assert ids["random"] == ids["random_all"] and ids["cpal_lr"] | ids["random"] <= set(split.pool.tolist())
    extras = [set(), spare, ids["cpal_lr"], ids["random"], ids["random"] | spare]
    assert [set(fit.ids.tolist()) for fit in fits] == [initial | extra for extra in extras]
    assert {fit.seed for fit in fits} == {0}
    assert results.query("acquired == 0 and strategy != 'random_all'")["accuracy"].nunique() == 1


def test_the_figures_are_those_of_the_saved_model(run, plan, small, tmp_path):
    settings = [*small, "conformal.holdout=true", "split.validation=40", "trials=1", "budgets=[16]"]
    results, job, model = run(*settings), plan(*settings), cpal.load_model(tmp_path / "run" / "model.pt")
    row, split, labels = results.iloc[1], draw_split(job.data, job.settings.split, job.sizes, 0), job.data.labels
    held, test, validation = (
        model.outputs(job.data.inputs[rows]) for rows in (split.holdout, split.test, split.validation)
    )
    sets = cpal.prediction_sets(held, labels[split.holdout], test, plain=True)
    assert model.guaranteed and torch.equal(model.calibration.sets(test, plain=True), sets)
    assert row[["coverage", "set_size", "val_e", "sin_p", "avg_c", "empty"]].to_dict() == pytest.approx(
        cpal.set_metrics(sets, labels[split.test])
    )
    assert row["accuracy"] == pytest.approx((test.argmax(1) == labels[split.test]).double().mean().item())
    assert objective(results) == pytest.approx(
        (validation.argmax(1) == labels[split.validation]).double().mean().item()
    )


def test_a_job_ranks_once_and_draws_its_reports_curves(run, small, tmp_path, monkeypatch):
    ranked = Mock(wraps=Standings.of)
    monkeypatch.setattr(Standings, "of", ranked)
    run(*small, "trials=2", "budgets=[8]", "baselines=[margin,random]", "grid.lam=[0,1]")
    assert ranked.call_count == 1
    [study], _ = collect(tmp_path / "run")
    assert rendered(curves_of(study)(WIDE), "png") == (tmp_path / "run" / "learning_curve.png").read_bytes()


def test_rounds_build_on_each_other(run, small, tmp_path):
    once, rounds = (untimed(run(*small, f"protocol={name}", into=name)) for name in ("once", "rounds"))
    pd.testing.assert_frame_equal(once.query("acquired <= 8"), rounds.query("acquired <= 8"))
    picks = {
        name: read_csv(tmp_path / name / "picks.csv").query("strategy == 'cpal_lr'") for name in ("once", "rounds")
    }
    assert picks["once"]["id"].tolist() != picks["rounds"]["id"].tolist()
    for _, rows in picks["rounds"].groupby("seed"):
        assert rows["id"].nunique() == 16 and (rows.groupby("rank")["id"].nunique() == 1).all()


def test_a_seeds_results_ignore_the_rest_of_the_job(run, small):
    whole = run(*small, "baselines=[mclu,random]", "grid.eta_scale=[1,4]", "grid.lam=[0,0.3]")
    shutil.rmtree(cache_folder())
    alone = run(*small, "seed=2", "trials=1", "baselines=[]", "strategy.eta_scale=4", "strategy.lam=0", into="alone")
    cell = whole.query("seed == 2 and setting == 'eta_scale=4 lam=0'")
    columns = ["accuracy", "val_e", "eta"]
    pd.testing.assert_frame_equal(untimed(cell)[columns], untimed(alone)[columns])
    assert whole.groupby("in_grid")["setting"].nunique().tolist() == [1, 3]


def test_identical_batches_and_more_gammas_cost_no_training(run, small, fits, tmp_path):
    lists = ["conformal.gammas=[0,1]", "conformal.epsilons=[0.05]"]
    run(*small, "strategy.eta=1e-9", "strategy.lam=0", "baselines=[mclu]", *lists)
    assert len(fits) == 3 * 4
    assert len(read_csv(tmp_path / "run" / "sets.csv")) == 2 * 3 * 4 * 3 * 2


def test_jobs_share_fits_unless_the_data_or_the_learner_differ(run, small, fits):
    counts = []
    for i, change in enumerate(["seed=0", "baselines=[random,mclu]", "learner.estimator.C=2", "data.seed=1"]):
        run(*small, "trials=1", "budgets=[8]", change, into=str(i))
        counts.append(len(fits))
    assert counts == [3, 4, 7, 10]


def test_a_folder_is_never_overwritten(run, small, photos, fits, tmp_path):
    settings = ["data=folder", f"data.root={photos}", "learner=svm", "data.size=4", "trials=1"]
    first, trained = run(*settings), len(fits)
    shutil.rmtree(cache_folder())
    pd.testing.assert_frame_equal(run(*settings), first)
    assert len(fits) == trained
    with pytest.raises(InputError, match="other settings"):
        run(*small)
    (photos / "red" / "00.png").unlink()
    run(*settings)
    pd.testing.assert_frame_equal(read_csv(tmp_path / "run" / "superseded" / "1" / "results.csv"), first)
    (photos / "results.csv").write_text("mine")
    with pytest.raises(InputError, match="already holds results"):
        run(*small, into="photos")


@pytest.mark.parametrize(
    "choice",
    [
        ["learner.recipe.steps=40"],
        ["learner=svm", "features=randomfaces", "data.grey=true"],
        ["learner=rlsdla", "features=sift", "features.words=8"],
        ["learner=sklearn"],
    ],
    ids=lambda choice: choice[0],
)
def test_a_saved_model_reads_image_files(run, plan, photos, tmp_path, choice):
    settings = ["data=folder", f"data.root={photos}", "trials=1", "budgets=[9]", "baselines=[]", *choice]
    accuracy, job = run(*settings)["accuracy"].iloc[-1], plan(*settings)
    model = cpal.load_model(tmp_path / "run" / "model.pt")
    split = draw_split(job.data, job.settings.split, job.sizes, 0)
    files, held = ([photos / job.data.ids[row] for row in rows] for rows in (split.test, split.calibration))
    scores = calibrate(model.outputs(held), job.data.labels[split.calibration]).scores
    torch.testing.assert_close(scores, model.calibration.scores, atol=1e-4, rtol=0)
    names = model.predict(files)
    assert accuracy == pytest.approx(mean(name == file.parent.name for name, file in zip(names, files, strict=True)))
    with pytest.warns(UserWarning, match="no guarantee.* steered the picks"):
        assert [classes[0] for classes in model.prediction_sets(files, 0.5)] == names and not model.guaranteed
    with pytest.raises(InputError, match="uint8"):
        model.predict(job.data.inputs / 255)


def test_files_from_elsewhere_are_refused(run, small, tmp_path):
    run(*small, "trials=1")
    path, manifest = tmp_path / "run" / "model.pt", tmp_path / "run" / "run.json"
    save_record(load_record(path) | {"format": 99}, path)
    with pytest.raises(InputError, match="newer cpal"):
        cpal.load_model(path)
    torch.save({"format": 1, "model": shutil.which}, path)
    with pytest.raises(InputError, match="not a model"):
        cpal.load_model(path)
    manifest.write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="newer cpal"):
        run(*small, "trials=1")


def test_names_stay_text_in_a_spreadsheet(run, photos, tmp_path):
    for old, new in {"red": "=1+1", "green": "NA", "blue": "01"}.items():
        (photos / old).rename(photos / new)
    run("data=folder", f"data.root={photos}", "learner=svm", "data.size=4", "trials=1")
    assert set(read_csv(tmp_path / "run" / "picks.csv")["label"]) == {"=1+1", "NA", "01"}
    assert ",=" not in (tmp_path / "run" / "picks.csv").read_text()


def test_copies_and_classes_absent_from_calibration_just_work(run, photos):
    for path in photos.glob("*/[1-3]?.png"):
        shutil.copy(path.with_name("00.png"), path)
    results = run("data=folder", f"data.root={photos}", "learner=svm", "conformal.size=1", "strategy.lam=0", "trials=1")
    assert (results["accuracy"] == 1).all() and (results["val_e"] == 0).all()
