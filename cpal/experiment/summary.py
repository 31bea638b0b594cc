"""The table that closes a job."""

import pandas as pd

from cpal.experiment.statistics import estimate
from cpal.experiment.tables import arm_names

SET_METRICS = {"val_e": "ValE", "sin_p": "SinP", "avg_c": "AvgC", "empty": "empty"}


def closing_table(results: pd.DataFrame, guaranteed: bool) -> str:
    """Means over seeds in percent, for each strategy and budget."""
    shown = results[~results["in_grid"]].assign(arm=arm_names(results))
    random = shown[shown["arm"] == "random"].set_index(["acquired", "seed"])["accuracy"]
    lines, metrics = [], SET_METRICS if results["val_e"].notna().any() else {}
    for (arm, _), rows in shown.groupby(["arm", "acquired"], sort=False):
        accuracy, first = rows.set_index(["acquired", "seed"])["accuracy"], rows.iloc[0]
        initial = first["acquired"] == 0 and arm != "random_all"
        if initial and arm != shown["arm"].iloc[0]:
            continue  # every strategy starts from the same model
        line = {"strategy": "(initial)" if initial else arm, "acquired": first["acquired"], "labels": first["labels"]}
        line["accuracy"] = estimate(accuracy).percent()
        if len(random):
            line["vs random"] = "" if initial or arm == "random" else estimate(accuracy - random).percent("+")
        lines.append(line | {title: estimate([rows[key].mean()]).percent() for key, title in metrics.items()})

    first, seeds = results.iloc[0], results["seed"].nunique()
    notes = ["Differences are paired by seed; ± is a 95% interval." if seeds > 1 else "One seed gives no intervals."]
    if metrics:
        kind = "guaranteed by the holdout." if guaranteed else "measured; conformal.holdout=true guarantees it."
        notes.append(f"ValE is the sets' error at a target of {first['epsilon']:.1%}: {kind}")
    if unweighted := int(shown["unweighted"].sum()):
        notes.append(
            f"{unweighted} picks had no weight in Eq. 6 and were taken by uncertainty; a lower eta avoids that."
        )
    if cells := arm_names(results[results["in_grid"]]).nunique():
        notes.append(f"{cells} more grid cells are in results.csv; `cpal report` draws them.")
    table = pd.DataFrame(lines).sort_values("acquired", kind="stable").to_string(index=False)
    return "\n".join([f"{first['data']}, {first['learner']}: percent, mean of {seeds} seed(s)", table, *notes])
