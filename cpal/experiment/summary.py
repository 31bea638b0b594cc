"""The table that a job prints when it ends."""

import textwrap
from typing import Any

import pandas as pd

from cpal.experiment.arms import RANDOM_ALL
from cpal.experiment.guarantee import coverage_basis
from cpal.experiment.intervals import Intervals, shows_balanced_accuracy
from cpal.experiment.manifest import Manifest, title_of
from cpal.experiment.report.sentences import conclusion_of
from cpal.experiment.report.standings import RANDOM
from cpal.experiment.report.study import Study
from cpal.experiment.statistics import estimate

SET_METRIC_TITLES = {"val_e": "ValE", "sin_p": "SinP", "avg_c": "AvgC", "empty": "empty"}
"""How the paper's measures of prediction sets, and the share of empty sets, are headed."""
LINE_WIDTH = 100


def closing_table(study: Study) -> str:
    """Means over seeds for each strategy and budget, with a heading above, and notes and the conclusion below."""
    results = study.results
    manifest = study.manifest
    has_sets = results["val_e"].notna().any()
    lines = _table_lines(results, study.intervals, has_sets)
    table = pd.DataFrame(lines).sort_values("acquired", kind="stable").to_string(index=False)
    units = "percent (set size in classes)" if has_sets else "percent"
    heading = f"{title_of(manifest)}: {units}, mean of {results['seed'].nunique()} seed(s)"
    conclusion = textwrap.fill(conclusion_of(study.standings), LINE_WIDTH, break_on_hyphens=False)
    return "\n".join([heading, table, *_notes(results, manifest, has_sets), "", conclusion])


def _table_lines(results: pd.DataFrame, intervals: Intervals, has_sets: bool) -> list[dict[str, Any]]:
    shown = results[~results["in_grid"]].set_index("seed")
    first_arm = shown["arm"].iloc[0]
    random = shown[shown["arm"] == RANDOM]
    has_balanced = shows_balanced_accuracy(results)
    lines = []
    for (arm, acquired), rows in shown.groupby(["arm", "acquired"], sort=False):
        is_initial = acquired == 0 and arm != RANDOM_ALL
        if is_initial and arm != first_arm:
            continue  # every strategy starts from the same model
        line = {
            "strategy": "(initial)" if is_initial else arm,
            "acquired": acquired,
            "labels": rows["labels"].iloc[0],
            "accuracy": intervals.proportion(rows["accuracy"]).percent(),
        }
        baseline = random[random["acquired"] == acquired]
        is_compared = not is_initial and arm != RANDOM
        if len(random):
            line["vs random"] = intervals.difference(rows, baseline).percent("+") if is_compared else ""
        if has_balanced:
            line["balanced"] = intervals.balanced_accuracy(rows).percent()
        if has_balanced and len(random):
            line["bal. vs random"] = intervals.balanced_difference(rows, baseline).percent("+") if is_compared else ""
        if has_sets:
            line |= _set_cells(rows)
        lines.append(line)
    return lines


def _set_cells(rows: pd.DataFrame) -> dict[str, str]:
    """The mean set metrics of one strategy and budget, without intervals. Blank if it has no sets."""
    means = {key: estimate([rows[key].mean()]) for key in ("coverage", "set_size", *SET_METRIC_TITLES)}
    cells = {"coverage": means["coverage"].percent(), "set size": means["set_size"].plain()}
    return cells | {title: means[key].percent() for key, title in SET_METRIC_TITLES.items()}


def _notes(results: pd.DataFrame, manifest: Manifest, has_sets: bool) -> list[str]:
    notes = []
    if results["seed"].nunique() > 1:
        notes.append("Differences are paired by seed; ± is a 95% interval for that budget alone.")
    else:
        notes.append("One seed gives no intervals.")
    if shows_balanced_accuracy(results):
        notes.append("The classes are uneven; balanced accuracy is the mean of their recalls.")
    if has_sets:
        target = 1 - results["epsilon"].iloc[0]
        notes.append(f"Coverage (100 - ValE) has a target of {target:.1%}, and is {coverage_basis(manifest)}.")
        notes.append("The paper's ValE: sets that miss; SinP: sets of one class; AvgC: set size over all classes.")
    unweighted = int(results.loc[~results["in_grid"], "unweighted"].sum())
    if unweighted:
        notes.append(
            f"{unweighted} picks had no weight in Eq. 6 and were taken by uncertainty; a lower eta avoids that."
        )
    grid_cells = results.loc[results["in_grid"], "arm"].nunique()
    if grid_cells:
        notes.append(f"{grid_cells} more grid cells are in results.csv; `cpal report` draws them.")
    return notes
