"""Write every file of a project with its label, and where that came from."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cpal.errors import require
from cpal.labelling.class_folders import check_class_folders, copy_into_class_folders
from cpal.labelling.guarantee import Guarantee, ModelLabels, audited_labels
from cpal.labelling.modelling import Models
from cpal.labelling.output_files import check_target, output_file, pipe_separated, write_csv
from cpal.labelling.predictors import SetsBasis, image_predictor, require_two_classes
from cpal.labelling.project import Project
from cpal.labelling.scanning import require_unchanged
from cpal.labelling.state import State


@dataclass(frozen=True)
class ExportOptions:
    out: Path
    """The CSV file."""
    max_error: float | None = None
    """Add the model's labels that the audit supports at this error rate. None adds none."""
    on_average: bool = False
    """See `audited_labels`."""
    with_commonest: bool = False
    """See `audited_labels`."""
    folders: Path | None = None
    """Also copy the labelled files into a folder for each class below this one."""
    model_file: Path | None = None
    """Also save the model of all labels so far, for `cpal.load_model`."""


@dataclass(frozen=True)
class Exported:
    """It counts files, so each copy of a picture."""

    out: Path
    by_person: int
    by_model: int
    unlabelled: int
    guarantee: Guarantee | None
    model_file: Path | None
    sets: SetsBasis | None
    """Of that model."""


class ExportRow(NamedTuple):
    """Its fields are the columns of an export."""

    path: str
    label: str
    source: str
    suggestions: str


def export(project: Project, models: Models, options: ExportOptions) -> Exported:
    if options.max_error is None:
        require(not options.on_average and not options.with_commonest, "That option needs --max-error.")
    state = State.of(project)
    root = project.images() if options.folders else project.find_images()
    _check_targets(project, state, root, options)
    if root:
        require_unchanged(project, root)
    if options.max_error is None:
        model = _suggestions_only(project, models, state)
    else:
        model = audited_labels(project, state, options.max_error, options.on_average, options.with_commonest)
    rows = [_export_row(path, item, state, model) for path, item in state.files.items()]
    write_csv(project, options.out, [ExportRow._fields, *rows])
    if options.folders and root:
        copy_into_class_folders({row.path: row.label for row in rows if row.label}, root, options.folders)
    sets = None
    if options.model_file:
        predictor, sets = image_predictor(project, state, models)
        with output_file(project, options.model_file) as scratch:
            predictor.save(scratch)
    sources = Counter(row.source for row in rows)
    return Exported(
        out=options.out,
        by_person=sources["person"],
        by_model=sources["model"],
        unlabelled=sources["none"],
        guarantee=model.guarantee,
        model_file=options.model_file,
        sets=sets,
    )


def _check_targets(project: Project, state: State, root: Path | None, options: ExportOptions) -> None:
    """All of them, before any is written."""
    check_target(project, options.out)
    if options.model_file:
        is_apart = options.model_file.resolve() != options.out.resolve()
        require(is_apart, "--model names the CSV file. Give it a file of its own.")
        check_target(project, options.model_file)
        require_two_classes(project, state)
    if options.folders:
        check_class_folders(options.folders, root)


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
    return ExportRow(path, "", "none", pipe_separated(names[label] for label in suggestions))


def _suggestions_only(project: Project, models: Models, state: State) -> ModelLabels:
    """The current model's likeliest classes for the unlabelled items, and no labels."""
    items = sorted(state.paths.keys() - state.labels.keys())
    if not items or not state.has_two_classes:
        return ModelLabels(labels={}, top_classes={})
    classifier = models.classifier(state)
    probabilities = classifier.learner.predict_proba(classifier.features(project, items))
    top_classes = dict(zip(items, classifier.top_classes(probabilities), strict=True))
    return ModelLabels(labels={}, top_classes=top_classes)
