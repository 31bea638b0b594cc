"""A saved W&B workspace for the runs that `tracking` logs."""

from importlib.util import find_spec
from typing import Any

from cpal.errors import require
from cpal.experiment.tracking import import_wandb, require_login


def build_workspace(entity: str, project: str) -> Any:
    """Needs no network."""
    require(find_spec("wandb_workspaces"), "This needs the dashboard extra: `pip install wandb-workspaces`.")
    import_wandb()
    import wandb_workspaces.reports.v2 as wr
    import wandb_workspaces.workspaces as ws

    def curve(title: str, *metrics: str) -> Any:
        return wr.LinePlot(title=title, x="labels", y=list(metrics), title_x="labels used")

    def section(name: str, *panels: Any) -> Any:
        return ws.Section(name=name, panels=list(panels), is_open=True)

    # Settings are compared on validation items, so that looking at this view does not choose on the test set.
    width, penalty, score = wr.Config("eta"), wr.Config("lam"), wr.SummaryMetric("validation/accuracy")
    axes = [wr.ParallelCoordinatesPlotColumn(each) for each in (wr.Config("eta_scale"), penalty, score)]
    sections = [
        section(
            "Learning curves",
            curve("Test accuracy", "test/accuracy"),
            curve("Balanced test accuracy", "test/balanced_accuracy"),
        ),
        section(
            "Eta and lambda",
            wr.ScatterPlot(title="Validation accuracy at the last budget", x=width, y=penalty, z=score, log_x=True),
            wr.ParallelCoordinatesPlot(title="Settings to validation accuracy", columns=axes),
        ),
        section(
            "Calibration",
            curve("ValE against its target", "test/val_e", "test/epsilon"),
            curve("SinP", "test/sin_p"),
            curve("AvgC", "test/avg_c"),
        ),
        section("Solver", curve("Residual", "select/residual"), curve("Seconds", "select/seconds")),
    ]
    grouping = ws.RunsetSettings(groupby=[ws.Config(key) for key in ("study", "strategy", "setting")])
    return ws.Workspace(entity=entity, project=project, name="cpal", sections=sections, runset_settings=grouping)


def save_workspace(entity: str, project: str) -> str:
    """Returns its address."""
    workspace = build_workspace(entity, project)
    require_login()
    return workspace.save().url
