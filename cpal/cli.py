"""The `cpal` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cpal.errors import CpalError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _commands() -> None:
    """Active learning with conformal prediction. Experiments start with `python -m cpal.train`."""


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="A run, a sweep, or any folder above some.")],
    out: Annotated[Path | None, typer.Option(help="Where to write; FOLDER/report by default.")] = None,
) -> None:
    """Write one HTML page of curves and comparisons, with each figure and table also as a file."""
    from cpal.experiment.report.page import write_report

    folder = folder.expanduser()
    print(write_report(folder, out.expanduser() if out else folder / "report"))


@app.command()
def dashboard(
    entity: Annotated[str, typer.Argument(help="Your W&B user or team.")],
    project: Annotated[str, typer.Option(help="The wandb.project of your jobs.")] = "cpal",
) -> None:
    """Save a W&B workspace with curves by strategy, an eta-lambda view and calibration. Goes online."""
    from cpal.experiment.dashboard import save_workspace

    print(save_workspace(entity, project))


def main() -> None:
    try:
        app()
    except (CpalError, OSError) as error:
        sys.exit(f"error: {error}")
