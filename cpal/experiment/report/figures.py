"""The report's figures."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cpal.experiment.curves import learning_curves, seeds_text
from cpal.experiment.intervals import Intervals
from cpal.experiment.report.collect import Study
from cpal.experiment.report.comparisons import PAPER_METRICS, set_quality
from cpal.experiment.summary import SET_METRICS
from cpal.experiment.tables import RUN_KEYS

MOST_PANELS = 12


def figures_of(study: Study) -> Iterator[tuple[str, Figure]]:
    """Each figure that the study has the results for, with a name for its file."""
    yield "curves", learning_curves(study.results, study.intervals, study.title)
    if study.cells["arm"].nunique() > 1:
        yield "heat_map", heat_maps(study.cells, study.title)
    points = study.table("points.csv", ["seed", "id"])
    picks = study.table("picks.csv", [*RUN_KEYS, "rank"]) if len(points) else points
    if len(picks) and len(points := points[points["seed"].isin(picks["seed"])]):
        yield "picks", picks_in_the_plane(study, points.query("seed == seed.min()"), picks)
    if (sets := set_quality(study))["gamma"].nunique() > 1:
        yield "gamma", sets_against_gamma(sets, study.intervals, study.title)


def heat_maps(cells: pd.DataFrame, title: str) -> Figure:
    """Figures 2 and 6: mean accuracy over eta and lambda, for each budget."""
    auto = ~cells["setting"].str.contains(r"\beta=")
    cells = cells.assign(auto=auto, width=cells["eta_scale"].where(auto, cells["eta"]))
    varied = cells.groupby("acquired").filter(lambda rows: rows["arm"].nunique() > 1)
    budgets = (varied if len(varied) else cells).groupby("acquired")
    figure, panels = _panels(min(len(budgets), MOST_PANELS), 2 if len(budgets) == 4 else 3, (4.0, 3.2))
    counts = []
    for axes, (acquired, rows) in zip(panels, budgets, strict=False):
        # Cells are comparable only on the seeds that they all have.
        shared = rows[rows.groupby("seed")["arm"].transform("nunique") == rows["arm"].nunique()]
        rows = shared if len(shared) else rows
        counts += rows.groupby("arm").size().tolist()
        means = 100 * rows.pivot_table(index="lam", columns=["auto", "width"], values="accuracy")
        # The colours span at least two points, or noise would look like structure.
        lowest = min(means.min().min(), means.max().max() - 2)
        image = axes.imshow(means, origin="lower", aspect="auto", cmap="viridis", vmin=lowest)
        for (row, column), value in np.ndenumerate(means.to_numpy()):
            if not np.isnan(value):
                colour = "white" if np.less(image.norm(value), 0.6) else "black"
                axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour, fontsize=8)
        widths = [f"{width:g}{' auto' * is_auto}" for is_auto, width in means.columns.tolist()]
        axes.set_xticks(range(len(widths)), widths, fontsize=8)
        axes.set_yticks(range(len(means)), [f"{lam:g}" for lam in means.index], fontsize=8)
        axes.set(xlabel="eta", ylabel="lambda")
        axes.set_title(f"{acquired} items acquired", fontsize=10)
    figure.suptitle(f"{title}\nCPAL-LR's test accuracy (%), mean of {seeds_text(pd.Series(counts))}", fontsize=10)
    return figure


def picks_in_the_plane(study: Study, points: pd.DataFrame, picks: pd.DataFrame) -> Figure:
    """Figure 1: what each arm picked from one trial's pool."""
    seed = points["seed"].iloc[0]
    picks = picks.query(f"seed == {seed}").query("acquired == acquired.max()")
    cells = study.cells.query(" and ".join(f"{key} in [{_spread(study.cells[key])}]" for key in ("eta_scale", "lam")))
    wanted = [*study.fixed["arm"], *cells.sort_values(["eta_scale", "lam"])["arm"]]
    arms = [arm for arm in dict.fromkeys(wanted) if arm != "random_all" and arm in set(picks["arm"])][:MOST_PANELS]
    figure, panels = _panels(max(len(arms), 1), 4, (2.6, 2.6))
    for axes, arm in zip(panels, arms, strict=False):
        chosen = points[points["id"].isin(picks.loc[picks["arm"] == arm, "id"])]
        for _, members in points.groupby("label"):
            axes.scatter(members["x"], members["y"], s=4, alpha=0.4, linewidths=0)
        axes.scatter(chosen["x"], chosen["y"], s=28, facecolors="none", edgecolors="black")
        axes.set_title(arm, fontsize=8)
        axes.tick_params(labelsize=7)
    figure.suptitle(f"{study.title}\nthe {picks['acquired'].max()} picks (rings) of 1 seed, seed {seed}", fontsize=10)
    return figure


def sets_against_gamma(sets: pd.DataFrame, intervals: Intervals, title: str) -> Figure:
    """Figure 7."""
    figure, panels = _panels(3, 3, (3.4, 3.2))
    for axes, key in zip(panels, PAPER_METRICS, strict=True):
        for epsilon, rows in sets.groupby("epsilon"):
            found = {gamma: intervals.share(each) for gamma, each in rows.groupby("gamma")[key]}
            gammas = np.array(list(found))
            mean, spread = 100 * np.array([(e.mean, e.half_width) for e in found.values()]).T
            [line] = axes.plot(gammas, mean, marker="o", ms=3, label=f"epsilon {epsilon:g}")
            low, high = (mean - spread).clip(0, 100), (mean + spread).clip(0, 100)
            axes.fill_between(gammas, low, high, color=line.get_color(), alpha=0.12, lw=0)
            if key == "val_e":
                axes.axhline(100 * rows["epsilon"].iloc[0], color=line.get_color(), ls=":", lw=1)
        axes.set(xlabel="gamma", ylabel=f"{SET_METRICS[key]} (%)")
        axes.grid(alpha=0.25)
    figure.legend(handles=panels[-1].lines, loc="outside lower center", ncols=6, frameon=False, fontsize=9)
    first, seeds = sets.iloc[0], seeds_text(sets.groupby(["gamma", "epsilon"]).size())
    figure.suptitle(f"{title}\n{first['arm']} after {first['acquired']} items; {seeds}, 95% intervals", fontsize=10)
    return figure


def _spread(values: pd.Series) -> str:
    """The least, middle and greatest of some values, as a query lists them."""
    distinct = sorted(values.unique().tolist()) or [0]
    return f"{distinct[0]}, {distinct[len(distinct) // 2]}, {distinct[-1]}"


def _panels(count: int, across: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    columns, rows = min(count, across), -(-count // across)
    figure = Figure(figsize=(max(size[0] * columns, 5.5), size[1] * rows + 0.5), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
