"""The table that closes a job."""

import pandas as pd

from cpal.experiment.guarantee import val_e_basis
from cpal.experiment.intervals import Intervals
from cpal.experiment.manifest import Manifest
from cpal.experiment.statistics import estimate

SET_METRICS = {"val_e": "ValE", "sin_p": "SinP", "avg_c": "AvgC", "empty": "empty"}


def closing_table(results: pd.DataFrame, manifest: Manifest) -> str:
    """Means over seeds in percent, for each strategy and budget."""
    intervals = Intervals.of(manifest)
    shown = results[~results["in_grid"]].set_index("seed")
    random = shown[shown["arm"] == "random"]
    metrics = SET_METRICS if results["val_e"].notna().any() else {}
    lines = []
    for (arm, acquired), rows in shown.groupby(["arm", "acquired"], sort=False):
        first = rows.iloc[0]
        initial = acquired == 0 and arm != "random_all"
        if initial and arm != shown["arm"].iloc[0]:
            continue  # every strategy starts from the same model
        line = {"strategy": "(initial)" if initial else arm, "acquired": acquired, "labels": first["labels"]}
        line["accuracy"] = intervals.share(rows["accuracy"]).percent()
        if len(random):
            gain = intervals.difference(rows, random[random["acquired"] == acquired])
            line["vs random"] = "" if initial or arm == "random" else gain.percent("+")
        lines.append(line | {title: estimate([rows[key].mean()]).percent() for key, title in metrics.items()})

    first, seeds = results.iloc[0], results["seed"].nunique()
    notes = ["Differences are paired by seed; ± is a 95% interval." if seeds > 1 else "One seed gives no intervals."]
    if metrics:
        notes.append(f"ValE is the sets' error at a target of {first['epsilon']:.1%}: {val_e_basis(manifest)}.")
    if unweighted := int(shown["unweighted"].sum()):
        notes.append(
            f"{unweighted} picks had no weight in Eq. 6 and were taken by uncertainty; a lower eta avoids that."
        )
    if cells := results.loc[results["in_grid"], "arm"].nunique():
        notes.append(f"{cells} more grid cells are in results.csv; `cpal report` draws them.")
    table = pd.DataFrame(lines).sort_values("acquired", kind="stable").to_string(index=False)
    return "\n".join([f"{first['data']}, {first['learner']}: percent, mean of {seeds} seed(s)", table, *notes])
