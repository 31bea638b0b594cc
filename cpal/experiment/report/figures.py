"""The report's figures."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cpal.experiment.arms import RANDOM_ALL
from cpal.experiment.curves import learning_curves, percent_curve, seeds_text
from cpal.experiment.report.collect import Study
from cpal.experiment.report.comparisons import PAPER_METRICS, set_quality
from cpal.experiment.summary import SET_METRIC_TITLES
from cpal.experiment.tables import RUN_KEYS

MAX_PANELS = 12
LEAST_COLOUR_SPAN = 2
"""A heat map's colours span at least so many points of accuracy, or noise would look like structure."""
DARK_BELOW = 0.6
"""Cells in this lower part of the colour map get white text."""


def figures_of(study: Study) -> Iterator[tuple[str, Figure]]:
    """Each figure that the study has the results for, with a name for its file."""
    yield "curves", learning_curves(study.results, study.intervals, study.title)
    if study.grid_cells["arm"].nunique() > 1:
        yield "heat_map", heat_maps(study.grid_cells, study.title)
    points = study.table("points.csv", ["seed", "id"])
    if len(points):
        picks = study.table("picks.csv", [*RUN_KEYS, "rank"])
        if len(picks) and points["seed"].isin(picks["seed"]).any():
            points = points[points["seed"].isin(picks["seed"])]
            yield "picks", picks_in_the_plane(study, points.query("seed == seed.min()"), picks)
    sets = set_quality(study)
    if sets["gamma"].nunique() > 1:
        yield "gamma", sets_against_gamma(study, sets)


def heat_maps(cells: pd.DataFrame, title: str) -> Figure:
    """Mean accuracy over eta and lambda for each budget, like the paper's Figures 2 and 6."""
    # Unless a job fixes eta, it is a multiple (`eta_scale`) of a width that is chosen from the data.
    auto = ~cells["setting"].str.contains(r"\beta=")
    cells = cells.assign(auto=auto, width=cells["eta_scale"].where(auto, cells["eta"]))
    varied = cells.groupby("acquired").filter(lambda rows: rows["arm"].nunique() > 1)
    if len(varied):
        cells = varied
    budgets = cells.groupby("acquired")
    across = 2 if len(budgets) == 4 else 3
    figure, panels = _panels(min(len(budgets), MAX_PANELS), across, width=4.0, height=3.2)
    seed_counts = []
    for axes, (acquired, rows) in zip(panels, budgets, strict=False):
        # Cells are comparable only on the seeds that they all have.
        shared = rows[rows.groupby("seed")["arm"].transform("nunique") == rows["arm"].nunique()]
        if len(shared):
            rows = shared
        seed_counts += rows.groupby("arm").size().tolist()
        _draw_heat_map(axes, 100 * rows.pivot_table(index="lam", columns=["auto", "width"], values="accuracy"))
        axes.set_title(f"{acquired} items acquired", fontsize=10)
    figure.suptitle(f"{title}\nCPAL-LR's test accuracy (%), mean of {seeds_text(pd.Series(seed_counts))}", fontsize=10)
    return figure


def _draw_heat_map(axes: Axes, means: pd.DataFrame) -> None:
    lowest = min(means.min().min(), means.max().max() - LEAST_COLOUR_SPAN)
    image = axes.imshow(means, origin="lower", aspect="auto", cmap="viridis", vmin=lowest)
    for (row, column), value in np.ndenumerate(means.to_numpy()):
        if not np.isnan(value):
            colour = "white" if np.less(image.norm(value), DARK_BELOW) else "black"
            axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour, fontsize=8)
    widths = [f"{width:g} auto" if is_auto else f"{width:g}" for is_auto, width in means.columns.tolist()]
    axes.set_xticks(range(len(widths)), widths, fontsize=8)
    axes.set_yticks(range(len(means)), [f"{lam:g}" for lam in means.index], fontsize=8)
    axes.set(xlabel="eta", ylabel="lambda")


def picks_in_the_plane(study: Study, points: pd.DataFrame, picks: pd.DataFrame) -> Figure:
    """What each arm picked from one trial's two-dimensional pool, like the paper's Figure 1."""
    seed = points["seed"].iloc[0]
    picks = picks[picks["seed"] == seed].query("acquired == acquired.max()")
    cells = study.grid_cells
    cells = cells[_is_end_or_middle(cells["eta_scale"]) & _is_end_or_middle(cells["lam"])]
    wanted = dict.fromkeys([*study.fixed["arm"], *cells.sort_values(["eta_scale", "lam"])["arm"]])
    with_picks = set(picks["arm"]) - {RANDOM_ALL}  # its picks are random's
    arms = [arm for arm in wanted if arm in with_picks][:MAX_PANELS]

    figure, panels = _panels(max(len(arms), 1), across=4, width=2.6, height=2.6)
    for axes, arm in zip(panels, arms, strict=False):
        for _, members in points.groupby("label"):
            axes.scatter(members["x"], members["y"], s=4, alpha=0.4, linewidths=0)
        picked_ids = picks.loc[picks["arm"] == arm, "id"]
        picked = points[points["id"].isin(picked_ids)]
        axes.scatter(picked["x"], picked["y"], s=28, facecolors="none", edgecolors="black")
        axes.set_title(arm, fontsize=8)
        axes.tick_params(labelsize=7)
    figure.suptitle(f"{study.title}\nthe {picks['acquired'].max()} picks (rings) of 1 seed, seed {seed}", fontsize=10)
    return figure


def sets_against_gamma(study: Study, sets: pd.DataFrame) -> Figure:
    """The set metrics against gamma, like the paper's Figure 7, with coverage and set size on the right-hand axes."""
    figure, panels = _panels(len(PAPER_METRICS), across=3, width=3.8, height=3.2)
    panel_of = dict(zip(PAPER_METRICS, panels, strict=True))
    for metric, axes in panel_of.items():
        for epsilon, rows in sets.groupby("epsilon"):
            estimate = partial(study.intervals.set_metric, metric=metric, classes=study.manifest["classes"])
            gammas, mean, half_width = percent_curve(rows, "gamma", estimate)
            [line] = axes.plot(gammas, mean, marker="o", ms=3, label=f"epsilon {epsilon:g}")
            low = (mean - half_width).clip(0, 100)
            high = (mean + half_width).clip(0, 100)
            axes.fill_between(gammas, low, high, color=line.get_color(), alpha=0.12, lw=0)
            if metric == "val_e":
                axes.axhline(100 * rows["epsilon"].iloc[0], color=line.get_color(), ls=":", lw=1)
        axes.set(xlabel="gamma", ylabel=f"{SET_METRIC_TITLES[metric]} (%)")
        axes.grid(alpha=0.25)
    _add_right_axis(panel_of["val_e"], "coverage (%)", slope=-1, offset=100)
    _add_right_axis(panel_of["avg_c"], "set size (classes)", slope=study.manifest["classes"] / 100, offset=0)

    figure.legend(handles=panels[-1].lines, loc="outside lower center", ncols=6, frameon=False, fontsize=9)
    first = sets.iloc[0]
    seeds = seeds_text(sets.groupby(["gamma", "epsilon"]).size())
    subtitle = f"{first['arm']} after {first['acquired']} items; {seeds}, 95% intervals"
    figure.suptitle(f"{study.title}\n{subtitle}", fontsize=10)
    return figure


def _add_right_axis(axes: Axes, label: str, slope: float, offset: float) -> None:
    """Show `slope * y + offset` on the right of a panel."""
    bottom, top = axes.get_ylim()
    axes.twinx().set(ylim=(slope * bottom + offset, slope * top + offset), ylabel=label)


def _is_end_or_middle(values: pd.Series) -> pd.Series:
    """Whether each value is the least, the middle or the greatest of the distinct ones."""
    distinct = sorted(values.unique().tolist())
    if not distinct:
        return values.isin([])
    return values.isin([distinct[0], distinct[len(distinct) // 2], distinct[-1]])


def _panels(count: int, across: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """A figure with a grid of panels, each of that width and height in inches."""
    columns = min(count, across)
    rows = math.ceil(count / across)
    title_width = 5.5
    title_height = 0.5
    figure = Figure(figsize=(max(width * columns, title_width), height * rows + title_height), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
