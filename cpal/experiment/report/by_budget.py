"""The tables with a column for each budget. They describe, and give no verdicts."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from cpal.experiment.report.published import experiment_of, published_accuracy
from cpal.experiment.report.standings import RANDOM
from cpal.experiment.report.study import Study
from cpal.experiment.report.table import Table, in_brackets, percent_columns
from cpal.experiment.statistics import Estimate

BEST_OF_GRID = "cpal_lr, best of grid on test"


def accuracy_table(study: Study) -> Table:
    """Test accuracy for each arm and budget, like the paper's Tables 1 and 5."""
    rows = study.fixed
    paper = published_accuracy(experiment_of(study))
    caption = f"Test accuracy in percent by labels used; {study.precision}."
    if study.grids:
        best = study.grid_cells.groupby(["seed", "acquired"], as_index=False)[["labels", "accuracy"]].max()
        rows = pd.concat([rows, best.assign(arm=BEST_OF_GRID, strategy="cpal_lr")])
        caption += " The last row takes each trial's best cell, judged on the test set, so it flatters."
    if paper:
        caption += " The paper's figures are in brackets; its CPAL-LR, ABD and KBD are the best of a grid on test."

    values = _estimates(rows, lambda by_seed: study.intervals.proportion(by_seed["accuracy"]))
    strategies = values["strategy"].map(dict(zip(rows["arm"], rows["strategy"], strict=True)))
    values["paper"] = [paper.get(key) for key in zip(strategies, values["acquired"], strict=True)]
    values["text"] += values["paper"].map(in_brackets)
    return _laid_out("accuracy", "Accuracy at each budget", caption, values, with_picks=bool(paper))


def balanced_accuracy_table(study: Study) -> Table:
    """Balanced test accuracy for each arm and budget."""
    values = _estimates(study.fixed, study.intervals.balanced_accuracy)
    caption = f"Balanced test accuracy, the mean of the classes' recalls, in percent by labels used; {study.precision}."
    return _laid_out("balanced_accuracy", "Balanced accuracy at each budget", caption, values)


def difference_table(study: Study, balanced: bool = False) -> Table:
    """Each arm minus random, or minus the leader if random did not run, paired by seed."""
    rival = study.standings.reference
    rows = study.fixed.query("acquired > 0").set_index("seed")
    rival_rows = rows[rows["arm"] == rival]
    subtract = study.intervals.balanced_difference if balanced else study.intervals.difference

    def gap(by_seed: pd.DataFrame) -> Estimate:
        return subtract(by_seed, rival_rows[rival_rows["acquired"] == by_seed["acquired"].iloc[0]])

    values = _estimates(rows[rows["arm"] != rival], gap, sign="+")
    measure = "Balanced accuracy" if balanced else "Accuracy"
    caption = f"{measure} minus that of {rival}, in points by labels used, paired by seed; {study.precision}."
    if study.seeds > 1:
        caption += " Each interval stands alone and is no verdict: those rest on plain accuracy over all budgets."
    whom = RANDOM if rival == RANDOM else "leader"
    name = f"balanced_against_{whom}" if balanced else f"against_{whom}"
    return _laid_out(name, f"{measure} minus {whom} at each budget", caption, values)


def _estimates(rows: pd.DataFrame, estimate: Callable[[pd.DataFrame], Estimate], sign: str = "") -> pd.DataFrame:
    """A row of `Table.values`, with its text, for each arm and budget."""
    records: list[dict[str, Any]] = []
    labels = rows.groupby("acquired")["labels"].max().to_dict()
    for (arm, acquired), by_seed in rows.groupby(["arm", "acquired"], sort=False):
        keys = {"strategy": arm, "acquired": acquired, "labels": labels[acquired]}
        records.append(keys | percent_columns(estimate(by_seed), sign))
    return pd.DataFrame(records)


def _laid_out(name: str, title: str, caption: str, values: pd.DataFrame, with_picks: bool = False) -> Table:
    """Show `values["text"]` with a row for each strategy and a column for each budget."""
    headings = {}
    for acquired, labels in zip(values["acquired"], values["labels"], strict=True):
        headings[acquired] = f"{labels} ({acquired} picks)" if with_picks else f"{labels} labels"
    cells = values.pivot(index="strategy", columns="acquired", values="text").reindex(values["strategy"].unique())
    shown = cells.fillna("").rename(columns=headings).rename_axis(index="strategy", columns=None).reset_index()
    return Table(name, caption, shown, values.drop(columns="text"), title)
