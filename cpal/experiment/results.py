"""Write a job's tables, from the measures of its models."""

from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from cpal.errors import require
from cpal.experiment.plan import Plan
from cpal.experiment.protocols import CurvePoint
from cpal.experiment.run_files import write_correct
from cpal.experiment.scoring import Measures
from cpal.experiment.splits import Split, has_uneven_classes
from cpal.experiment.tables import RESULT_COLUMNS, write_csv

STRATEGY_COLUMNS = ("eta", "eta_scale", "lam", "unweighted", "residual")
"""Those of `RESULT_COLUMNS` that a strategy fills. Its other diagnostics get columns after them all."""


def write_results(plan: Plan, measured: dict[CurvePoint, Measures], folder: Path) -> None:
    points = sorted(measured, key=lambda point: (plan.arms.index(point.arm), point.split.seed, len(point.picks)))
    rows = [result_row(plan, point, measured[point]) for point in points]
    columns = dict.fromkeys([*RESULT_COLUMNS, *(name for row in rows for name in row)])
    results = pd.DataFrame(rows, columns=list(columns)).astype({"unweighted": "Int64"})

    conformal = plan.settings.conformal
    if plan.sizes.calibration and (conformal.gammas or conformal.epsilons):
        fixed = [point for point in points if not point.arm.in_grid]
        set_rows = [_keys(plan, point) | row for point in fixed for row in measured[point].sets]
        write_csv(pd.DataFrame(set_rows), folder / "sets.csv")
    write_csv(_picks(plan, points), folder / "picks.csv")
    if plan.fitter.items.shape[1:] == (2,):
        write_csv(_plane(plan, points[0].split), folder / "points.csv")
    packed = [measured[point].correct for point in points]
    write_correct(packed, _test_labels(plan, points), folder)
    write_csv(results, folder / "results.csv")


def check_diagnostic_names(point: CurvePoint) -> None:
    """Refuse one that would replace a figure of the job's own."""
    for name in _strategy_cells(point):
        is_free = name in STRATEGY_COLUMNS or str(name).strip().lower() not in RESULT_COLUMNS
        require(is_free, f"{point.arm.name} gives the diagnostic {name}, which results.csv already has. Rename it.")


def _strategy_cells(point: CurvePoint) -> dict[str, Any]:
    return point.arm.grid_values | (point.last_batch.diagnostics if point.last_batch else {})


def _keys(plan: Plan, point: CurvePoint) -> dict[str, Any]:
    """The cells that identify a point's rows in every table."""
    return {
        "data": plan.data.name,
        "strategy": point.arm.name,
        "setting": point.arm.setting,
        "seed": point.split.seed,
        "acquired": len(point.picks),
    }


def result_row(plan: Plan, point: CurvePoint, measures: Measures) -> dict[str, Any]:
    """A point's row of `results.csv`."""
    row = _keys(plan, point) | _strategy_cells(point) | measures.accuracies
    row["learner"] = plan.learner_name
    row["labels"] = plan.sizes.labelled + len(point.picks)
    row["in_grid"] = point.arm.in_grid
    if point.last_batch:
        row["select_seconds"] = point.last_batch.seconds
    if measures.sets:
        row |= measures.sets[0]
    return row


def _test_labels(plan: Plan, points: list[CurvePoint]) -> dict[int, NDArray]:
    """By seed, for the intervals of balanced accuracy. Empty if the classes are even, since it is not shown then."""
    if not has_uneven_classes(plan.data, plan.settings.split):
        return {}
    splits = dict.fromkeys(point.split for point in points)
    return {split.seed: plan.data.labels[split.test].numpy() for split in splits}


def _picks(plan: Plan, points: list[CurvePoint]) -> pd.DataFrame:
    """Everything acquired up to each point, in the order of acquisition, with the labels that were given."""
    data = plan.data
    rows = []
    for point in points:
        keys = _keys(plan, point).values()
        picked = zip(point.picks.tolist(), point.split.labels[point.picks].tolist(), strict=True)
        rows += [(*keys, rank, data.ids[row], data.classes[label]) for rank, (row, label) in enumerate(picked, 1)]
    return pd.DataFrame(rows, columns=[*_keys(plan, points[0]), "rank", "id", "label"])


def _plane(plan: Plan, split: Split) -> pd.DataFrame:
    """A trial's pool of two-dimensional items, for drawing the picks among them."""
    data = plan.data
    return pd.DataFrame(plan.fitter.items[split.pool].numpy(), columns=["x", "y"]).assign(
        seed=split.seed,
        id=[data.ids[row] for row in split.pool.tolist()],
        label=[data.classes[label] for label in split.labels[split.pool].tolist()],
    )
