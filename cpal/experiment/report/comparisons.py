"""The report's tables."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from cpal.experiment.curves import count_range, seeds_text
from cpal.experiment.guarantee import coverage_basis
from cpal.experiment.intervals import Intervals, shows_balanced_accuracy
from cpal.experiment.report.collect import Study
from cpal.experiment.report.published import (
    PROTOCOLS,
    TABLE_5,
    Experiment,
    experiment_of,
    published_accuracy,
    published_sets,
)
from cpal.experiment.report.table import Table, in_brackets, percent_columns
from cpal.experiment.statistics import ALPHA, area_under_curve, estimate, holm, labels_to_reach
from cpal.experiment.summary import SET_METRIC_TITLES
from cpal.experiment.tables import RUN_KEYS

BEST_OF_GRID = "cpal_lr, best of grid on test"
AREA = "area under the curve"
PAPER_METRICS = ["val_e", "sin_p", "avg_c"]
PAPER_SCORES = {0.5: "margin", 1.0: "hinge"}
"""The paper's names for the nonconformity score of Eq. 10 at two values of gamma."""


def tables_of(study: Study) -> Iterator[Table]:
    """Each table that the study has the results for."""
    yield accuracy_table(study)
    if shows_balanced_accuracy(study.results):
        yield balanced_accuracy_table(study)
    arms = study.fixed["arm"].unique().tolist()
    if "random" in arms and len(arms) > 1:
        pairs = {arm: (arm, "random") for arm in arms if arm != "random"}
        yield difference_table(study, "against_random", "Each strategy minus random", pairs)
    rivals = [arm for arm in arms if arm not in (study.main_arm, "random")]
    if study.main_arm != "random" and rivals:
        pairs = {arm: (study.main_arm, arm) for arm in rivals}
        yield difference_table(study, "against_rivals", f"{study.main_arm} minus each other strategy", pairs)
    curves = _comparable_curves(study)
    if len(curves):
        yield efficiency_table(curves, study.intervals)
    sets = set_quality(study)
    if len(sets):
        yield set_table(study, sets)


def accuracy_table(study: Study) -> Table:
    """Test accuracy for each arm and budget, like the paper's Tables 1 and 5."""
    rows = study.fixed
    paper = published_accuracy(experiment_of(study))
    caption = "Test accuracy in percent by items acquired, with 95% intervals."
    if study.grid_cells["arm"].nunique() > 1:
        with_a_choice = study.grid_cells.groupby(["seed", "acquired"]).filter(lambda cells: len(cells) > 1)
        best = with_a_choice.groupby(["seed", "acquired"], as_index=False)["accuracy"].max()
        rows = pd.concat([rows, best.assign(arm=BEST_OF_GRID, strategy="cpal_lr")])
        caption += " The last row takes each trial's best cell, judged on the test set, so it flatters."
    if paper:
        caption += " The paper's figures are in brackets; its CPAL-LR, ABD and KBD are the best of a grid on test."

    records = []
    for (arm, strategy, acquired), by_seed in rows.groupby(["arm", "strategy", "acquired"], sort=False):
        accuracy = percent_columns(study.intervals.proportion(by_seed["accuracy"]))
        records.append({"strategy": arm, "acquired": acquired, **accuracy, "paper": paper.get((strategy, acquired))})
    values = pd.DataFrame(records).sort_values("acquired", kind="stable")
    values["text"] += values["paper"].map(in_brackets)
    return _strategies_by_budget("accuracy", caption, values, rows["arm"].unique().tolist())


def balanced_accuracy_table(study: Study) -> Table:
    """Balanced test accuracy for each arm and budget."""
    records = []
    for (arm, acquired), by_seed in study.fixed.groupby(["arm", "acquired"], sort=False):
        balanced = percent_columns(study.intervals.balanced_accuracy(by_seed))
        records.append({"strategy": arm, "acquired": acquired, **balanced})
    values = pd.DataFrame(records).sort_values("acquired", kind="stable")
    caption = "Balanced test accuracy, the mean of the classes' recalls, in percent, with 95% intervals."
    return _strategies_by_budget("balanced_accuracy", caption, values, study.fixed["arm"].unique().tolist())


def difference_table(study: Study, name: str, heading: str, pairs: dict[str, tuple[str, str]]) -> Table:
    """Differences in accuracy, paired by seed, with Holm's correction over the whole table.

    `pairs` maps each row's label to two arms; the second is subtracted from the first.
    """
    columns = {str(budget): rows for budget, rows in study.fixed.query("acquired > 0").groupby("acquired")}
    curves = _comparable_curves(study)
    if len(curves):
        columns[AREA] = _areas(curves)
    records = []
    for column, rows in columns.items():
        by_seed = rows.set_index("seed")
        for label, (first, second) in pairs.items():
            gap = study.intervals.difference(by_seed[by_seed["arm"] == first], by_seed[by_seed["arm"] == second])
            records.append({"strategy": label, "acquired": column, **percent_columns(gap, "+"), "p": gap.p_value})

    values = pd.DataFrame(records)
    values["p_holm"] = holm(values["p"])
    values["verdict"] = [_verdict(mean, p) for mean, p in zip(values["mean"], values["p_holm"], strict=True)]
    p_if_significant = values["p_holm"].map(lambda p: f" (p = {p:.2g})" if p < ALPHA else "")
    text = values["text"] + ", " + values["verdict"] + p_if_significant
    values["text"] = text.where(values["seeds"] > 0, "")
    caption = (
        f"{heading}, in points, paired by seed. Intervals are 95% and unadjusted; verdicts use Holm's correction "
        "over this whole table."
    )
    return _strategies_by_budget(name, caption, values, list(pairs))


def efficiency_table(curves: pd.DataFrame, intervals: Intervals) -> Table:
    """The area under each learning curve, and the labels needed to match random's final accuracy."""
    final = curves.query("acquired == acquired.max()")
    most_labels = final["labels"].max()
    target = final.query("arm == 'random'")["accuracy"].mean()
    has_random = not math.isnan(target)
    areas = _areas(curves)
    records = []
    for arm, rows in curves.groupby("arm", sort=False):
        area = intervals.proportion(areas.loc[areas["arm"] == arm, "accuracy"])
        record = {"strategy": arm, **percent_columns(area)}
        if has_random:
            trials = [trial for _, trial in rows.groupby("seed")]
            needed = pd.Series([labels_to_reach(trial["labels"], trial["accuracy"], target) for trial in trials])
            record["median_labels"] = needed.median()
            record["reached"] = int(np.isfinite(needed).sum())
        records.append(record)

    values = pd.DataFrame(records)
    shown = values[["strategy", "seeds"]].copy()
    shown[AREA] = values.pop("text")
    caption = f"Mean accuracy in percent from {curves['labels'].min()} to {most_labels} labels."
    if has_random:
        shown["labels to match (median)"] = [
            f"{labels:.0f}" if labels <= most_labels else f"over {most_labels}" for labels in values["median_labels"]
        ]
        shown["seeds that got there"] = values["reached"]
        caption += f" To match is to first reach {target:.1%}, random's final mean; noise makes that optimistic."
    return Table("efficiency", caption, shown, values)


def set_quality(study: Study) -> pd.DataFrame:
    """The main arm's set metrics for each seed, gamma and epsilon, after its smallest budget."""
    keys = [*RUN_KEYS, "gamma", "epsilon"]
    rows = pd.concat([study.table("sets.csv", keys), study.fixed]).drop_duplicates(keys).dropna(subset="val_e")
    rows = rows[(rows["arm"] == study.main_arm) & (rows["acquired"] > 0)]
    return rows.query("acquired == acquired.min()")


def set_table(study: Study, sets: pd.DataFrame) -> Table:
    """Coverage, set size and the paper's measures for each epsilon and score, like the paper's Table 6.

    The CSV form has a row for each of the paper's measures, with the coverage and set size at that row's gamma.
    """
    paper = published_sets(experiment_of(study))
    classes = study.manifest["classes"]
    records = []
    lines = []
    for epsilon in sorted(sets["epsilon"].unique()):
        at_epsilon = sets[sets["epsilon"] == epsilon]
        for score, paper_name, gammas in _scores_to_show(study, at_epsilon, epsilon):
            line = {"epsilon": f"{epsilon:g}", "score": score, "coverage": "", "set size": ""}
            for metric, gamma in gammas.items():
                by_seed = at_epsilon[at_epsilon["gamma"] == gamma]
                set_size = study.intervals.set_size(by_seed, classes)
                measured = percent_columns(study.intervals.set_metric(by_seed, metric, classes))
                published = paper.get((epsilon, f"{paper_name} {metric}"))
                coverage = study.intervals.proportion(by_seed["coverage"])

                line[SET_METRIC_TITLES[metric]] = measured.pop("text") + in_brackets(published)
                if metric == "val_e":
                    line["coverage"] = coverage.percent()
                if metric == "avg_c":
                    line["set size"] = set_size.plain()
                record = {"epsilon": epsilon, "score": score, "metric": metric, "gamma": gamma, **measured}
                record["paper"] = published
                record["coverage"] = 100 * coverage.mean
                record["coverage_half_width"] = 100 * coverage.half_width
                record["set_size"] = set_size.mean
                record["set_size_half_width"] = set_size.half_width
                records.append(record)
            lines.append(line)
    return Table("sets", _set_caption(study, sets, bool(paper)), pd.DataFrame(lines).fillna(""), pd.DataFrame(records))


def _scores_to_show(study: Study, rows: pd.DataFrame, epsilon: float) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """For each line at one epsilon: its label, its name in the paper, and the gamma at which each metric is taken."""
    means = rows.groupby("gamma")[PAPER_METRICS].mean()
    wanted = {*PAPER_SCORES, study.manifest["settings"]["conformal"]["gamma"]}
    for gamma in sorted(wanted & set(means.index)):
        name = PAPER_SCORES.get(gamma, "")
        yield f"{name} (gamma {gamma:g})".strip(), name, dict.fromkeys(SET_METRIC_TITLES, gamma)
    if len(means) > 1:
        best = {
            "val_e": (means["val_e"] - epsilon).abs().idxmin(),
            "sin_p": means["sin_p"].idxmax(),
            "avg_c": means["avg_c"].idxmin(),
        }
        yield "best gamma on test", "best", best


def _set_caption(study: Study, sets: pd.DataFrame, has_paper: bool) -> str:
    seeds = seeds_text(sets.groupby(["gamma", "epsilon"]).size())
    caption = (
        f"Plain prediction sets of {study.main_arm} after {sets['acquired'].iloc[0]} items, over {seeds}. "
        "Set size is in classes, and the rest in percent."
    )
    if sets["gamma"].nunique() > 1:
        caption += " The best gamma is chosen on the test set for each measure, so it flatters, and has no bound."
    caption += f" At a fixed gamma, coverage (100 - ValE) is {coverage_basis(study.manifest)}."
    if has_paper:
        caption += " The paper's figures are in brackets."
    return caption


def overview(studies: list[Study]) -> Table | None:
    """CPAL-LR at its defaults in each cell of the paper's Table 5; None if no study repeats any of them."""
    records = []
    lines = []
    for experiment in TABLE_5:
        repeats: list[Study | None] = [study for study in studies if experiment_of(study) == experiment]
        if not repeats:
            repeats = [None]
        for study in repeats:
            line, cells = _overview_line(experiment, study)
            lines.append(line)
            records += cells
    values = pd.DataFrame(records)
    if not values["seeds"].any():
        return None
    caption = (
        "Table 5: CPAL-LR's test accuracy at its default setting, with the paper's best of grid on test in brackets."
    )
    return Table("table5", caption, pd.DataFrame(lines), values)


def _overview_line(experiment: Experiment, study: Study | None) -> tuple[dict[str, str], list[dict[str, Any]]]:
    """One experiment's line as it is shown, and its values for each budget. Without a study, it says "not run"."""
    paper = published_accuracy(experiment)
    title = study.title if study else ", ".join(experiment)
    line = {"study": title}
    cells = []
    for size, budget in zip(("smallest", "middle", "largest"), PROTOCOLS[experiment.data].budgets, strict=True):
        accuracy = estimate([])
        if study:
            by_seed = study.fixed.query(f"arm == 'cpal_lr' and acquired == {budget}")
            accuracy = study.intervals.proportion(by_seed["accuracy"])
        measured = percent_columns(accuracy)
        text = measured.pop("text") or "not run"
        published = paper["cpal_lr", budget]
        line[f"{size} budget"] = f"{budget}: {text}{in_brackets(published)}"
        cells.append({"study": title, "acquired": budget, **measured, "paper": published})
    line["seeds"] = str(max(cell["seeds"] for cell in cells))
    return line, cells


def _comparable_curves(study: Study) -> pd.DataFrame:
    """The rows at the budgets that every arm has, so that all curves span one range. Empty if that leaves no curves."""
    rows = study.fixed.sort_values("acquired", kind="stable")
    arms = rows["arm"].nunique()
    shared = rows[rows.groupby("acquired")["arm"].transform("nunique") == arms]
    points = shared["acquired"].nunique()
    complete = shared[shared.groupby(["arm", "seed"])["acquired"].transform("size") == points]
    if points > 1 and complete["arm"].nunique() == arms:
        return complete
    return rows.iloc[:0]


def _areas(curves: pd.DataFrame) -> pd.DataFrame:
    """For each arm and seed, `accuracy` and each test item's `correct`, averaged along the learning curve."""
    records = []
    for (arm, seed), trial in curves.groupby(["arm", "seed"]):
        accuracy = area_under_curve(trial["labels"], trial["accuracy"])
        correct = None
        if trial["correct"].notna().all():
            correct = area_under_curve(trial["labels"], np.stack(trial["correct"].tolist()))
        records.append({"arm": arm, "seed": seed, "accuracy": accuracy, "correct": correct})
    return pd.DataFrame(records)


def _verdict(difference: float, p: float) -> str:
    if math.isnan(p) or p >= ALPHA:
        return "no difference shown"
    return "better" if difference > 0 else "worse"


def _strategies_by_budget(name: str, caption: str, values: pd.DataFrame, strategies: list[str]) -> Table:
    """Lay out `values["text"]` with a row for each strategy, in the given order, and a column for each budget."""
    cells = values.pivot(index="strategy", columns="acquired", values="text")
    shown = cells.reindex(index=strategies, columns=values["acquired"].unique()).fillna("").rename(columns=str)
    seed_counts = values[values["seeds"] > 0].groupby("strategy")["seeds"]
    shown.insert(0, "seeds", seed_counts.agg(count_range).reindex(strategies).fillna("0"))
    return Table(name, caption, shown.rename_axis(columns=None).reset_index(), values.drop(columns="text"))
