"""Draw learning curves, and their paired differences from random."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy
from numpy.typing import NDArray

from cpal.experiment.drawing import text_width, wrapped
from cpal.experiment.intervals import Intervals, shows_balanced_accuracy
from cpal.experiment.layout import EDGE, GAP, LEFT, LINE, SIZE, SMALL, Layout, house_style, width_of
from cpal.experiment.report.standings import RANDOM, Standings
from cpal.experiment.report.words import numeric_order
from cpal.experiment.statistics import Estimate
from cpal.experiment.styles import BUILT_IN, Style

MOST_CURVES = 24
"""Enough for every built-in strategy. Of more, a figure draws the best, and says so."""
MOST_WITH_BARS = 4
"""More curves than this have no room for error bars side by side. The panels of differences still have intervals."""
SHIFT = 0.05
"""The inches between two curves' markers at one budget, where there is room."""
BAR_SHIFT = 0.03
"""The least inches between two error bars."""
MOST_SHIFT = 0.3
"""All the shifts together take at most this share of the way between two budgets, unless error bars need more."""
MOST_MARKERS = 6
MARGIN = 0.07
"""The inches between a panel's side and the nearest marker."""
MARKER_GAP = 0.16
"""The least inches between two markers of a curve."""
ZERO_LINE: dict[str, Any] = BUILT_IN[RANDOM].line | {"marker": "", "linewidth": 0.7}

Estimator = Callable[[pd.DataFrame], Estimate]
"""Makes an estimate from one row for each seed."""


@dataclass(frozen=True, eq=False)
class Curve:
    """Means in percent at the increasing (points,) values `x`. The half-widths are NaN if there is one seed."""

    x: NDArray
    mean: NDArray
    half_width: NDArray

    @property
    def low(self) -> NDArray:
        return self.mean - self.half_width

    @property
    def high(self) -> NDArray:
        return self.mean + self.half_width


def percent_curve(rows: pd.DataFrame, x: str, estimate: Estimator) -> Curve:
    """The estimate that the rows give at each distinct value of column `x`."""
    estimates = {value: estimate(by_seed) for value, by_seed in rows.groupby(x)}
    means = np.array([each.mean for each in estimates.values()])
    half_widths = np.array([each.half_width for each in estimates.values()])
    return Curve(np.array(list(estimates)), 100 * means, 100 * half_widths)


@dataclass(frozen=True, eq=False)
class Comparison:
    """What a figure of learning curves shows. Estimating it once serves every size of the figure.

    Args:
        measures: each arm's curve of accuracy, and perhaps of balanced accuracy, by the measure's name.
        reference: the arm that is subtracted: random, or else the leader.
        differences: each other arm's paired difference in accuracy.
        seeds: how many each mean rests on.
        remarks: what the reader must know beyond that.
    """

    measures: dict[str, dict[str, Curve]]
    reference: str
    differences: dict[str, Curve]
    seeds: int
    remarks: list[str]

    @property
    def accuracy(self) -> dict[str, Curve]:
        return next(iter(self.measures.values()))

    @property
    def labels(self) -> NDArray:
        """The labels used at each budget."""
        return self.accuracy[self.reference].x


def compare(results: pd.DataFrame, standings: Standings) -> Comparison:
    """Estimate the curves of the arms that are no cells of a grid, the best first."""
    fixed = results[~results["in_grid"]]
    # The jump from the initial model would dwarf the differences, so it is only told.
    rows = fixed[fixed["acquired"] > 0]
    intervals = standings.intervals
    ranked = standings.arms
    reference = standings.reference
    remarks = _initial_model(fixed[(fixed["acquired"] == 0) & (fixed["arm"] == reference)])

    others = [arm for arm in ranked if arm != reference][: MOST_CURVES - 1]
    if len(ranked) > MOST_CURVES:
        remarks.append(f"Of {len(ranked)} strategies, {reference} and the best {len(others)} others are drawn.")
    by_arm = {arm: rows[rows["arm"] == arm].set_index("seed") for arm in ranked if arm in (reference, *others)}

    estimators: dict[str, Estimator] = {"test accuracy (%)": lambda seeds: intervals.proportion(seeds["accuracy"])}
    if shows_balanced_accuracy(results):
        estimators["balanced test accuracy (%)"] = intervals.balanced_accuracy
    measures = {}
    for name, estimate in estimators.items():
        measures[name] = {arm: percent_curve(own, "labels", estimate) for arm, own in by_arm.items()}
    minus_reference = partial(_difference, intervals, by_arm[reference])
    differences = {arm: percent_curve(by_arm[arm], "labels", minus_reference) for arm in by_arm if arm in others}
    return Comparison(measures, reference, differences, rows["seed"].nunique(), remarks)


@house_style()
def draw_comparison(comparison: Comparison, styles: Mapping[str, Style], title: str, width: float) -> Figure:
    """A figure of that width in inches: of curves, or of a dot for each arm if there is one budget."""
    has_curves = len(comparison.labels) > 1
    has_bars = not has_curves or len(comparison.accuracy) <= MOST_WITH_BARS
    note = [seeds_note(comparison.seeds, has_bars), *comparison.remarks]
    layout = Layout(width, title, " ".join(note))
    if not has_curves:
        _add_dots(layout, comparison, styles)
        return layout.finish()
    _add_curves(layout, comparison, styles, has_bars)
    if comparison.differences:
        _add_differences(layout, comparison, styles)
    return layout.finish()


def seeds_note(seeds: int, with_intervals: bool) -> str:
    """A figure's sentence on its seeds. One seed gives no intervals.

    >>> seeds_note(5, with_intervals=True), seeds_note(1, with_intervals=True)
    ('Mean of 5 seeds, with 95% intervals.', '1 seed.')
    """
    if seeds == 1:
        return "1 seed."
    return f"Mean of {seeds} seeds{', with 95% intervals' if with_intervals else ''}."


def draw_curves(axes: Axes, curves: Mapping[str, Curve], styles: Mapping[str, Style], with_bars: bool) -> None:
    """Draw curves in percent on one panel, the first on top.

    All have the same x. Each is shifted a little sideways, so that markers and error bars stand side by side.
    """
    x = next(iter(curves.values())).x
    _span_x(axes, x, MARGIN)
    room = np.diff(_inches(axes, x)).min() * MOST_SHIFT / len(curves)
    shift = float(np.clip(room, BAR_SHIFT if with_bars else 0, SHIFT))
    _span_x(axes, x, MARGIN + (len(curves) - 1) * shift / 2)
    marked = _spaced(axes, x, max(MARKER_GAP, (len(curves) + 1) * shift) if with_bars else MARKER_GAP)
    turns = 1 if with_bars else math.ceil(len(marked) / MOST_MARKERS)  # crowded curves take turns to be marked

    for i, (name, curve) in enumerate(curves.items()):
        # By name, since an order by rank would widen or narrow every lead on a rising curve.
        steps = sorted(curves, key=numeric_order).index(name) - (len(curves) - 1) / 2
        shifted = offset_copy(axes.transData, axes.figure.figure, x=shift * steps)
        place: dict[str, Any] = {"transform": shifted, "zorder": 3 - i / len(curves), "clip_on": False}
        axes.plot(x, curve.mean, markevery=marked[i % turns :: turns], label=name, **place, **styles[name].line)
        ends = [curve.mean]
        if with_bars and np.isfinite(curve.half_width).any():
            low = curve.low.clip(0, 100)
            high = curve.high.clip(0, 100)
            axes.vlines(x[marked], low[marked], high[marked], color=styles[name].colour, lw=0.7, transform=shifted)
            ends += [low, high]
        for y in ends:
            axes.update_datalim(np.column_stack([x, y]))  # what is shifted does not count by itself
    axes.autoscale_view()
    bottom, top = axes.get_ylim()
    axes.set_ylim(max(bottom, 0), min(top, 100))
    _mark_y(axes, most=6)


def _initial_model(rows: pd.DataFrame) -> list[str]:
    if rows.empty or rows["labels"].iloc[0] == 0:
        return []
    return [f"The initial model has {rows['accuracy'].mean():.1%} with {rows['labels'].iloc[0]} labels."]


def _difference(intervals: Intervals, reference: pd.DataFrame, by_seed: pd.DataFrame) -> Estimate:
    return intervals.difference(by_seed, reference[reference["labels"] == by_seed["labels"].iloc[0]])


def _add_curves(layout: Layout, comparison: Comparison, styles: Mapping[str, Style], with_bars: bool) -> None:
    layout.legend({arm: styles[arm] for arm in comparison.accuracy})
    height = 1.9 if with_bars else 2.4
    for name, curves in comparison.measures.items():
        [[axes]] = layout.panels([""], least_width=1, height=height)
        axes.set_xscale(_scale_for(comparison.labels))
        draw_curves(axes, curves, styles, with_bars)
        _mark_x(axes, comparison.labels)
        axes.set_ylabel(name)
    layout.x_label(_x_label(comparison.labels) + (" (curves offset for clarity)" if comparison.differences else ""))


def _add_differences(layout: Layout, comparison: Comparison, styles: Mapping[str, Style]) -> None:
    """A panel for each arm, so that no interval hides another, all on one scale."""
    differences = comparison.differences
    intervals = ", with 95% intervals" if comparison.seeds > 1 else ""
    layout.text(f"Test accuracy minus {comparison.reference}'s, paired by seed{intervals}:")
    longest_name = max(text_width(arm, SIZE) for arm in differences)
    least_width = np.clip(longest_name / 2, 0.7, 1.2)  # a name may take two lines
    rows = layout.panels(list(differences), least_width, height=0.85, gap=1.5 * GAP)
    limits = _span(list(differences.values()))
    for axes, (arm, curve) in zip(chain(*rows), differences.items(), strict=True):
        axes.set_xscale(_scale_for(curve.x))
        _span_x(axes, curve.x, MARGIN)
        _mark_x(axes, curve.x)
        axes.axhline(0, **ZERO_LINE)
        axes.fill_between(curve.x, curve.low, curve.high, color=styles[arm].colour, alpha=0.25, lw=0)
        axes.plot(curve.x, curve.mean, markevery=_spaced(axes, curve.x, MARKER_GAP), label=arm, **styles[arm].line)
        axes.set_ylim(limits)
        _mark_y(axes, most=5)
    for first, *rest in rows:
        first.set_ylabel("points")
        for axes in rest:
            axes.tick_params(labelleft=False)
    layout.x_label(_x_label(comparison.labels))


def _add_dots(layout: Layout, comparison: Comparison, styles: Mapping[str, Style]) -> None:
    """A line for each arm, with its name, in a panel for each measure."""
    arms = list(comparison.accuracy)
    names = [wrapped(arm, 0.4 * layout.width, SMALL) for arm in arms]
    left = EDGE + GAP + max(text_width(line, SMALL) for name in names for line in name.splitlines())
    heights = np.array([GAP / 2 + LINE * len(name.splitlines()) for name in names])
    places = heights.cumsum() - heights / 2
    columns = {f"{name} with {comparison.labels[0]} labels": curves for name, curves in comparison.measures.items()}
    if comparison.differences:
        columns[f"accuracy minus {comparison.reference}'s, paired by seed (points)"] = comparison.differences

    rows = layout.panels(list(columns), 1.15, heights.sum(), left=max(left, LEFT), gap=2 * GAP)
    for axes, curves in zip(chain(*rows), columns.values(), strict=True):
        if curves is comparison.differences:
            axes.axvline(0, **ZERO_LINE)
        for arm, curve in curves.items():
            y = [places[arms.index(arm)]]
            least = -100 if curves is comparison.differences else 0
            axes.hlines(y, curve.low.clip(least), curve.high.clip(max=100), color=styles[arm].colour, lw=1)
            axes.plot(curve.mean, y, label=arm, **styles[arm].line)
        axes.margins(x=0.08)
        axes.xaxis.set_major_locator(MaxNLocator(int(3.5 * width_of(axes)), steps=[1, 2, 5, 10]))
        axes.set_yticks(places, [""] * len(arms))
        axes.set_ylim(heights.sum(), 0)
        axes.grid()
    for first, *_ in rows:
        # Not as the ticks' labels, which matplotlib writes again after they were made legible.
        beside = offset_copy(first.get_yaxis_transform(), first.figure.figure, x=-GAP / 2)
        for place, name in zip(places, names, strict=True):
            first.text(0, place, name, transform=beside, ha="right", va="center", size=SMALL)


def _span(curves: Sequence[Curve]) -> tuple[float, float]:
    """Limits that hold zero and every interval, with a margin."""
    values = np.concatenate([[0], *(each for curve in curves for each in (curve.low, curve.mean, curve.high))])
    low = np.nanmin(values)
    high = np.nanmax(values)
    margin = max(0.1 * (high - low), 0.1)
    return low - margin, high + margin


def _scale_for(labels: NDArray) -> str:
    """Budgets that grow by a factor would crowd the left end of a linear axis."""
    is_crowded = len(labels) > 3 and np.median(labels) - labels[0] < 0.2 * np.ptp(labels)
    return "log" if is_crowded else "linear"


def _x_label(labels: NDArray) -> str:
    return "labels used, log scale" if _scale_for(labels) == "log" else "labels used"


def _span_x(axes: Axes, x: NDArray, margin: float) -> None:
    """Show the increasing values, and `margin` inches on either side."""
    scale = axes.xaxis.get_transform()
    first, last = scale.transform(x[[0, -1]])
    extra = (last - first) * margin / (width_of(axes) - 2 * margin)
    axes.set_xlim(*scale.inverted().transform(np.array([first - extra, last + extra])))


def _mark_x(axes: Axes, labels: NDArray) -> None:
    """Number as many of the budgets as fit."""
    axes.minorticks_off()
    ticks = labels[_spaced(axes, labels, text_width(f"{labels[-1]}00", SMALL))]
    axes.set_xticks(ticks, [str(tick) for tick in ticks])


def _mark_y(axes: Axes, most: int) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")


def _inches(axes: Axes, x: NDArray) -> NDArray:
    return axes.transData.transform(np.column_stack([x, np.zeros(len(x))]))[:, 0] / axes.figure.dpi


def _spaced(axes: Axes, x: NDArray, gap: float) -> list[int]:
    """The indices of values that lie at least `gap` inches apart on the x axis. Both ends are, if they fit."""
    inches = _inches(axes, x)
    chosen = [len(x) - 1]
    for i in reversed(range(len(x) - 1)):
        if inches[chosen[-1]] - inches[i] >= gap:
            chosen.append(i)
    return [0, *reversed(chosen[:-1])] if len(chosen) > 1 else chosen
