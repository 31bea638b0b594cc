"""The commands of a labelling project. Each calls a `Session`, and prints what `sentences` makes of the result."""

import csv
from pathlib import Path
from typing import Annotated

import typer

from cpal.cli.sentences.add import describe_import
from cpal.cli.sentences.batch import describe_batch
from cpal.cli.sentences.export import describe_export
from cpal.cli.sentences.init import describe_scan
from cpal.cli.sentences.predict import describe_prediction
from cpal.cli.sentences.rename import describe_renaming
from cpal.cli.sentences.status import describe_outlook, describe_status
from cpal.errors import require
from cpal.labelling.certificates import Target
from cpal.labelling.classes import Names
from cpal.labelling.scan_options import ScanOptions
from cpal.labelling.session import Session

app = typer.Typer()

USUAL_BATCH_SIZE = 20
MAX_BATCH_SIZE = 5000
Folder = Annotated[Path, typer.Argument(metavar="PROJECT", help="The project's folder.")]
Out = Annotated[Path, typer.Argument(help="The CSV file to write.")]
Size = Annotated[int, typer.Option(min=1, max=MAX_BATCH_SIZE, help="How many images to ask about.")]
Split = Annotated[int | None, typer.Option(min=1, help="Make this many disjoint parts, for several people.")]
Overall = Annotated[bool, typer.Option("--overall", help="Count --max-error as a share of all labels, yours too.")]
Images = Annotated[Path | None, typer.Option(help="The folder of images; cpal never writes there.")]
ClassNames = Annotated[str, typer.Option(help="Names separated by commas. More can be added later.")]
BackboneName = Annotated[str | None, typer.Option(help="A timm model; DINOv2-S by default.")]
ImageSize = Annotated[int | None, typer.Option(help="The side that it sees; 224 by default.")]
Seed = Annotated[int | None, typer.Option(min=0, help="For a new project; random by default.")]
NewClasses = Annotated[bool, typer.Option("--new-classes", help="Accept unknown labels as classes.")]


def _checked_device(setting: str) -> str:
    if setting != "auto":
        from cpal.numerics.devices import check_device

        check_device(setting)
    return setting


Device = Annotated[
    str, typer.Option(callback=_checked_device, envvar="CPAL_DEVICE", help="auto, cpu, cuda, cuda:N or mps.")
]


@app.command()
def label(
    folder: Folder,
    images: Images = None,
    classes: ClassNames = "",
    max_error: Annotated[
        float | None, typer.Option(help="The share of wrong labels that you accept: the project's own, or 0.05.")
    ] = None,
    overall: Overall = False,
    out: Annotated[Path | None, typer.Option(help="The CSV file to export to; labels.csv in PROJECT.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="By default, one of the project's own.")] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the page's address.")] = False,
    backbone: BackboneName = None,
    image_size: ImageSize = None,
    seed: Seed = None,
    device: Device = "auto",
) -> None:
    """Label the folder on a page in your browser, until it is done and exported.

    With --images it also makes the project, and you can name classes as you meet them. The page is served to this
    machine alone.
    """
    from cpal.cli.server.serving import serve

    target = Target(overall=True) if overall and max_error is None else _target(max_error, overall)
    out = out.expanduser() if out else None
    options = ScanOptions(images, _split_names(classes), backbone, image_size, seed=seed, needs_classes=False)
    session, scanned = Session.resume(folder, options, device)
    with session:
        if scanned:
            print(describe_scan(scanned, session.folder))
        if out:
            session.check_output(out)
        session.aim_at(target)
        serve(session, device, out, port, opens_browser=not no_browser)


@app.command()
def init(
    folder: Folder,
    images: Images = None,
    classes: ClassNames = "",
    labels: Annotated[Path | None, typer.Option(help="Labels that you have: a table of path and label.")] = None,
    new_classes: NewClasses = False,
    labels_from_folders: Annotated[
        bool, typer.Option("--labels-from-folders", help="Each sub-folder is a class, and labels its images.")
    ] = False,
    calibrate: Annotated[int, typer.Option(min=0, help="Reserve so many images, for the sets of `predict`.")] = 0,
    backbone: BackboneName = None,
    image_size: ImageSize = None,
    seed: Seed = None,
    device: Device = "auto",
) -> None:
    """Make a project, or take in new, moved and changed images.

    The backbone's weights are downloaded once. No image leaves this machine.
    """
    require(labels is None or labels.expanduser().is_file(), f"--labels: there is no file {labels}.")
    require(labels or not new_classes, "--new-classes needs --labels. To name classes, use --classes.")
    options = ScanOptions(images, _split_names(classes), backbone, image_size, calibrate, seed, labels_from_folders)
    session, scanned = Session.initialise(folder, options, device)
    with session:
        print(describe_scan(scanned, session.folder))
        if labels:
            imported = session.record_file(labels, new_classes=new_classes)
            print(describe_import(imported, session.state(), session.folder))
        print(describe_outlook(session.status(), session.folder))


@app.command("next")
def next_(
    folder: Folder,
    max_error: Annotated[
        float | None, typer.Option(help="Work towards a label for every image, with at most this share wrong.")
    ] = None,
    overall: Overall = False,
    size: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_BATCH_SIZE, help="How many images to ask about: 20, or what suits --max-error."),
    ] = None,
    split: Split = None,
    new: Annotated[bool, typer.Option("--new", help="Give up the rest of the open batch.")] = False,
    skipped: Annotated[bool, typer.Option("--skipped", help='Ask again about "can\'t tell" images.')] = False,
    conflicts: Annotated[bool, typer.Option("--conflicts", help="Ask about images that people disagree on.")] = False,
    suspects: Annotated[bool, typer.Option("--suspects", help="Ask again about labels that are likely wrong.")] = False,
    device: Device = "auto",
) -> None:
    """Write the next batch to label, or the open one again.

    With --max-error, answer its batches until it says that the folder is done.
    """
    require(sum([new, skipped, conflicts, suspects]) <= 1, "Choose one of --new, --skipped, --conflicts, --suspects.")
    target = _target(max_error, overall)
    is_review = skipped or conflicts or suspects
    require(not (target and is_review), "--max-error chooses the batch itself. Leave it out for a review.")
    with Session(folder, device) as session:
        if target:
            drawn = session.finishing_batch(target, size, new)
        elif suspects:
            drawn = session.suspects_batch(size or USUAL_BATCH_SIZE)
        elif is_review:
            drawn = session.review_batch("skipped" if skipped else "conflicts", size or USUAL_BATCH_SIZE)
        else:
            drawn = session.next_batch(size or USUAL_BATCH_SIZE, new)
        if drawn is None:
            print(describe_outlook(session.status(), session.folder))
            return
        parts = session.write_batch(drawn.batch, split)
        print(describe_batch(drawn, parts, session.folder))


@app.command()
def add(
    folder: Folder,
    file: Annotated[Path, typer.Argument(help="A CSV, a workbook, or a Label Studio export.")],
    by: Annotated[str, typer.Option(help="Who labelled it. People who disagree make a conflict.")] = "",
    new_classes: NewClasses = False,
    resolve: Annotated[bool, typer.Option("--resolve", help="Let these labels replace everyone's.")] = False,
    names: Annotated[Names | None, typer.Option(help="How to read a name that has passed to another class.")] = None,
) -> None:
    """Record a file of labels: all of it, or none. ? means "can't tell"."""
    with Session(folder) as session:
        imported = session.record_file(file, by, new_classes, resolve, names)
        print(describe_import(imported, session.state(), session.folder))
        print(describe_outlook(session.status(), session.folder))


@app.command()
def status(
    folder: Folder,
    max_error: Annotated[float | None, typer.Option(help="By default that of the last `next`.")] = None,
    overall: Overall = False,
) -> None:
    """Show the labels, the bound so far, about how many answers remain, and what to run next."""
    target = _target(max_error, overall)
    with Session(folder) as session:
        print(describe_status(session.status(target), session.folder))


@app.command()
def audit(folder: Folder, size: Size = 199, split: Split = None, device: Device = "auto") -> None:
    """Spend a fixed number of answers on measuring the model, which is frozen for it.

    The first check of some images is the strongest: all of them share one risk.
    """
    with Session(folder, device) as session:
        drawn = session.audit_batch(size)
        parts = session.write_batch(drawn.batch, split)
        print(describe_batch(drawn, parts, session.folder))


@app.command()
def export(
    folder: Folder,
    out: Out,
    max_error: Annotated[
        float | None, typer.Option(help="Add the model labels that are certified at this share.")
    ] = None,
    overall: Overall = False,
    on_average: Annotated[
        bool, typer.Option("--on-average", help="Label more from an audit; the bound then holds on average.")
    ] = False,
    with_commonest: Annotated[
        bool, typer.Option("--with-commonest", help="Include a class so common that an audit says little.")
    ] = False,
    folders: Annotated[Path | None, typer.Option(help="Also copy the labelled images into class folders here.")] = None,
    model: Annotated[Path | None, typer.Option(help="Also save the model here, for cpal.load_model.")] = None,
    device: Device = "auto",
) -> None:
    """Write every image with its label and where that came from."""
    with Session(folder, device) as session:
        from cpal.labelling.exporting import ExportOptions

        options = ExportOptions(
            out=out.expanduser(),
            target=_target(max_error, overall, on_average, with_commonest),
            folders=folders.expanduser() if folders else None,
            model_file=model.expanduser() if model else None,
        )
        print(describe_export(session.export(options), session.folder))


@app.command()
def predict(
    folder: Folder,
    images: Annotated[Path, typer.Argument(metavar="FOLDER", help="The new images.")],
    out: Out,
    epsilon: Annotated[float, typer.Option(help="The share of sets that may miss the true class.")] = 0.1,
    device: Device = "auto",
) -> None:
    """Label new images, with guaranteed sets if `init --calibrate` reserved a sample."""
    with Session(folder, device) as session:
        print(describe_prediction(session.predict(images.expanduser(), out.expanduser(), epsilon)))


@app.command()
def rename(
    folder: Folder,
    old: str,
    new: str,
    merge: Annotated[bool, typer.Option("--merge", help="Merge OLD into the class NEW, for good.")] = False,
) -> None:
    """Rename a class, or merge it into another."""
    with Session(folder) as session:
        print(describe_renaming(session.rename(old, new, merge)))


def _target(max_error: float | None, *options: bool) -> Target | None:
    require(max_error is not None or not any(options), "That option needs --max-error.")
    return None if max_error is None else Target(max_error, *options)


def _split_names(listed: str) -> list[str]:
    """The names in a text, separated by commas or lines, with quotation marks round a name that holds a comma."""
    names = []
    for row in csv.reader(listed.splitlines(), skipinitialspace=True):
        names += [cell for cell in row if cell.strip()]
    return names
