"""The report's tables."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cpal.experiment.curves import seeds_text
from cpal.experiment.guarantee import val_e_basis
from cpal.experiment.intervals import Intervals
from cpal.experiment.report.collect import Study
from cpal.experiment.report.published import PROTOCOLS, TABLE_5, experiment_of, published_accuracy, published_sets
from cpal.experiment.statistics import Estimate, area_weights, estimate, holm, labels_to_reach
from cpal.experiment.summary import SET_METRICS
from cpal.experiment.tables import RUN_KEYS

BEST_OF_GRID = "cpal_lr, best of grid on test"
AREA = "area under the curve"
PAPER_METRICS = ["val_e", "sin_p", "avg_c"]


@dataclass(frozen=True, eq=False)
class Table:
    """`shown` is for the page and LaTeX; `values` has one number in each cell, for CSV."""

    name: str
    caption: str
    shown: pd.DataFrame
    values: pd.DataFrame


def tables_of(study: Study) -> Iterator[Table]:
    yield accuracy_table(study)
    arms = study.fixed["arm"].unique().tolist()
    if "random" in arms and len(arms) > 1:
        pairs = {arm: (arm, "random") for arm in arms if arm != "random"}
        yield difference_table(study, "against_random", "Each strategy minus random", pairs)
    if study.main != "random" and (rivals := [arm for arm in arms if arm not in (study.main, "random")]):
        pairs = {arm: (study.main, arm) for arm in rivals}
        yield difference_table(study, "against_rivals", f"{study.main} minus each other strategy", pairs)
    if len(curves := _curves(study)):
        yield efficiency_table(curves, study.intervals)
    if len(sets := set_quality(study)):
        yield set_table(study, sets)


def accuracy_table(study: Study) -> Table:
    """Tables 1 and 5."""
    rows, paper = study.fixed, published_accuracy(experiment_of(study))
    caption = "Test accuracy in percent by items acquired, with 95% intervals."
    if study.cells["arm"].nunique() > 1:
        complete = study.cells.groupby(["seed", "acquired"]).filter(lambda cells: len(cells) > 1)
        best = complete.groupby(["seed", "acquired"], as_index=False)["accuracy"].max()
        rows = pd.concat([rows, best.assign(arm=BEST_OF_GRID, strategy="cpal_lr")])
        caption += " The last row takes each trial's best cell, judged on the test set, so it flatters."
    if paper:
        caption += " The paper's figures are in brackets; its CPAL-LR, ABD and KBD are the best of a grid on test."
    records = [
        {
            "strategy": arm,
            "acquired": n,
            **_numbers(study.intervals.share(group["accuracy"])),
            "paper": paper.get((name, n)),
        }
        for (arm, name, n), group in rows.groupby(["arm", "strategy", "acquired"], sort=False)
    ]
    values = pd.DataFrame(records)
    values["text"] += values["paper"].map(_in_brackets)
    return _wide("accuracy", caption, values.sort_values("acquired", kind="stable"), rows["arm"].unique().tolist())


def difference_table(study: Study, name: str, what: str, pairs: dict[str, tuple[str, str]]) -> Table:
    """Paired by seed, with Holm's correction over the whole table."""
    measures = {str(n): rows for n, rows in study.fixed.query("acquired > 0").groupby("acquired")}
    if len(curves := _curves(study)):
        measures[AREA] = _areas(curves)
    records = []
    for measure, rows in measures.items():
        for label, arms in pairs.items():
            gap = study.intervals.difference(*(rows[rows["arm"] == arm].set_index("seed") for arm in arms))
            records.append({"strategy": label, "acquired": measure, **_numbers(gap, "+"), "p": gap.p_value})
    values = pd.DataFrame(records)
    values["p_holm"] = holm(values["p"])
    values["verdict"] = [_verdict(mean, p) for mean, p in zip(values["mean"], values["p_holm"], strict=True)]
    adjusted = values["p_holm"].map(lambda p: f" (p = {p:.2g})" if p < 0.05 else "")
    values["text"] = (values["text"] + ", " + values["verdict"] + adjusted).where(values["seeds"] > 0, "")
    caption = f"{what}, in points, paired by seed. Intervals are 95% and unadjusted; verdicts use Holm's correction "
    return _wide(name, caption + "over this whole table.", values, list(pairs))


def efficiency_table(curves: pd.DataFrame, intervals: Intervals) -> Table:
    """Area under each curve, and the labels needed to match random's final accuracy."""
    final = curves.query("acquired == acquired.max()")
    target, most = final.query("arm == 'random'")["accuracy"].mean(), final["labels"].max()
    areas, records = _areas(curves), []
    for arm, rows in curves.groupby("arm", sort=False):
        needed = pd.Series([labels_to_reach(run["labels"], run["accuracy"], target) for _, run in rows.groupby("seed")])
        matching = {"median_labels": needed.median(), "reached": int((needed < math.inf).sum())}
        area = intervals.share(areas.loc[areas["arm"] == arm, "accuracy"])
        records.append({"strategy": arm, **_numbers(area), **({} if math.isnan(target) else matching)})
    values = pd.DataFrame(records)
    shown = values[["strategy", "seeds"]].assign(**{AREA: values.pop("text")})
    caption = f"Mean accuracy in percent from {curves['labels'].min()} to {most} labels."
    if not math.isnan(target):
        shown["labels to match (median)"] = [
            f"{n:.0f}" if n <= most else f"over {most}" for n in values["median_labels"]
        ]
        shown["seeds that got there"] = values["reached"]
        caption += f" To match is to first reach {target:.1%}, random's final mean; noise makes that optimistic."
    return Table("efficiency", caption, shown, values)


def set_quality(study: Study) -> pd.DataFrame:
    """The main arm's sets at each gamma and epsilon, after its smallest budget."""
    keys = [*RUN_KEYS, "gamma", "epsilon"]
    rows = pd.concat([study.table("sets.csv", keys), study.fixed]).drop_duplicates(keys).dropna(subset="val_e")
    return rows[(rows["arm"] == study.main) & (rows["acquired"] > 0)].query("acquired == acquired.min()")


def set_table(study: Study, sets: pd.DataFrame) -> Table:
    """Table 6."""
    paper, records, lines = published_sets(experiment_of(study)), [], []
    for epsilon in sorted(sets["epsilon"].unique()):
        rows = sets[sets["epsilon"] == epsilon]
        means = rows.groupby("gamma")[PAPER_METRICS].mean()
        scores = {}  # a score's name: its name in the paper, and the gamma for each metric
        for gamma in sorted({0.5, 1.0, study.manifest["settings"]["conformal"]["gamma"]} & set(means.index)):
            name = {0.5: "margin", 1.0: "hinge"}.get(gamma, "")
            scores[f"{name} (gamma {gamma:g})".strip()] = name, dict.fromkeys(SET_METRICS, gamma)
        if len(means) > 1:
            merit = {"val_e": -(means["val_e"] - epsilon).abs(), "sin_p": means["sin_p"], "avg_c": -means["avg_c"]}
            scores["best gamma on test"] = "best", {key: each.idxmax() for key, each in merit.items()}
        for score, (name, gammas) in scores.items():
            line = {"epsilon": f"{epsilon:g}", "score": score}
            for key, gamma in gammas.items():
                numbers = _numbers(study.intervals.share(rows[rows["gamma"] == gamma][key]))
                published = paper.get((epsilon, f"{name} {key}"))
                records.append({"epsilon": epsilon, "score": score, "metric": key, "gamma": gamma, **numbers})
                records[-1]["paper"] = published
                line[SET_METRICS[key]] = numbers["text"] + _in_brackets(published)
            lines.append(line)
    caption = (
        f"Plain prediction sets of {study.main} after {sets['acquired'].iloc[0]} items, in percent, over "
        f"{seeds_text(sets.groupby(['gamma', 'epsilon']).size())}."
    )
    if sets["gamma"].nunique() > 1:
        caption += " The best gamma is chosen on the test set, so it flatters, and no bound holds for it."
    caption += f" At a fixed gamma, ValE is {val_e_basis(study.manifest)}."
    if paper:
        caption += " The paper's figures are in brackets."
    return Table("sets", caption, pd.DataFrame(lines).fillna(""), pd.DataFrame(records).drop(columns="text"))


def overview(studies: list[Study]) -> Table | None:
    """CPAL-LR at its defaults in each cell of Table 5."""
    records, lines = [], []
    for experiment in TABLE_5:
        paper = published_accuracy(experiment)
        for study in [study for study in studies if experiment_of(study) == experiment] or [None]:  # type: ignore[list-item]
            line = {"study": study.title if study else ", ".join(experiment)}
            for place, n in zip(("smallest", "middle", "largest"), PROTOCOLS[experiment[0]][2], strict=True):
                cell = f"arm == 'cpal_lr' and acquired == {n}"
                numbers = _numbers(
                    study.intervals.share(study.fixed.query(cell)["accuracy"]) if study else estimate([])
                )
                records.append({"study": line["study"], "acquired": n, **numbers, "paper": paper["cpal_lr", n]})
                line[f"{place} budget"] = f"{n}: {numbers['text'] or 'not run'}{_in_brackets(paper['cpal_lr', n])}"
            lines.append(line | {"seeds": str(max(record["seeds"] for record in records[-3:]))})
    values = pd.DataFrame(records).drop(columns="text")
    caption = (
        "Table 5: CPAL-LR's test accuracy at its default setting, with the paper's best of grid on test in brackets."
    )
    return Table("table5", caption, pd.DataFrame(lines), values) if values["seeds"].any() else None


def _curves(study: Study) -> pd.DataFrame:
    """The runs over the budgets that every arm has, so that all curves span one range."""
    rows = study.fixed.sort_values("acquired", kind="stable")
    shared = rows[rows.groupby("acquired")["arm"].transform("nunique") == rows["arm"].nunique()]
    points = shared["acquired"].nunique()
    whole = shared[shared.groupby(["arm", "seed"])["acquired"].transform("size") == points]
    return whole if points > 1 and whole["arm"].nunique() == rows["arm"].nunique() else rows.iloc[:0]


def _areas(curves: pd.DataFrame) -> pd.DataFrame:
    """For each arm and seed, `accuracy` and each item's `correct`, averaged along the curve."""
    records = []
    for (arm, seed), run in curves.groupby(["arm", "seed"]):
        weights = area_weights(run["labels"])
        correct = weights @ np.stack(run["correct"].tolist()) if run["correct"].notna().all() else None
        records.append({"arm": arm, "seed": seed, "accuracy": weights @ run["accuracy"], "correct": correct})
    return pd.DataFrame(records)


def _numbers(found: Estimate, sign: str = "") -> dict[str, Any]:
    return {
        "seeds": found.n,
        "mean": 100 * found.mean,
        "half_width": 100 * found.half_width,
        "text": found.percent(sign),
    }


def _in_brackets(published: float | None) -> str:
    return "" if published is None or math.isnan(published) else f" [{published:.1f}]"


def _verdict(difference: float, p: float) -> str:
    return "no difference shown" if not p < 0.05 else "better" if difference > 0 else "worse"


def _wide(name: str, caption: str, values: pd.DataFrame, order: list[str]) -> Table:
    """A row for each strategy and a column for each budget."""
    cells = values.pivot(index="strategy", columns="acquired", values="text")
    shown = cells.reindex(index=order, columns=values["acquired"].unique()).fillna("").rename(columns=str)
    counts = values[values["seeds"] > 0].groupby("strategy")["seeds"]
    shown.insert(0, "seeds", counts.agg(lambda each: seeds_text(each).rsplit(" ", 1)[0]).reindex(order).fillna("0"))
    return Table(name, caption, shown.rename_axis(columns=None).reset_index(), values.drop(columns="text"))
