"""`cpal export` and `cpal predict`: the files that leave a project."""

import csv
import hashlib
import io
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from cpal.data.images import ImageFormat, with_ranges
from cpal.data.ranges import range_warnings
from cpal.errors import require
from cpal.labelling.guarantee import ModelLabels, audited_labels
from cpal.labelling.modelling import Classifier, stored_features
from cpal.labelling.predictors import feature_predictor, image_predictor, require_two_classes
from cpal.labelling.project import Project, require_outside
from cpal.labelling.scanning import (
    ImageFile,
    embed_files,
    list_files,
    project_backbone,
    project_format,
    require_unchanged,
)
from cpal.labelling.state import State
from cpal.progress import progress
from cpal.writing import atomic, csv_text

PREDICT_COLUMNS = ("path", "label", "source", "set")


class ExportRow(NamedTuple):
    """Its fields are the columns of an export."""

    path: str
    label: str
    source: str
    suggestions: str


def export(
    project: Project,
    out: Path,
    max_error: float | None = None,
    on_average: bool = False,
    commonest: bool = False,
    folders: Path | None = None,
    model_file: Path | None = None,
) -> str:
    """Write every file with its label and that label's source, and return a summary.

    Args:
        project: an open project.
        out: the CSV file.
        max_error: add the model's labels that the audit supports at this error rate. None adds none.
        on_average: see `audited_labels`.
        commonest: see `audited_labels`.
        folders: also copy the labelled files into a folder for each class below this one.
        model_file: also save the model of all labels so far, for `cpal.load_model`.
    """
    if max_error is None:
        require(not on_average and not commonest, "That option needs --max-error.")
    state = State.of(project)
    root = project.images() if folders else project.find_images()
    _check_target(project, out)
    if model_file:
        require(model_file.resolve() != out.resolve(), "--model names the CSV file. Give it a file of its own.")
        _check_target(project, model_file)
        require_two_classes(project, state)
    if folders:
        require_outside(folders, root)
        require(not folders.exists() or not any(folders.iterdir()), f"{folders} is not empty. Choose a new folder.")
    if root:
        require_unchanged(project, root)
    if max_error is None:
        model = _suggestions_only(project, state)
    else:
        model = audited_labels(project, state, max_error, on_average, commonest)
    rows = [_export_row(path, item, state, model) for path, item in state.files.items()]
    _write(project, out, [ExportRow._fields, *rows])
    if folders and root:
        _copy_into_class_folders([row for row in rows if row.label], root, folders)
    sources = Counter(row.source for row in rows)
    counts = (
        f"{sources['person']} files labelled by a person, {sources['model']} by the model, "
        f"{sources['none']} by neither."
    )
    summary = f"{model.summary}\nWrote {out}: {counts}".lstrip()
    if model_file:
        _save_model(project, state, model_file)
        summary += f"\nWrote {model_file}, for cpal.load_model. {_why_no_sets(state) or 'It has prediction sets.'}"
    return summary


def _export_row(path: str, item: int, state: State, model: ModelLabels) -> ExportRow:
    names = state.classes.names
    if item in state.labels:
        return ExportRow(path, names[state.labels[item]], "person", "")
    if item in model.labels:
        return ExportRow(path, names[model.labels[item]], "model", "")
    if item in model.top_classes:
        suggestions = model.top_classes[item]
    else:  # the classes that people disagree about, if any
        answers = state.answers.get(item, {})
        suggestions = sorted({label for label in answers.values() if label})
    return ExportRow(path, "", "none", _pipe_separated(names[label] for label in suggestions))


def _copy_into_class_folders(rows: list[ExportRow], root: Path, folders: Path) -> None:
    for row in progress(rows, "Copying"):
        target = folders / folder_name(row.label) / row.path
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(root / row.path, target)


def _suggestions_only(project: Project, state: State) -> ModelLabels:
    """The current model's likeliest classes for the unlabelled items, and no labels."""
    items = sorted(state.paths.keys() - state.labels.keys())
    if not items or not state.has_two_classes:
        return ModelLabels(labels={}, top_classes={}, summary="")
    classifier = Classifier.of(project, state)
    probabilities = classifier.learner.predict_proba(stored_features(project, items))
    top_classes = dict(zip(items, classifier.top_classes(probabilities), strict=True))
    return ModelLabels(labels={}, top_classes=top_classes, summary="")


def predict(project: Project, folder: Path, out: Path, epsilon: float) -> str:
    """Write the model's label and prediction set for each image in a folder, and return a summary.

    Args:
        project: an open project.
        folder: the new images.
        out: the CSV file.
        epsilon: the share of sets that may miss the true class, which is 1 - coverage.
    """
    require(0 < epsilon < 1, f"--epsilon is a share between 0 and 1, such as 0.1; got {epsilon}.")
    require(folder.is_dir(), f"{folder} is not a folder. Give the folder of the new images.")
    state = State.of(project)
    require_outside(out, folder)
    _check_target(project, out)
    require_two_classes(project, state)
    files, image_format = _embed_folder(project, folder)
    lines = [f"Left out: {file.problem}" for file in files if file.problem]
    lines += range_warnings({file.path: file.extremes for file in files}, image_format)
    features = {file.path: file.features for file in files if file.features is not None}
    require(features, f"None of the images in {folder} can be read. Check the folder.")

    predictor = feature_predictor(project, state)
    vectors = torch.stack(list(features.values()))
    if predictor.calibration is None:
        cells = [(label, "") for label in predictor.predict(vectors)]
    else:
        cells = [(members[0], _pipe_separated(members)) for members in predictor.prediction_sets(vectors, epsilon)]
    rows = [(path, label, "model", members) for path, (label, members) in zip(features, cells, strict=True)]
    _write(project, out, [PREDICT_COLUMNS, *rows])
    lines.append(f"Wrote {out}: {len(features)} images. The labels carry no guarantee.")
    guarantee = (
        f"On average at least {100 - 100 * epsilon:g}% of the sets hold the true class, if these images come from "
        "the same source as the project's first ones."
    )
    return "\n".join([*lines, _why_no_sets(state) or guarantee])


def _why_no_sets(state: State) -> str | None:
    if not state.calibration:
        return "There are no sets: they need a sample from cpal init --calibrate, not an audit."
    if waiting := state.unanswered(state.calibration):
        return f"There are no sets until {len(waiting)} more calibration images are answered."
    return None


def _embed_folder(project: Project, folder: Path) -> tuple[list[ImageFile], ImageFormat]:
    """A folder's files with their features or problems, and the format that they were read in.

    A deep image of a kind for which the project has no range is listed twice, the second time with its features.
    """
    listed = list_files(folder, {})
    backbone = project_backbone(project)
    image_format = project_format(project)
    unreadable = [file for file in listed if file.problem]
    readable = [file for file in listed if not file.problem]
    files = embed_files(folder, readable, backbone, image_format)
    without_range = [file for file in files if file.extremes and file.features is None]
    if without_range:
        image_format = with_ranges(image_format, (file.extremes for file in without_range))
        files += embed_files(folder, without_range, backbone, image_format)
    return unreadable + files, image_format


def folder_name(name: str) -> str:
    """A class's name, percent-encoded to be a single folder on any system. Distinct names stay distinct.

    >>> folder_name("../a"), folder_name("CON"), folder_name("café 1")
    ('%2E.%2Fa', '%43ON', 'café 1')
    """
    forbidden_character = r'[<>:"/\\|?*%]'
    outer_dot = r"^\.|\.$"
    start_of_windows_device = r"^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))."
    unsafe = f"{forbidden_character}|{outer_dot}|{start_of_windows_device}"
    return re.sub(unsafe, lambda match: f"%{ord(match[0]):02X}", name, flags=re.IGNORECASE)


def _pipe_separated(names: Iterable[str]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="|", lineterminator="").writerow(names)
    return text.getvalue()


def _check_target(project: Project, out: Path) -> None:
    """Only an untouched earlier output is replaced: any other file may hold somebody's work."""
    require_outside(out, project.find_images())
    require(not out.is_dir(), f"{out} is a folder. Give the name of a file.")
    if out.exists() and out.stat().st_size:
        is_earlier_output = project.store.is_output(_checksum(out))
        require(
            is_earlier_output, f"{out} holds something else, or has been edited. Choose another name, or delete it."
        )


def _write(project: Project, out: Path, rows: Iterable[Sequence[str]]) -> None:
    with _output(project, out) as scratch:
        scratch.write_bytes(csv_text(rows).encode())


def _save_model(project: Project, state: State, out: Path) -> None:
    predictor = image_predictor(project, state)
    with _output(project, out) as scratch:
        predictor.save(scratch)


@contextmanager
def _output(project: Project, out: Path) -> Iterator[Path]:
    """A scratch file that is recorded as the project's own, and then takes the place of `out`."""
    with atomic(out) as scratch:
        yield scratch
        project.store.add_output(_checksum(scratch))


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
