"""The benchmark splits: a uniform initial set, a whole pool, a long tail and wrong labels."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import cpal
from cpal.conformal.calibration import calibrate
from cpal.data import Data
from cpal.errors import InputError
from cpal.experiment.guarantee import coverage_basis
from cpal.experiment.long_tail import long_tail_counts
from cpal.experiment.manifest import read_manifest, title_of
from cpal.experiment.report.collect import collect
from cpal.experiment.report.published import experiment_of
from cpal.experiment.report.study import Study
from cpal.experiment.splits import draw_split, has_uneven_classes, plan_sizes
from cpal.experiment.tables import read_csv
from cpal.learners.scikit import Scikit
from cpal.saved import caveats


@pytest.fixture(scope="module")
def settings(plan, small):
    return plan(*small, "split.pool=all", "split.test=auto", "conformal.size=10").settings


def data_of(counts, own_test=0):
    labels = torch.tensor([*np.arange(len(counts)).repeat(counts), *np.arange(len(counts)).repeat(own_test)])
    is_test = torch.arange(len(labels)) >= sum(counts) if own_test else None
    return Data("made", torch.zeros(len(labels), 1), labels, [""] * len(labels), list("abcd")[: len(counts)], is_test)


def splits_of(data, settings, seeds=1, **changes):
    split = settings.split.model_copy(update=changes)
    sizes = plan_sizes(data, settings.model_copy(update={"split": split}))
    splits = [draw_split(data, split, sizes, seed) for seed in range(seeds)]
    for each in splits:
        assert [len(part) for part in each.parts] == list(vars(sizes).values())
        assert len(each.ids.unique()) == len(each.ids)
    return splits


def class_counts(data, *parts):
    return data.labels[torch.cat(parts)].bincount(minlength=len(data.classes)).tolist()


@pytest.mark.parametrize("imbalance, mix", [(1, [300, 40, 2]), (16, [32, 8, 2])])
def test_a_uniform_initial_set_is_hypergeometric(settings, imbalance, mix):
    data = data_of([300, 40, 2], own_test=1)
    splits = splits_of(data, settings, seeds=200, stratified=False, imbalance=imbalance)
    counts = np.array([class_counts(data, split.initial) for split in splits])
    expected = stats.multivariate_hypergeom(mix, 15)
    assert (abs(counts.mean(0) - expected.mean()) < 4 * np.sqrt(expected.var() / 200)).all()
    assert counts.var(0) == pytest.approx(expected.var(), rel=0.35)


@pytest.mark.parametrize("own_test, test, expected", [(7, "auto", 14), (0, 500, 500), (0, "auto", (9020 - 20) // 3)])
def test_a_whole_pool_leaves_nothing_out(settings, own_test, test, expected):
    data = data_of([4510, 4510], own_test)
    [split] = splits_of(data, settings, test=test)
    assert len(split.ids) == len(data.labels) and len(split.test) == expected


@pytest.mark.parametrize("classes, size", [(10, 5000), (100, 500)])
@pytest.mark.parametrize("imbalance", [10, 50, 100])
def test_long_tails_have_the_sizes_of_cifar_lt(classes, size, imbalance):
    expected = [int(size * (1 / imbalance) ** (rank / (classes - 1))) for rank in range(classes)]
    assert long_tail_counts(torch.full((classes,), size), imbalance).tolist() == expected


@pytest.mark.parametrize(
    "counts, own_test, kept, tested",
    [
        ([120, 120, 120, 120], 0, [80, 40, 20, 10], [40, 40, 40, 40]),
        ([121, 121, 121, 121], 0, [80, 40, 20, 10], [40, 40, 40, 41]),
        ([60, 300, 15, 60], 0, [40, 80, 10, 20], [20, 100, 5, 20]),
        ([50, 300, 6, 50], 9, [24, 48, 6, 12], [9, 9, 9, 9]),
    ],
)
def test_a_long_tail_has_fixed_sizes_and_spares_the_test_items(settings, counts, own_test, kept, tested):
    data = data_of(counts, own_test)
    splits = splits_of(data, settings, seeds=3, imbalance=8, validation=4)
    for split in splits:
        assert class_counts(data, *split.parts[:-1]) == kept and class_counts(data, split.test) == tested
        assert class_counts(data, split.initial) == [5] * 4
    assert len({tuple(split.ids.tolist()) for split in splits}) == 3


@pytest.mark.parametrize(
    "counts, changes, message",
    [
        ([60, 60], {"imbalance": 100}, "leaves the smallest class of made no item"),
        ([60, 0], {"imbalance": 2}, "'b' has no training items"),
        ([60, 60], {"imbalance": 10}, "'b' has 4 training item.*stratified=false"),
        ([60, 60], {"imbalance": 2, "pool": 50}, "long tail of made is too small: 60 items.*split.imbalance"),
        ([60, 60], {"imbalance": 2, "test": 120}, "split.test=120 leaves none"),
        ([60, 60], {"stratified": False, "initial": 200}, "too small"),
    ],
)
def test_a_split_that_the_data_cannot_fill_is_refused(settings, counts, changes, message):
    with pytest.raises(InputError, match=message):
        splits_of(data_of(counts), settings, **changes)


def test_wrong_labels_are_uniform_and_follow_the_seed_and_the_item(settings):
    data = data_of([3000] * 4)
    first, second = splits_of(data, settings, seeds=2, label_noise=0.3)
    rows = torch.cat(first.parts[:-1])
    for label in range(4):
        given = first.labels[rows[data.labels[rows] == label]].bincount()
        chances = np.where(np.arange(4) == label, 0.7, 0.1)
        assert stats.chisquare(given.numpy(), int(given.sum()) * chances).pvalue > 0.001
    assert torch.equal(first.labels[first.test], data.labels[first.test])
    assert not torch.equal(first.labels[rows], second.labels[rows])

    [other] = splits_of(data, settings, label_noise=0.3, imbalance=5, stratified=False, pool=900)
    in_both = rows[~torch.isin(rows, other.test)]
    assert torch.equal(first.labels[in_both], other.labels[in_both])
    assert torch.equal(splits_of(data, settings)[0].pool, first.pool)


def test_a_job_sees_only_the_given_labels_and_shares_nothing_with_a_clean_one(run, plan, small, tmp_path, monkeypatch):
    clean = [*small, "trials=1", "budgets=[16]", "strategy=random", "baselines=[]", "split.validation=40"]
    noisy = [*clean, "split.label_noise=0.4"]
    run(*clean, into="clean")
    fits = []
    real = Scikit.fit
    monkeypatch.setattr(Scikit, "fit", lambda self, x, k, new: fits.extend(new) or real(self, x, k, new))
    row = run(*noisy).iloc[1]

    job = plan(*noisy)
    split = draw_split(job.data, job.settings.split, job.sizes, 0)
    assert len(fits) == 2 and all(torch.equal(fit.labels, split.labels[fit.ids]) for fit in fits)
    picks = read_csv(tmp_path / "run" / "picks.csv")
    assert picks["label"].tolist() == [job.data.classes[split.labels[int(item)]] for item in picks["id"]]

    model = cpal.load_model(tmp_path / "run" / "model.pt")
    assert model.caveat == caveats.NOISY_LABELS
    outputs = model.outputs(job.data.inputs)
    calibration = calibrate(outputs[split.calibration], split.labels[split.calibration])
    torch.testing.assert_close(model.calibration.scores, calibration.scores)
    metrics = cpal.set_metrics(calibration.sets(outputs[split.test], plain=True), job.data.labels[split.test])
    assert row[list(metrics)].to_dict() == pytest.approx(metrics)
    is_right = outputs.argmax(1) == split.labels
    assert row["validation_accuracy"] == pytest.approx(is_right[split.validation].double().mean().item())

    titles = [study.title for study in collect(tmp_path)[0]]
    assert titles == ["gaussians_2.5, svm", "gaussians_2.5, svm, label_noise=0.4"]
    manifest = read_manifest(tmp_path / "run") | {"data": "gaussians_2", "sizes": {"initial": 20, "pool": 800}}
    assert "only measured, since some calibration labels are wrong" in coverage_basis(manifest)
    assert experiment_of(Study(title_of(manifest), manifest, {}, picks)) is None, "the paper has no wrong labels"


def test_each_setting_has_a_comparison_key_of_its_own(plan, small):
    job = plan(*small)
    keys = set()
    for change in [{}, {"stratified": False}, {"imbalance": 1.5}, {"imbalance": 2.0}, {"label_noise": 0.1}]:
        settings = job.settings.model_copy(update={"split": job.settings.split.model_copy(update=change)})
        keys.add(replace(job, settings=settings).comparison_key)
    assert len(keys) == 5


@pytest.mark.parametrize("counts, imbalance, uneven", [([30, 20], 1, False), ([31, 20], 1, True), ([9, 9], 1.1, True)])
def test_when_classes_are_uneven(settings, counts, imbalance, uneven):
    assert has_uneven_classes(data_of(counts), settings.split.model_copy(update={"imbalance": imbalance})) == uneven
