"""Draw CPAL-LR's accuracy over eta and lambda, like the paper's Figures 2 and 6."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cpal.experiment.curves import seeds_note
from cpal.experiment.drawing import text_width
from cpal.experiment.layout import LINE, RIGHT, SMALL, TICKS, Layout, house_style, width_of
from cpal.experiment.report.sentences import WHY_UNRANKED
from cpal.experiment.report.standings import RANDOM
from cpal.experiment.report.study import Study
from cpal.experiment.report.words import listed

COLOURS = "YlGnBu"
"""It darkens steadily, so it reads the same in grey."""
LEAST_COLOUR_SPAN = 2
"""The colours span at least so many points of accuracy, or noise would look like structure."""
DARK_ABOVE = 0.6
"""Cells in this upper part of the colour map get white text."""
CELL_HEIGHT = 0.22
MOST_ROWS = 16
"""Beyond so many, rows get lower instead of the panel higher, and have no room for numbers."""
NUMBER_WIDTH = text_width("88.8", SMALL) + 0.02
PADDING = 0.06
TIMES = "\N{MULTIPLICATION SIGN}"


@house_style()
def heat_maps(study: Study, width: float, setting: str = "") -> Figure:
    """A panel for the mean over budgets and one for each budget, on one colour scale. `width` is in inches.

    `setting` names one of the study's grids. They all share the scale.
    """
    cells, beside = _on_and_off_the_map(_with_widths(study.grids[setting]))
    maps = _means(cells, study.fixed[study.fixed["arm"] == RANDOM])
    values = 100 * study.grid_cells.groupby(["arm", "labels"])["accuracy"].mean()
    norm = Normalize(min(values.min(), values.max() - LEAST_COLOUR_SPAN), values.max())

    seeds = seeds_note(study.seeds, with_intervals=False)
    name = f"CPAL-LR with {setting}" if setting else "CPAL-LR"
    first = next(iter(maps.values()))
    note = [f"{name} by eta and lambda.", seeds, *_remarks(cells, beside, first)]
    layout = Layout(width, study.title, " ".join(note))
    x_label, x_names = _eta_axis(first.columns)
    y_names = [f"{lam:g}" for lam in first.index]
    left = 0.28 + max(text_width(name, SMALL) for name in y_names)
    name_width = max(text_width(name, SMALL) for name in x_names)
    is_upright = (name_width + PADDING) * len(x_names) > width - left - RIGHT
    cell_width = PADDING + (NUMBER_WIDTH if is_upright else max(NUMBER_WIDTH, name_width))
    rows = layout.panels(
        list(maps),
        least_width=max(cell_width * len(x_names), 1.15),
        height=CELL_HEIGHT * min(max(len(y_names), 2), MOST_ROWS),
        left=left,
        below=name_width + 2 * PADDING if is_upright else TICKS,
    )
    for axes, means in zip(chain(*rows), maps.values(), strict=True):
        _draw_cells(axes, means.to_numpy(), norm)
        x_step = math.ceil(LINE * len(x_names) / width_of(axes))
        axes.set_xticks(np.arange(len(x_names))[::x_step], x_names[::x_step], rotation=90 if is_upright else 0)
        axes.set_yticks([])
    y_step = math.ceil(len(y_names) / MOST_ROWS)
    for leftmost, *_ in rows:
        leftmost.set_yticks(np.arange(len(y_names))[::y_step], y_names[::y_step])
        leftmost.set_ylabel("lambda")
    layout.x_label(x_label)

    [[bar]] = layout.panels([""], least_width=1, height=0.1, left=0.2 * width, right=0.2 * width)
    scale = ScalarMappable(norm, COLOURS)
    bar.figure.colorbar(scale, cax=bar, orientation="horizontal", ticks=MaxNLocator(5, steps=[1, 2, 5, 10]))
    layout.x_label("test accuracy (%)")
    return layout.finish()


def fills_a_grid(cells: pd.DataFrame) -> bool:
    """Whether the settings fill at least half of the heat map, which those of a random search do not."""
    placed = _with_widths(cells)
    return 2 * placed["arm"].nunique() >= placed["lam"].nunique() * placed.groupby(["auto", "width"]).ngroups


def _with_widths(cells: pd.DataFrame) -> pd.DataFrame:
    """Unless a job fixes eta, it is a multiple (`eta_scale`) of a width that is chosen from the data."""
    auto = ~cells["setting"].str.contains(r"\beta=(?!auto\b)")
    return cells.assign(auto=auto, width=cells["eta_scale"].where(auto, cells["eta"]))


def _on_and_off_the_map(cells: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A ranked setting is left off a grid's map if it would add a row or a column that is otherwise blank."""
    grid = cells[cells["in_grid"]]
    is_on_axes = cells["lam"].isin(grid["lam"]) & cells["width"].isin(grid["width"])
    is_whole = cells["arm"].nunique() == cells["lam"].nunique() * cells["width"].nunique()
    is_mostly_swept = 2 * len(grid) <= len(cells)
    is_on = is_on_axes | is_whole | is_mostly_swept
    return cells[is_on], cells[~is_on]


def _remarks(cells: pd.DataFrame, beside: pd.DataFrame, means: pd.DataFrame) -> Iterator[str]:
    """What a reader needs to square the map with the ranking."""
    if cells["in_grid"].any():
        yield f"Grid cells are not ranked: {WHY_UNRANKED}."
        if ranked := cells.loc[~cells["in_grid"], "arm"].unique().tolist():
            yield f"Of these settings, the ranking has only {listed(ranked)}."
    for arm, accuracy in beside.groupby("arm")["accuracy"].mean().items():
        yield f"The ranked {arm} is not on this grid; its mean over budgets is {accuracy:.1%}."
    if means.isna().to_numpy().any():
        yield "A blank cell was not run."


def _means(cells: pd.DataFrame, random: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Percent by lambda and eta, in numeric order, under each panel's heading, which gives random's to compare."""
    budgets = sorted(cells["labels"].unique())
    panels = {"mean over budgets": budgets} if len(budgets) > 1 else {}
    panels |= {f"{labels} labels": [labels] for labels in budgets}
    maps = {}
    for heading, labels in panels.items():
        if len(random):
            heading += f"\n(random: {100 * random.loc[random['labels'].isin(labels), 'accuracy'].mean():.1f})"
        rows = cells[cells["labels"].isin(labels)]
        maps[heading] = 100 * rows.pivot_table(index="lam", columns=["auto", "width"], values="accuracy")
    return maps


def _eta_axis(columns: pd.Index) -> tuple[str, list[str]]:
    """The axis's label, and each column's."""
    kinds = {is_auto for is_auto, _ in columns}
    if len(kinds) == 1:
        return "eta_scale" if kinds == {True} else "eta", [f"{value:g}" for _, value in columns]
    names = [f"{value:g}{TIMES if is_auto else ''}" for is_auto, value in columns]
    return f"eta, or with {TIMES} a multiple of the automatic eta", names


def _draw_cells(axes: Axes, means: np.ndarray, norm: Normalize) -> None:
    rows, columns = means.shape
    edges = (np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5)
    axes.pcolormesh(*edges, means, cmap=COLOURS, norm=norm, edgecolors="white", linewidth=0.5)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, pad=3)
    has_room = rows <= MOST_ROWS and columns * NUMBER_WIDTH <= width_of(axes)
    for (row, column), value in np.ndenumerate(means):
        ink = "white" if np.greater(norm(value), DARK_ABOVE) else "black"
        if has_room and not np.isnan(value):
            axes.text(column, row, f"{value:.1f}", ha="center", va="center_baseline", color=ink, size=SMALL)
