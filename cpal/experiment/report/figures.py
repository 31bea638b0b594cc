"""The report's figures."""

from collections.abc import Callable
from functools import partial
from itertools import chain, cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cpal.experiment.arms import RANDOM_ALL
from cpal.experiment.curves import Curve, compare, draw_comparison, draw_curves, percent_curve, seeds_note
from cpal.experiment.layout import EDGE, GAP, LEFT, Layout, house_style
from cpal.experiment.report.comparisons import PAPER_METRICS, set_quality
from cpal.experiment.report.heat_map import fills_a_grid, heat_maps
from cpal.experiment.report.study import Study
from cpal.experiment.styles import SHAPES, SIZES, styles_of
from cpal.experiment.summary import SET_METRIC_TITLES
from cpal.experiment.tables import RUN_KEYS

FIGURE_TITLES = {
    "curves": "learning curves",
    "heat_map": "accuracy by eta and lambda",
    "picks": "picks in the plane",
    "gamma": "prediction sets by gamma",
}
MEANINGS = {"val_e": "sets that miss the class", "sin_p": "sets of one class", "avg_c": "set size over all classes"}
CLASS_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#332288", "#56b4e9", "#999933")
"""From the palettes of Okabe and Ito and of Paul Tol."""
MOST_PLANES = 12
"""Of more arms, the figure of picks draws these many, and says so."""
LEAST_SWEEP = 4
"""With fewer settings than this, curves say more than a heat map."""

Drawing = Callable[[float], Figure]
"""Draws a figure at a width in inches."""


def figures_of(study: Study) -> dict[str, Drawing]:
    """Each figure that the study has the results for, by the name of its file. The first shows its conclusion."""
    figures = {"curves": curves_of(study)}
    for number, setting in enumerate(study.grids, 1):
        name = "heat_map" if number == 1 else f"heat_map-{number}"
        figures[name] = partial(heat_maps, study, setting=setting)
    if _is_sweep(study):
        figures = {"heat_map": figures["heat_map"]} | figures
    points = study.table("points.csv", ["seed", "id"])
    if len(points):
        picks = study.table("picks.csv", [*RUN_KEYS, "rank"])
        if len(picks) and points["seed"].isin(picks["seed"]).any():
            points = points[points["seed"].isin(picks["seed"])]
            figures["picks"] = partial(picks_in_the_plane, study, points.query("seed == seed.min()"), picks)
    sets = set_quality(study)
    if sets["gamma"].nunique() > 1:
        curves = {metric: _set_curves(study, sets, metric) for metric in PAPER_METRICS}
        figures["gamma"] = partial(sets_against_gamma, study, sets, curves)
    return figures


def curves_of(study: Study) -> Drawing:
    """Each arm's test accuracy against the labels used, and its paired difference from random."""
    comparison = compare(study.results, study.standings)
    by_short_name = styles_of(map(study.short_name, comparison.accuracy))
    styles = {arm: by_short_name[study.short_name(arm)] for arm in comparison.accuracy}
    return partial(draw_comparison, comparison, styles, study.title)


@house_style()
def picks_in_the_plane(study: Study, points: pd.DataFrame, picks: pd.DataFrame, width: float) -> Figure:
    """What each arm picked from one trial's two-dimensional pool, like the paper's Figure 1."""
    seed = points["seed"].iloc[0]
    picks = picks[picks["seed"] == seed].query("acquired == acquired.max()")
    with_picks = set(picks["arm"]) - {RANDOM_ALL}  # its picks are random's
    cells = study.grid_cells
    cells = cells[_is_end_or_middle(cells["eta_scale"]) & _is_end_or_middle(cells["lam"])]
    no_cells = study.fixed["arm"][~study.fixed["arm"].isin(study.grid_cells["arm"])]
    wanted = [*no_cells, *cells.sort_values(["eta_scale", "lam"])["arm"], *study.fixed["arm"]]
    arms = [arm for arm in dict.fromkeys(wanted) if arm in with_picks][:MOST_PLANES]

    note = f"The {picks['acquired'].max()} picks (rings) among the pool of 1 seed, seed {seed}."
    if len(arms) < len(with_picks):
        note += f" Of {len(with_picks)} strategies, {len(arms)} are drawn."
    layout = Layout(width, study.title, note)
    rows = layout.panels(arms or [""], least_width=1.2, height=1.25, left=EDGE, right=EDGE, below=GAP / 2)
    for axes, arm in zip(chain(*rows), arms, strict=False):
        for (_, members), marker, colour in zip(points.groupby("label"), cycle(SHAPES), cycle(CLASS_COLOURS)):
            axes.plot(members["x"], members["y"], marker, color=colour, ms=SIZES[marker] / 2.2, mew=0, alpha=0.5)
        picked = points[points["id"].isin(picks.loc[picks["arm"] == arm, "id"])]
        axes.plot(picked["x"], picked["y"], "o", color="black", ms=4.5, mfc="none", mew=0.8)
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="#bbbbbb")
    return layout.finish()


@house_style()
def sets_against_gamma(study: Study, sets: pd.DataFrame, curves: dict[str, dict[str, Curve]], width: float) -> Figure:
    """The set metrics against gamma, like the paper's Figure 7, with coverage and set size on the right-hand axes.

    `curves` has, for each metric, a curve for each epsilon.
    """
    first = sets.iloc[0]
    labels = study.results.loc[study.results["acquired"] == first["acquired"], "labels"].max()
    seeds = seeds_note(sets["seed"].nunique(), with_intervals=True)
    note = f"Prediction sets of {first['arm']} with {labels} labels. {seeds} Thin lines mark each epsilon."
    layout = Layout(width, study.title, note)
    styles = styles_of(curves["val_e"])
    layout.legend(styles)

    panel_of = {}
    for metric, by_epsilon in curves.items():
        [[axes]] = layout.panels([MEANINGS[metric]], least_width=1, height=1.25, right=LEFT)
        if metric == "val_e":
            for epsilon, name in zip(sorted(sets["epsilon"].unique()), by_epsilon, strict=True):
                axes.axhline(100 * epsilon, color=styles[name].colour, lw=0.5)
        draw_curves(axes, by_epsilon, styles, with_bars=True)
        axes.set_ylabel(f"{SET_METRIC_TITLES[metric]} (%)")
        panel_of[metric] = axes
    layout.x_label("gamma")
    figure = layout.finish()
    _add_right_axis(panel_of["val_e"], "coverage (%)", slope=-1, offset=100)
    _add_right_axis(panel_of["avg_c"], "set size (classes)", slope=study.manifest["classes"] / 100, offset=0)
    return figure


def _is_sweep(study: Study) -> bool:
    """Whether most of the arms that the conclusion ranks are cells of a grid over eta and lambda."""
    if len(study.grids) != 1:
        return False
    ranked = set(study.fixed["arm"])
    cells = ranked & set(study.grid_cells["arm"])
    return len(cells) >= LEAST_SWEEP and len(cells) > len(ranked) / 2 and fills_a_grid(study.grid_cells)


def _set_curves(study: Study, sets: pd.DataFrame, metric: str) -> dict[str, Curve]:
    estimate = partial(study.intervals.set_metric, metric=metric, classes=study.manifest["classes"])
    return {f"epsilon {epsilon:g}": percent_curve(rows, "gamma", estimate) for epsilon, rows in sets.groupby("epsilon")}


def _add_right_axis(axes: Axes, label: str, slope: float, offset: float) -> None:
    """Show `slope * y + offset` on the right of a panel."""
    bottom, top = axes.get_ylim()
    twin = axes.twinx()
    twin.set(ylim=(slope * bottom + offset, slope * top + offset), ylabel=label)
    twin.spines["right"].set_visible(True)


def _is_end_or_middle(values: pd.Series) -> pd.Series:
    """Whether each value is the least, the middle or the greatest of the distinct ones."""
    distinct = sorted(values.unique().tolist())
    if not distinct:
        return values.isin([])
    return values.isin([distinct[0], distinct[len(distinct) // 2], distinct[-1]])
