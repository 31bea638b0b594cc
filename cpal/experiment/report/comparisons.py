"""The tables that fold away below a section's ranking, and the paper's Table 5."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from cpal.experiment.guarantee import coverage_basis
from cpal.experiment.intervals import shows_balanced_accuracy
from cpal.experiment.report.by_budget import accuracy_table, balanced_accuracy_table, difference_table
from cpal.experiment.report.published import (
    PROTOCOLS,
    TABLE_5,
    Experiment,
    experiment_of,
    published_accuracy,
    published_sets,
)
from cpal.experiment.report.study import Study, main_studies
from cpal.experiment.report.table import Table, in_brackets, percent_columns
from cpal.experiment.report.verdicts import win_matrix
from cpal.experiment.statistics import estimate
from cpal.experiment.summary import SET_METRIC_TITLES
from cpal.experiment.tables import RUN_KEYS

PAPER_METRICS = ["val_e", "sin_p", "avg_c"]
PAPER_SCORES = {0.5: "margin", 1.0: "hinge"}
"""The paper's names for the nonconformity score of Eq. 10 at two values of gamma."""
SET_METRICS_EXPLAINED = (
    "ValE is the share of sets that miss the true class, SinP the share with exactly one class, "
    "and AvgC the mean set size as a share of all classes."
)


def tables_of(study: Study) -> Iterator[Table]:
    """Each table of details that the study has the results for."""
    has_rivals = len(study.standings.arms) > 1
    if has_rivals and study.seeds > 1:
        yield win_matrix(study)
    yield accuracy_table(study)
    if has_rivals:
        yield difference_table(study)
    if shows_balanced_accuracy(study.results):
        yield balanced_accuracy_table(study)
        if has_rivals:
            yield difference_table(study, balanced=True)
    sets = set_quality(study)
    if len(sets):
        yield set_table(study, sets)


def set_quality(study: Study) -> pd.DataFrame:
    """The main arm's set metrics for each seed, gamma and epsilon, after its smallest budget."""
    keys = [*RUN_KEYS, "gamma", "epsilon"]
    rows = pd.concat([study.table("sets.csv", keys), study.fixed]).drop_duplicates(keys).dropna(subset="val_e")
    rows = rows[(rows["arm"] == study.main_arm) & (rows["acquired"] > 0)]
    if _score(study) != "margin":  # no other score has a gamma
        rows = rows[np.isclose(rows["gamma"], study.manifest["settings"]["conformal"]["gamma"])]
    return rows.query("acquired == acquired.min()")


def set_table(study: Study, sets: pd.DataFrame) -> Table:
    """Coverage, set size and the paper's measures for each epsilon and score, like the paper's Table 6.

    The CSV form has a row for each of the paper's measures, with the coverage and set size at that row's gamma.
    """
    is_the_papers = _score(study) == "margin" and study.main_arm.startswith("cpal_lr")
    paper = published_sets(experiment_of(study)) if is_the_papers else {}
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
    caption = _set_caption(study, sets, bool(paper))
    values = pd.DataFrame(records).assign(strategy=study.main_arm)
    return Table("sets", caption, pd.DataFrame(lines).fillna(""), values, f"Prediction sets of {study.main_arm}")


def _score(study: Study) -> str:
    return study.manifest["settings"]["conformal"]["score"]


def _scores_to_show(study: Study, rows: pd.DataFrame, epsilon: float) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """For each line at one epsilon: its label, its name in the paper, and the gamma at which each metric is taken."""
    if _score(study) != "margin":
        yield _score(study), "", dict.fromkeys(SET_METRIC_TITLES, rows["gamma"].iloc[0])
        return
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
    acquired = sets["acquired"].iloc[0]
    labels = study.results.loc[study.results["acquired"] == acquired, "labels"].max()
    picks = f" ({acquired} picks)" if has_paper else ""
    caption = (
        f"Plain prediction sets of {study.main_arm} at {labels} labels{picks}; {study.precision}. "
        f"Set size is in classes, and the rest in percent. {SET_METRICS_EXPLAINED}"
    )
    if sets["gamma"].nunique() > 1:
        caption += " The best gamma is chosen on the test set for each measure, so it flatters, and has no bound."
    subject = "At a fixed gamma, coverage" if _score(study) == "margin" else "Coverage"
    caption += f" {subject} (100 - ValE) is {coverage_basis(study.manifest)}."
    if has_paper:
        caption += " The paper's figures are in brackets."
    return caption


def overview(studies: list[Study]) -> Table | None:
    """CPAL-LR at its defaults in each cell of the paper's Table 5; None if no study repeats any of them."""
    records = []
    lines = []
    for experiment in TABLE_5:
        repeats: list[Study | None] = [*_repeats(experiment, studies)] or [None]
        for study in repeats:
            line, cells = _overview_line(experiment, study)
            lines.append(line)
            records += cells
    values = pd.DataFrame(records)
    if not values["seeds"].any():
        return None
    caption = (
        "Table 5: CPAL-LR's test accuracy in percent at its default setting, after the number of picks that starts "
        "each cell. The paper's best of grid on test is in brackets."
    )
    return Table("table5", caption, pd.DataFrame(lines), values, "The paper's Table 5")


def _repeats(experiment: Experiment, studies: list[Study]) -> list[Study]:
    """Of each setup that repeats an experiment, the section with the most of CPAL-LR's results at its budgets."""

    def results(study: Study) -> int:
        return int(study.at_defaults("cpal_lr")["acquired"].isin(PROTOCOLS[experiment.data].budgets).sum())

    repeats = [study for study in studies if experiment_of(study) == experiment]
    return main_studies(sorted(repeats, key=results, reverse=True))


def _overview_line(experiment: Experiment, study: Study | None) -> tuple[dict[str, str], list[dict[str, Any]]]:
    """One experiment's line as it is shown, and its values for each budget. Without a study, it says "not run"."""
    paper = published_accuracy(experiment)
    title = study.title if study else ", ".join(experiment)
    line = {"study": title}
    cells = []
    for size, budget in zip(("smallest", "middle", "largest"), PROTOCOLS[experiment.data].budgets, strict=True):
        accuracy = estimate([])
        if study:
            by_seed = study.at_defaults("cpal_lr").query(f"acquired == {budget}")
            accuracy = study.intervals.proportion(by_seed["accuracy"])
        measured = percent_columns(accuracy)
        text = measured.pop("text") or "not run"
        published = paper["cpal_lr", budget]
        line[f"{size} budget"] = f"{budget}: {text}{in_brackets(published)}"
        cells.append({"study": title, "acquired": budget, **measured, "paper": published})
    line["seeds"] = str(max(cell["seeds"] for cell in cells))
    return line, cells
