"""A saved W&B workspace for the runs that `tracking` logs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import Any

from cpal.errors import InputError, require
from cpal.experiment.manifest import Manifest, read_manifest
from cpal.experiment.report.jobs import job_folders
from cpal.experiment.report.sweeps import SWEEP_FILE
from cpal.experiment.report.words import listed
from cpal.experiment.tracking.rows import LABELS
from cpal.experiment.tracking.run_config import varied_settings
from cpal.experiment.wandb_runs import import_wandb, require_login
from cpal.learners.journal import STEP

MOST_CURVES = 50
"""W&B draws ten by default."""
MOST_SETTINGS = 8


def jobs_below(folder: Path) -> list[Manifest]:
    """The manifests of the jobs that have begun there, in the order of their folders."""
    require(folder.is_dir(), f"{folder} is not a folder. Give the folder of a sweep.")
    manifests = []
    for job in job_folders(folder):
        with suppress(InputError):  # another tool's
            manifests.append(read_manifest(job))
    require(manifests, f"{folder} holds no run of cpal.train. Give the folder of a sweep.")
    return manifests


def latest_sweep() -> Path | None:
    """The sweep below `multirun` that was started last."""
    started = max(Path("multirun").glob(f"*/{SWEEP_FILE}"), key=lambda path: path.stat().st_mtime, default=None)
    return started.parent if started else None


def settings_note(folder: Path | None, jobs: Sequence[Manifest]) -> str:
    """A sentence on the settings that the workspace plots, from the jobs below a folder."""
    if not folder:
        return "No sweep is here: --jobs plots its settings."
    if varied := list(varied_settings(jobs)):
        return f"Settings are those that vary in {folder}: {listed(varied, most=MOST_SETTINGS + 1)}."
    return f"No setting varies in {folder}, so none is plotted."


def build_workspace(entity: str, project: str, jobs: Sequence[Manifest] = ()) -> Any:
    """Lay out the workspace's sections and panels, with the settings that some jobs vary. This needs no network."""
    require(find_spec("wandb_workspaces"), "This needs the dashboard extra: `pip install wandb-workspaces`.")
    import_wandb()
    import wandb_workspaces.reports.v2 as wr
    import wandb_workspaces.workspaces as ws

    def curve(title: str, *metrics: str, x: str = LABELS) -> Any:
        bands: dict[str, Any] = {"groupby_aggfunc": "mean", "groupby_rangefunc": "stddev"}
        x_title = "labels used" if x == LABELS else "steps of all rounds"
        return wr.LinePlot(title=title, x=x, y=list(metrics), title_x=x_title, max_runs_to_show=MOST_CURVES, **bands)

    panels = {
        "Learning curves": [
            curve("Test accuracy", "test/accuracy"),
            curve("Balanced test accuracy", "test/balanced_accuracy"),
        ],
        "Settings": _setting_panels(varied_settings(jobs)),
        "Training": [curve("Loss", "train/loss", x=STEP), curve("Learning rate", "train/lr", x=STEP)],
        "Calibration": [
            curve("Coverage", "test/coverage"),
            curve("Set size", "test/set_size"),
            curve("ValE against its target", "test/val_e", "test/epsilon"),
            curve("SinP", "test/sin_p"),
            curve("AvgC", "test/avg_c"),
        ],
        "Solver": [curve("Residual", "select/residual"), curve("Seconds", "select/seconds")],
    }
    sections = [ws.Section(name=name, panels=each, is_open=True) for name, each in panels.items() if each]
    grouping = ws.RunsetSettings(groupby=[ws.Config("curve")])
    return ws.Workspace(entity=entity, project=project, name="cpal", sections=sections, runset_settings=grouping)


def _setting_panels(varied: Mapping[str, list[Any]]) -> list[Any]:
    """Settings are compared on validation items, so that looking at this view does not choose on the test set."""
    import wandb_workspaces.reports.v2 as wr

    if not varied:
        return []
    accuracy = wr.SummaryMetric("validation/accuracy")
    keys = list(varied)[:MOST_SETTINGS]
    numeric = [key for key in keys if all(isinstance(value, Real) for value in varied[key])]
    axes: list[Any] = [*map(wr.Config, keys), accuracy]
    columns = list(map(wr.ParallelCoordinatesPlotColumn, axes))
    panels: list[Any] = [wr.ParallelCoordinatesPlot(title="Validation accuracy at the last budget", columns=columns)]
    for key in numeric:
        spans_decades = 0 < 10 * min(varied[key]) <= max(varied[key])
        panels.append(wr.ScatterPlot(title=f"By {key}", x=wr.Config(key), y=accuracy, log_x=spans_decades))
    if "eta" in keys and "eta" not in numeric:  # "auto" is among its values
        panels.append(wr.ScatterPlot(title="By eta", x=wr.SummaryMetric("select/eta"), y=accuracy, log_x=True))
    if len(numeric) == 2:
        x, y = map(wr.Config, numeric)
        panels.append(wr.ScatterPlot(title=f"By {' and '.join(numeric)}", x=x, y=y, z=accuracy))
    return panels


def preview_workspace(entity: str, project: str, jobs: Sequence[Manifest] = ()) -> str:
    """What `save_workspace` would save, as text. This needs no network and no login."""
    workspace = build_workspace(entity, project, jobs)
    grouping = ", ".join(map(_name, workspace.runset_settings.groupby))
    lines = [f'The workspace "{workspace.name}" of {workspace.entity}/{workspace.project}, grouped by {grouping}:']
    for section in workspace.sections:
        lines += ["", section.name]
        lines += [f"  {panel.title}: {_plotted(panel)}" for panel in section.panels]
    return "\n".join([*lines, "", "Nothing was saved."])


def _plotted(panel: Any) -> str:
    if hasattr(panel, "columns"):
        return "parallel axes of " + ", ".join(_name(column.metric) for column in panel.columns)
    metrics = panel.y if isinstance(panel.y, list) else [panel.y]
    scale = " (log scale)" if panel.log_x else ""
    colour = f", coloured by {_name(panel.z)}" if getattr(panel, "z", None) else ""
    return f"{' and '.join(map(_name, metrics))} against {_name(panel.x)}{scale}{colour}"


def _name(metric: Any) -> str:
    return getattr(metric, "name", metric)


def save_workspace(entity: str, project: str, jobs: Sequence[Manifest] = ()) -> str:
    """Save the workspace to W&B, and return its URL."""
    workspace = build_workspace(entity, project, jobs)
    require_login()
    return workspace.save().url
