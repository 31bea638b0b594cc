"""A section's conclusion, and the two tables that give verdicts."""

from itertools import permutations
from typing import Any

import pandas as pd

from cpal.experiment.report.sentences import WHY_UNRANKED, conclusion_of
from cpal.experiment.report.standings import RANDOM, Standings
from cpal.experiment.report.study import Study
from cpal.experiment.report.table import Table, percent_columns
from cpal.experiment.report.words import counted
from cpal.experiment.statistics import ALPHA, Saving, rounded

UNDECIDED = "no difference shown"
MARKS = {"better": "W", "worse": "L", UNDECIDED: "·"}


def conclusion(study: Study) -> str:
    """The sentences that open a section."""
    return conclusion_of(study.standings)


def ranking(study: Study) -> Table:
    """A row for each arm, the best first, with how it fares against the leader and against random."""
    standings = study.standings
    rivals = {}
    if len(standings.arms) > 1:
        rivals["leader"] = standings.leader
    if RANDOM in standings.arms[1:]:
        rivals[RANDOM] = RANDOM
    savings = {arm: standings.saving(arm, RANDOM) for arm in standings.arms if RANDOM in rivals}

    lines = []
    records = []
    for arm, rank in standings.ranks.items():
        accuracy = percent_columns(standings.accuracy(arm))
        line = {"#": str(rank), "strategy": arm, "accuracy": accuracy.pop("text")}
        record = {"rank": rank, "strategy": arm, **accuracy}
        for name, rival in rivals.items():
            pair = _pair(standings, arm, rival) if arm != rival else {}
            line[f"vs {name}"] = _gap_text(pair) if pair else ""
            record |= {f"vs_{name}_{key}": value for key, value in pair.items() if key != "seeds"}
        if rivals and arm == standings.leader:
            line["vs leader"] = "leads"
        saving = savings.get(arm)
        if any(savings.values()):
            line["labels saved"] = _saving_text(saving) if saving else ""
        if saving:
            record |= {"labels_saved": saving.labels, "saved_at_least": saving.at_least}
        lines.append(line)
        records.append(record)
    caption = _ranking_caption(study, has_savings=any(savings.values()))
    return Table("ranking", caption, pd.DataFrame(lines), pd.DataFrame(records), "Ranking")


def win_matrix(study: Study) -> Table:
    """The verdict on every pair of arms. The CSV form has each pair's difference and p-values."""
    standings = study.standings
    arms = standings.arms
    pairs = {(arm, other): _pair(standings, arm, other) for arm, other in permutations(arms, 2)}
    numbers = [str(number) for number in range(1, len(arms) + 1)]
    shown = pd.DataFrame({"#": numbers, "strategy": arms})
    marks = {
        number: [MARKS[pairs[arm, other]["verdict"]] if arm != other else "" for arm in arms]
        for number, other in zip(numbers, arms, strict=True)
    }
    values = pd.DataFrame([{"strategy": arm, "against": other, **pair} for (arm, other), pair in pairs.items()])
    caption = (
        "Each row against the strategy with the column's number. W: the row wins; L: it loses; "
        f"a dot: no difference was shown. {_test_text(standings)}"
    )
    return Table("wins", caption, shown.join(pd.DataFrame(marks)), values, "Who beats whom")


def _pair(standings: Standings, arm: str, other: str) -> dict[str, Any]:
    """The first arm minus the second, as columns of `Table.values`."""
    gap = standings.gap(arm, other)
    columns = percent_columns(gap)
    del columns["text"]
    return columns | {
        "standard_error": 100 * gap.standard_error,
        "test_set_error": 100 * gap.extra_error,
        "p": gap.p_value,
        "p_holm": standings.p_holm(arm, other),
        "verdict": _verdict(standings, arm, other),
    }


def _verdict(standings: Standings, arm: str, other: str) -> str:
    if standings.beats(arm, other):
        return "better"
    if standings.beats(other, arm):
        return "worse"
    return UNDECIDED if standings.seeds > 1 else "not tested"


def _gap_text(pair: dict[str, Any]) -> str:
    gap = rounded(pair["mean"], 1, "+")
    return f"{gap} {pair['verdict']}" if pair["p_holm"] < ALPHA else gap


def _saving_text(saving: Saving) -> str:
    return f"{saving.labels} or more" if saving.at_least else str(saving.labels)


def _test_text(standings: Standings) -> str:
    arms = len(standings.arms)
    pairs = arms * (arms - 1) // 2
    correction = f", with Holm's correction over all {pairs} pairs" if pairs > 1 else ""
    return (
        f"Verdicts come from two-sided paired t-tests over {standings.seeds} seeds, "
        f"at the {ALPHA:.0%} level{correction}. Their variances count the test set's sampling noise."
    )


def _ranking_caption(study: Study, has_savings: bool) -> str:
    standings = study.standings
    labels = standings.curves.index
    budgets = f"at {labels[0]} labels"
    if len(labels) > 1:
        budgets = f"averaged over {counted(len(labels), 'budget')} from {labels[0]} to {labels[-1]} labels"
    sentences = [f"Test accuracy in percent, {budgets}; {study.precision}."]
    if len(standings.arms) > 1:
        sentences.append("Gaps are the row minus the other, in points.")
    if len(standings.arms) > 1 and standings.seeds > 1:
        sentences.append(f"A row is called better or worse only where that is significant. {_test_text(standings)}")
    if has_savings:
        sentences.append("Labels saved: how much sooner a row that beats random reaches random's final accuracy.")
    if standings.unranked:
        sentences.append(f"Grid cells are not ranked: {WHY_UNRANKED}.")
    return " ".join([*sentences, *study.notes])
