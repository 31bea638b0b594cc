"""The commands that read the results of experiments."""

from pathlib import Path
from typing import Annotated

import typer

from cpal.errors import require

app = typer.Typer()


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="A run, a sweep, or any folder above some.")],
    out: Annotated[Path | None, typer.Option(help="Where to write; FOLDER/report by default.")] = None,
    superseded: Annotated[
        bool, typer.Option("--superseded", help="Also compare the results that a rerun with other code replaced.")
    ] = False,
) -> None:
    """Write one HTML page of curves and comparisons, with each figure and table also as a file."""
    from cpal.experiment.report.page import write_report

    folder = folder.expanduser()
    print(write_report(folder, out.expanduser() if out else folder / "report", superseded))


@app.command()
def dashboard(
    entity: Annotated[str | None, typer.Argument(help="Your W&B user or team. A preview needs none.")] = None,
    project: Annotated[str, typer.Option(help="The wandb.project of your jobs.")] = "cpal",
    jobs: Annotated[
        Path | None, typer.Option(help="Plot the settings that vary below this folder; by default the latest sweep.")
    ] = None,
    preview: Annotated[bool, typer.Option("--preview", help="List its panels, save nothing and stay offline.")] = False,
) -> None:
    """Save a W&B workspace with learning curves, training, calibration and a sweep's settings. Goes online."""
    from cpal.experiment.dashboard import jobs_below, latest_sweep, preview_workspace, save_workspace, settings_note

    require(entity or preview, "Give your W&B user or team, or --preview to see the workspace without saving it.")
    folder = jobs.expanduser() if jobs else latest_sweep()
    manifests = jobs_below(folder) if folder else []
    print(settings_note(folder, manifests))
    show_or_save = preview_workspace if preview else save_workspace
    print(show_or_save(entity or "ENTITY", project, manifests))
