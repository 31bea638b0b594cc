"""Print the tables of docs/results.md from the output of reproduce.py.

python scripts/summarise_reproduction.py outputs/reproduction
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

from cpal.experiment.report.collect import collect
from cpal.experiment.report.comparisons import set_quality
from cpal.experiment.report.published import experiment_of, published_accuracy, published_sets
from cpal.experiment.report.study import Study, main_studies
from cpal.experiment.tables import RUN_KEYS

Row = dict[str, object]


def accuracies(studies: list[Study]) -> Iterator[Row]:
    for study in studies:
        paper = published_accuracy(experiment_of(study))
        fixed = study.fixed.assign(arm=study.fixed["arm"].map(study.short_name))
        table = fixed.pivot(index=["acquired", "seed"], columns="arm", values="accuracy")
        for n, by_seed in table.groupby("acquired"):
            if n and (not paper or ("cpal_lr", n) in paper):
                rivals = by_seed.drop(columns=["cpal_lr", "random_all"], errors="ignore").mean()
                rows = fixed[fixed["acquired"] == n].set_index("seed")
                gain = study.intervals.difference(rows.query("arm == 'cpal_lr'"), rows.query("arm == 'random'"))
                yield {
                    "Study": study.title,
                    "N": n,
                    "Paper": paper.get(("cpal_lr", n), ""),
                    "CPAL-LR": study.intervals.proportion(by_seed["cpal_lr"]).percent(),
                    "minus random": gain.percent("+"),
                    "Best rival": f"{100 * rivals.max():.1f} `{rivals.idxmax()}`",
                    "`random_all`": f"{100 * by_seed['random_all'].mean():.1f}" if "random_all" in by_seed else "",
                }


def error_rates(studies: list[Study]) -> Iterator[Row]:
    """Each cell is the budget whose mean ValE lies the most standard errors above epsilon."""
    for study in studies:
        sets = study.table("sets.csv", [*RUN_KEYS, "gamma", "epsilon"]).query("acquired > 0 and gamma == 0.5")
        row: Row = {"Data": study.manifest["data"], "Holdout": "yes" if study.manifest["sizes"]["holdout"] else "no"}
        for epsilon, rows in sets.groupby("epsilon"):
            errors = rows.groupby("acquired")["val_e"].agg(["mean", "sem"])
            excess = (errors["mean"] - epsilon) / errors["sem"]
            row[f"ε = {epsilon:.0%}"] = f"{100 * errors['mean'][excess.idxmax()]:.2f} ({excess.max():+.1f} SE)"
        yield row


def set_sizes(studies: list[Study]) -> Iterator[Row]:
    """At the default gamma a set that is not empty holds the top class, so only empty sets grow when shown."""
    for study in studies:
        paper = published_sets(experiment_of(study))
        if paper:
            means = set_quality(study).query("gamma == 0.5").groupby("epsilon")[["avg_c", "empty"]].mean()
            shown = 100 * (means["avg_c"] + means["empty"] / study.manifest["classes"])
            row: Row = {"Study": study.title}
            for epsilon, size in shown.items():
                row[f"ε = {epsilon:.0%}"] = f"{size:.1f} [{paper[epsilon, 'best avg_c']}]"
            yield row


def print_table(rows: list[Row]) -> None:
    if rows:
        print_line(rows[0].keys())
        print_line(["---"] * len(rows[0]))
    for row in rows:
        print_line(row.values())
    print()


def print_line(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    paper = [study for study in main_studies(collect(folder / "paper")[0]) if experiment_of(study)]
    print_table(list(accuracies(paper)))
    print_table(list(set_sizes(paper)))
    print_table(list(accuracies(collect(folder / "seeds" / "selector")[0])))
    print_table(list(error_rates(collect(folder / "seeds" / "validity")[0])))


if __name__ == "__main__":
    main()
