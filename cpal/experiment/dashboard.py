"""A saved W&B workspace for the runs that `tracking` logs."""

from importlib.util import find_spec
from typing import Any

from cpal.errors import require
from cpal.experiment.wandb_runs import import_wandb, require_login


def build_workspace(entity: str, project: str) -> Any:
    """Lay out the workspace's sections and panels. This needs no network."""
    require(find_spec("wandb_workspaces"), "This needs the dashboard extra: `pip install wandb-workspaces`.")
    import_wandb()
    import wandb_workspaces.reports.v2 as wr
    import wandb_workspaces.workspaces as ws

    def curve(title: str, *metrics: str) -> Any:
        return wr.LinePlot(title=title, x="labels", y=list(metrics), title_x="labels used")

    def section(name: str, *panels: Any) -> Any:
        return ws.Section(name=name, panels=list(panels), is_open=True)

    # Settings are compared on validation items, so that looking at this view does not choose on the test set.
    accuracy = wr.SummaryMetric("validation/accuracy")
    eta = wr.Config("eta")
    lam = wr.Config("lam")
    axes = [wr.ParallelCoordinatesPlotColumn(each) for each in (wr.Config("eta_scale"), lam, accuracy)]
    sections = [
        section(
            "Learning curves",
            curve("Test accuracy", "test/accuracy"),
            curve("Balanced test accuracy", "test/balanced_accuracy"),
        ),
        section(
            "Eta and lambda",
            wr.ScatterPlot(title="Validation accuracy at the last budget", x=eta, y=lam, z=accuracy, log_x=True),
            wr.ParallelCoordinatesPlot(title="Settings to validation accuracy", columns=axes),
        ),
        section(
            "Calibration",
            curve("Coverage", "test/coverage"),
            curve("Set size", "test/set_size"),
            curve("ValE against its target", "test/val_e", "test/epsilon"),
            curve("SinP", "test/sin_p"),
            curve("AvgC", "test/avg_c"),
        ),
        section("Solver", curve("Residual", "select/residual"), curve("Seconds", "select/seconds")),
    ]
    grouping = ws.RunsetSettings(groupby=[ws.Config(key) for key in ("study", "strategy", "setting")])
    return ws.Workspace(entity=entity, project=project, name="cpal", sections=sections, runset_settings=grouping)


def save_workspace(entity: str, project: str) -> str:
    """Save the workspace to W&B, and return its URL."""
    workspace = build_workspace(entity, project)
    require_login()
    return workspace.save().url
