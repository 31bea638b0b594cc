import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import recall_score

from cpal.experiment.intervals import Intervals, shows_balanced_accuracy
from cpal.experiment.report.collect import collect
from cpal.experiment.report.comparisons import tables_of
from cpal.experiment.report.figures import curves_of

LABELS = np.arange(3).repeat([900, 80, 20])
RECALLS = np.array([0.97, 0.8, 0.6])


def rows(correct, labels=LABELS, with_items=True):
    balanced = np.mean([correct[:, labels == label].mean(1) for label in np.unique(labels)], axis=0)
    table = {"accuracy": correct.mean(1), "balanced_accuracy": balanced, "test_labels": [labels] * len(correct)}
    return pd.DataFrame(table | {"correct": list(correct) if with_items else None})


def test_the_noise_of_the_test_set_is_a_stratified_bootstraps():
    rng = np.random.default_rng(0)
    labels = LABELS.repeat(5)[::2]
    first, second = rng.random((2, len(labels))) < RECALLS[labels]
    intervals = Intervals(len(labels), shared_items=False)
    tables = [rows(np.tile(each, (3, 1)), labels) for each in (first, second)]
    found = [intervals.balanced_accuracy(tables[0]), intervals.balanced_difference(*tables)]
    for each, outcomes in zip(found, [1.0 * first, 1.0 * first - second], strict=True):
        by_class = [outcomes[labels == label] for label in range(3)]
        resampled = np.mean([rng.choice(values, (1000, len(values))).mean(1) for values in by_class], axis=0)
        assert each.half_width == pytest.approx(stats.t.ppf(0.975, 2) * resampled.std() / 3**0.5, rel=0.12)


@pytest.mark.parametrize("with_items", [True, False])
def test_intervals_hold_on_a_shared_test_set_where_those_of_a_plain_proportion_fail(with_items):
    rng = np.random.default_rng(0)
    intervals = Intervals(len(LABELS), shared_items=True)
    hits = []
    for _ in range(60):
        draws = np.where(
            rng.random(len(LABELS)) < 0.9, rng.random((2, 1, len(LABELS))), rng.random((2, 5, len(LABELS)))
        )
        first, second = (rows(each < RECALLS[LABELS], with_items=with_items) for each in draws)
        found = [intervals.balanced_accuracy(first), intervals.balanced_difference(first, second)]
        found.append(intervals.proportion(first["balanced_accuracy"]))
        truths = [RECALLS.mean(), 0, RECALLS.mean()]
        hits.append([abs(each.mean - truth) <= each.half_width for each, truth in zip(found, truths, strict=True)])
    balanced, difference, plain = np.mean(hits, axis=0)
    assert balanced >= 0.9 and difference >= 0.9 and plain < 0.8


@pytest.mark.parametrize("shared", [False, True])
def test_even_classes_that_fare_alike_get_the_interval_of_accuracy(shared):
    items = np.tile(np.arange(1000), (4, 1))
    first, second = (rows(items < right, labels=items[0] % 4) for right in (900, 860))
    intervals = Intervals(1000, shared)
    plain = [intervals.proportion(first["accuracy"]), intervals.difference(first, second)]
    balanced = [intervals.balanced_accuracy(first), intervals.balanced_difference(first, second)]
    assert [each.half_width for each in balanced] == pytest.approx([each.half_width for each in plain], rel=0.005)


def test_classes_of_one_test_item_are_not_taken_to_be_certain():
    table = rows(np.tile(np.arange(100) < 50, (3, 1)), labels=np.arange(100))
    found = Intervals(100, False).balanced_accuracy(table)
    assert found.half_width == pytest.approx(
        stats.t.ppf(0.975, 2) * stats.binom(100, 0.5).std() / 100 / 3**0.5, rel=0.01
    )


def test_uneven_classes_show_balanced_accuracy_everywhere(run, small, tmp_path, capsys):
    run(*small, "budgets=[8]", "trials=2", "seed=7", "split.imbalance=2", "conformal.size=20")
    printed = capsys.readouterr().out
    [study], _ = collect(tmp_path)
    final = study.results.query("acquired == 8").set_index("seed")
    for row in final.itertuples():
        predicted = np.where(row.correct, row.test_labels, (row.test_labels + 1) % 4)
        assert row.balanced_accuracy == pytest.approx(recall_score(row.test_labels, predicted, average="macro"))

    main, random = (final[final["arm"] == arm] for arm in ("cpal_lr", "random"))
    text = study.intervals.balanced_accuracy(main).percent()
    gain = study.intervals.balanced_difference(main, random).percent("+")
    assert f"{text} {gain}" in " ".join(printed.split()) and "svm, imbalance=2:" in printed
    last_cells = {table.name: table.shown.iloc[0, -1] for table in tables_of(study)}
    assert last_cells["balanced_accuracy"] == text and last_cells["balanced_against_random"] == gain
    assert "balanced" in curves_of(study)(5.5).axes[1].get_title()

    (tmp_path / "run" / "correct.npz").unlink()
    [study], problems = collect(tmp_path)
    assert problems and not shows_balanced_accuracy(study.results)
