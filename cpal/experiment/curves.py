"""Draw learning curves."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cpal.experiment.intervals import Intervals, shows_balanced_accuracy
from cpal.experiment.statistics import Estimate

HIGHLIGHTS = {"cpal_lr": ("#c1121f", "-"), "random": ("#222222", "--"), "random_all": ("#888888", ":")}
"""The colour and line style of the arms that stand out in every figure."""
RESERVED_COLOURS = (3, 7)
"""The red and the grey of matplotlib's tab10, which look like the highlights."""
MARKERS = "osD^vP<X>h"
MAX_BANDS = 4
"""With more arms than this, only the highlights get a band for their interval, since bands would hide each other."""

Estimator = Callable[[pd.DataFrame], Estimate]
"""Makes an estimate from one row for each seed."""


def count_range(counts: pd.Series) -> str:
    """Such as "3 to 5", or "5" if all counts are equal."""
    fewest = counts.min()
    most = counts.max()
    return f"{fewest} to {most}" if fewest < most else str(fewest)


def seeds_text(counts: pd.Series) -> str:
    """Say how many seeds the parts of a figure or a table rest on.

    >>> seeds_text(pd.Series([3, 5])), seeds_text(pd.Series([1]))
    ('3 to 5 seeds', '1 seed')
    """
    noun = "seeds" if counts.max() > 1 else "seed"
    return f"{count_range(counts)} {noun}"


def percent_curve(rows: pd.DataFrame, x: str, estimate: Estimator) -> tuple[NDArray, NDArray, NDArray]:
    """The distinct values of column `x`, and at each the mean that its rows give and its half-width, in percent."""
    estimates = {value: estimate(by_seed) for value, by_seed in rows.groupby(x)}
    means = np.array([each.mean for each in estimates.values()])
    half_widths = np.array([each.half_width for each in estimates.values()])
    return np.array(list(estimates)), 100 * means, 100 * half_widths


def learning_curves(results: pd.DataFrame, intervals: Intervals, title: str) -> Figure:
    """Each arm's mean test accuracy with its 95% interval, against the number of labels used.

    Where the classes are uneven, a second panel has balanced accuracy.
    """
    shown = results[~results["in_grid"]]
    measures: dict[str, Estimator] = {"test accuracy (%)": lambda seeds: intervals.proportion(seeds["accuracy"])}
    if shows_balanced_accuracy(results):
        measures["balanced test accuracy (%)"] = intervals.balanced_accuracy
    figure = Figure(figsize=(7.5 if len(measures) == 1 else 11, 4.2), layout="constrained")
    panels = figure.subplots(ncols=len(measures), squeeze=False)[0]
    for axes, (name, estimate) in zip(panels, measures.items(), strict=True):
        _draw_curves(axes, shown, estimate)
        axes.set(xlabel="labels used, calibration included", ylabel=name)

    seeds = seeds_text(shown.groupby(["arm", "labels"]).size())
    set_title = panels[0].set_title if len(panels) == 1 else figure.suptitle
    set_title(f"{title}\n{seeds}, 95% intervals", fontsize=10)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize=9)
    return figure


def _draw_curves(axes: Axes, results: pd.DataFrame, estimate: Estimator) -> None:
    arms = results.groupby("arm", sort=False)
    colours = [colour for i, colour in enumerate(colormaps["tab10"](range(10))) if i not in RESERVED_COLOURS]
    for i, (arm, rows) in enumerate(arms):
        labels, mean, half_width = percent_curve(rows, "labels", estimate)
        colour, line_style = HIGHLIGHTS.get(str(arm), (colours[i % len(colours)], "-"))
        style: dict[str, Any] = {"color": colour, "marker": MARKERS[i % len(MARKERS)], "ms": 4, "label": arm}
        if arm in HIGHLIGHTS or len(arms) <= MAX_BANDS:
            axes.plot(labels, mean, line_style, lw=2, zorder=3, **style)
            axes.fill_between(labels, mean - half_width, mean + half_width, color=colour, alpha=0.12, lw=0)
        else:
            axes.plot(labels, mean, line_style, lw=1, zorder=2, **style)
            axes.errorbar(labels, mean, half_width, fmt="none", elinewidth=0.6, capsize=2, color=colour, zorder=2)

    bottom, top = axes.get_ylim()
    axes.set_ylim(max(bottom, 0), min(top, 100.2))  # a line at 100% stays visible
    axes.locator_params(axis="x", integer=True)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
