"""The `cpal` command. A sub-command imports what it needs only when it runs, so that the quick ones stay quick.

Typer shows each sub-command's docstring and the `help` of its arguments as its `--help`.
"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cpal.errors import CpalError, require
from cpal.labelling.classes import rename_class
from cpal.labelling.project import Project, open_project
from cpal.labelling.state import Batch
from cpal.labelling.status import advice, describe

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

MAX_BATCH_SIZE = 5000
Folder = Annotated[Path, typer.Argument(metavar="PROJECT", help="The project's folder.")]
Out = Annotated[Path, typer.Argument(help="The CSV file to write.")]
Size = Annotated[int, typer.Option(min=1, max=MAX_BATCH_SIZE, help="How many images to ask about.")]
Split = Annotated[int | None, typer.Option(min=1, help="Make this many disjoint parts, for several people.")]


def _checked_device(setting: str) -> str:
    if setting != "auto":
        from cpal.numerics.devices import check_device

        check_device(setting)
    return setting


Device = Annotated[
    str, typer.Option(callback=_checked_device, envvar="CPAL_DEVICE", help="auto, cpu, cuda, cuda:N or mps.")
]


@app.callback()
def _commands() -> None:
    """Label a few of your images, and let a model label the rest at an error rate that you choose.

    \b
    1. cpal init PROJECT --images FOLDER --classes cat,dog
    2. cpal next PROJECT         then label its sheet.html, and save the CSV
    3. cpal add PROJECT FILE     repeat 2 and 3 until `cpal status PROJECT` advises an audit
    4. cpal audit PROJECT        label and add it like any batch
    5. cpal export PROJECT labels.csv --max-error 0.05

    Experiments start with `python -m cpal.train`.
    """


@app.command()
def init(
    folder: Folder,
    images: Annotated[Path | None, typer.Option(help="The folder of images; cpal never writes there.")] = None,
    classes: Annotated[str, typer.Option(help="Names separated by commas. More can be added later.")] = "",
    labels: Annotated[Path | None, typer.Option(help="Labels that you have: a table of path and label.")] = None,
    calibrate: Annotated[int, typer.Option(min=0, help="Reserve so many images, for the sets of `predict`.")] = 0,
    backbone: Annotated[str | None, typer.Option(help="A timm model; DINOv2-S by default.")] = None,
    image_size: Annotated[int | None, typer.Option(help="The side that it sees; 224 by default.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="For a new project; random by default.")] = None,
    device: Device = "auto",
) -> None:
    """Make a project, or take in new, moved and changed images.

    The backbone's weights are downloaded once. No image leaves this machine.
    """
    from cpal.labelling.answers import add_answers
    from cpal.labelling.setup import initialise

    require(labels is None or labels.expanduser().is_file(), f"--labels: there is no file {labels}.")
    print(initialise(folder, images, classes, backbone, image_size, calibrate, seed, device))
    with open_project(folder) as project:
        if labels:
            print(add_answers(project, labels))
        print(advice(project))


@app.command("next")
def next_(
    folder: Folder,
    size: Size = 20,
    split: Split = None,
    new: Annotated[bool, typer.Option("--new", help="Give up the rest of the open batch.")] = False,
    skipped: Annotated[bool, typer.Option("--skipped", help='Ask again about "can\'t tell" images.')] = False,
    conflicts: Annotated[bool, typer.Option("--conflicts", help="Ask about images that people disagree on.")] = False,
    device: Device = "auto",
) -> None:
    """Write the next batch to label, or the open one again."""
    require([new, skipped, conflicts].count(True) <= 1, "Choose one of --new, --skipped and --conflicts.")
    with open_project(folder, device=device) as project:
        from cpal.labelling.querying import next_batch, review_batch

        project.images()  # a missing image folder fails here, before a batch is drawn
        if skipped or conflicts:
            batch = review_batch(project, "skipped" if skipped else "conflicts", size)
            is_new = True
        else:
            batch, is_new = next_batch(project, size, new)
        _write_and_announce(project, batch, is_new, split)


@app.command()
def add(
    folder: Folder,
    file: Annotated[Path, typer.Argument(help="A CSV, a workbook, or a Label Studio export.")],
    by: Annotated[str, typer.Option(help="Who labelled it. People who disagree make a conflict.")] = "",
    new_classes: Annotated[bool, typer.Option("--new-classes", help="Accept unknown labels as classes.")] = False,
    resolve: Annotated[bool, typer.Option("--resolve", help="Let these labels replace everyone's.")] = False,
) -> None:
    """Record a file of labels: all of it, or none. ? means "can't tell"."""
    from cpal.labelling.answers import add_answers

    with open_project(folder) as project:
        print(add_answers(project, file, by, new_classes, resolve), advice(project), sep="\n")


@app.command()
def status(folder: Folder) -> None:
    """Show the labels so far, how settled the model is, and what to run next."""
    with open_project(folder) as project:
        print(describe(project))


@app.command()
def audit(folder: Folder, size: Size = 199, split: Split = None, device: Device = "auto") -> None:
    """Freeze the model, and draw a uniform batch to measure it by.

    The first audit is the strongest: all of a project's audits share one risk.
    """
    with open_project(folder, device=device) as project:
        from cpal.labelling.querying import audit_batch

        project.images()  # a missing image folder fails here, before a batch is drawn
        batch, is_new = audit_batch(project, size)
        _write_and_announce(project, batch, is_new, split)


@app.command()
def export(
    folder: Folder,
    out: Out,
    max_error: Annotated[float | None, typer.Option(help="Add the model labels that the audit supports.")] = None,
    on_average: Annotated[
        bool, typer.Option("--on-average", help="Label more, with a bound that holds only on average.")
    ] = False,
    with_commonest: Annotated[
        bool, typer.Option("--with-commonest", help="Include a class so common that the bound says little.")
    ] = False,
    folders: Annotated[Path | None, typer.Option(help="Also copy the labelled images into class folders here.")] = None,
    model: Annotated[Path | None, typer.Option(help="Also save the model here, for cpal.load_model.")] = None,
    device: Device = "auto",
) -> None:
    """Write every image with its label and where that came from."""
    with open_project(folder, device=device) as project:
        from cpal.labelling import outputs

        if folders:
            folders = folders.expanduser()
        if model:
            model = model.expanduser()
        print(outputs.export(project, out.expanduser(), max_error, on_average, with_commonest, folders, model))


@app.command()
def predict(
    folder: Folder,
    images: Annotated[Path, typer.Argument(metavar="FOLDER", help="The new images.")],
    out: Out,
    epsilon: Annotated[float, typer.Option(help="The share of sets that may miss the true class.")] = 0.1,
    device: Device = "auto",
) -> None:
    """Label new images, with guaranteed sets if `init --calibrate` reserved a sample."""
    with open_project(folder, device=device) as project:
        from cpal.labelling import outputs

        print(outputs.predict(project, images.expanduser(), out.expanduser(), epsilon))


@app.command()
def rename(
    folder: Folder,
    old: str,
    new: str,
    merge: Annotated[bool, typer.Option("--merge", help="Merge OLD into the class NEW, for good.")] = False,
) -> None:
    """Rename a class, or merge it into another."""
    with open_project(folder) as project:
        print(rename_class(project, old, new, merge))


def _write_and_announce(project: Project, batch: Batch, is_new: bool, split: int | None) -> None:
    from cpal.labelling.batch_files import write_batch

    folders = write_batch(project, batch, split)
    kind = "" if batch.kind == "query" else f" ({batch.kind})"
    ending = "." if is_new else ", still open."
    print(f"Batch {batch.number:03}{kind}: {len(batch.suggestions)} images{ending}")
    if batch.kind == "audit":
        print("Answer all of them. Any other label, image or class makes the audit stale.")
    elif not is_new:
        print("--new gives up its unanswered images.")
    for folder in folders:
        print(f"Label {folder / 'sheet.html'}, or fill in labels.csv beside it.")
    options = ["--resolve"] if batch.kind == "conflicts" else []
    print("Then:", project.command("add", "FILE", *options))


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
    entity: Annotated[str | None, typer.Argument(help="Your W&B user or team. A preview needs none.")] = None,
    project: Annotated[str, typer.Option(help="The wandb.project of your jobs.")] = "cpal",
    jobs: Annotated[
        Path | None, typer.Option(help="Plot the settings that vary below this folder; by default the latest sweep.")
    ] = None,
    preview: Annotated[bool, typer.Option("--preview", help="List its panels, save nothing and stay offline.")] = False,
) -> None:
    """Save a W&B workspace with learning curves, training, calibration and a sweep's settings. Goes online."""
    from cpal.experiment.dashboard import jobs_below, latest_sweep, preview_workspace, save_workspace

    require(entity or preview, "Give your W&B user or team, or --preview to see the workspace without saving it.")
    folder = jobs.expanduser() if jobs else latest_sweep()
    manifests = jobs_below(folder) if folder else []
    print(f"Settings are those that vary in {folder}." if folder else "No sweep is here: --jobs plots its settings.")
    show_or_save = preview_workspace if preview else save_workspace
    print(show_or_save(entity or "ENTITY", project, manifests))


def main() -> None:
    try:
        app()
    except (CpalError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
