"""Learning curves."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from cpal.experiment.intervals import Intervals

HIGHLIGHTS = {"cpal_lr": ("#c1121f", "-"), "random": ("#222222", "--"), "random_all": ("#888888", ":")}
MARKERS = "osD^vP<X>h"


def seeds_text(counts: pd.Series) -> str:
    """How many seeds the parts of a figure rest on."""
    low, high = counts.min(), counts.max()
    return f"{low} to {high} seeds" if low < high else f"{low} seed{'s' * int(low > 1)}"


def learning_curves(results: pd.DataFrame, intervals: Intervals, title: str) -> Figure:
    """Mean test accuracy with its 95% interval, over every label used."""
    shown = results[~results["in_grid"]]
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes, arms = figure.subplots(), shown.groupby("arm", sort=False)
    colours = [colour for i, colour in enumerate(colormaps["tab10"](range(10))) if i not in (3, 7)]
    for i, (arm, rows) in enumerate(arms):
        points = {labels: intervals.share(each) for labels, each in rows.groupby("labels")["accuracy"]}
        x = np.array(list(points))
        mean, spread = 100 * np.array([(e.mean, e.half_width) for e in points.values()]).T
        colour, dashes = HIGHLIGHTS.get(str(arm), (colours[i % len(colours)], "-"))
        main = arm in HIGHLIGHTS or len(arms) <= 4
        style: dict[str, Any] = {"color": colour, "zorder": 3 if main else 2}
        axes.plot(x, mean, dashes, marker=MARKERS[i % len(MARKERS)], ms=4, lw=2 if main else 1, label=arm, **style)
        if main:
            axes.fill_between(x, mean - spread, mean + spread, color=colour, alpha=0.12, lw=0)
        else:  # more bands would hide each other
            axes.errorbar(x, mean, spread, fmt="none", elinewidth=0.6, capsize=2, **style)
    seeds = seeds_text(shown.groupby(["arm", "labels"]).size())
    axes.set_title(f"{title}\n{seeds}, 95% intervals", fontsize=10)
    axes.set(xlabel="labels used, calibration included", ylabel="test accuracy (%)")
    axes.set_ylim(max(axes.get_ylim()[0], 0), min(axes.get_ylim()[1], 100.2))
    axes.locator_params(axis="x", integer=True)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure
