"""Write every file of a project with its label, and where that came from."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from cpal.errors import require
from cpal.labelling.certificates import Target, certified_classes
from cpal.labelling.class_folders import check_class_folders, copy_into_class_folders
from cpal.labelling.guarantee import Guarantee, certified_labels
from cpal.labelling.modelling import Models
from cpal.labelling.origins import remember_export
from cpal.labelling.output_files import check_target, file_checksum, output_file, pipe_separated, write_csv
from cpal.labelling.predictors import SetsBasis, image_predictor, require_two_classes
from cpal.labelling.project import Project
from cpal.labelling.scanning import require_unchanged
from cpal.labelling.state import State


@dataclass(frozen=True)
class ExportOptions:
    out: Path
    """The CSV file."""
    target: Target | None = None
    """Add the model's labels that the checks certify at this error. None adds none, unless `out` holds some."""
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
    kept_target: bool
    """Whether the target is that of the export which this one replaced."""
    folders: Path | None
    left_out: Target | None
    """The project's target, if there are model labels at it that this export was not asked for."""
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
    state = State.of(project)
    root = project.images() if options.folders else project.find_images()
    _check_targets(project, state, root, options)
    if root:
        require_unchanged(project, root)
    target = options.target or _target_of_earlier_export(project, options.out)
    model_labels, guarantee = certified_labels(project, target) if target else ({}, None)
    blank = {item for path, item in state.files.items() if item not in state.labels and path not in model_labels}
    suggestions = _suggestions(project, models, state, sorted(blank))
    rows = [_export_row(path, item, state, model_labels, suggestions) for path, item in state.files.items()]
    if options.folders and root:  # first, since it may still refuse
        copy_into_class_folders({row.path: row.label for row in rows if row.label}, root, options.folders)
    write_csv(project, options.out, [ExportRow._fields, *rows])
    if target and model_labels:
        project.store.set_export_level(file_checksum(options.out), asdict(target))
    remember_export(project, state, options.out)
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
        guarantee=guarantee,
        kept_target=target is not options.target,
        folders=options.folders,
        left_out=None if target else _target_with_labels(project),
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
        check_class_folders(options.folders, root, other_outputs=[options.out, options.model_file])


def _target_with_labels(project: Project) -> Target | None:
    target = Target.of(project)
    return target if certified_classes(project, target).any() else None


def _target_of_earlier_export(project: Project, out: Path) -> Target | None:
    """So that a forgotten option does not blank the model labels in a file."""
    fields = project.store.export_level(file_checksum(out)) if out.is_file() else None
    return Target(**fields) if fields else None


def _export_row(
    path: str, item: int, state: State, model_labels: dict[str, int], suggestions: dict[int, list[int]]
) -> ExportRow:
    names = state.classes.names
    if item in state.labels:
        return ExportRow(path, names[state.labels[item]], "person", "")
    if path in model_labels:
        return ExportRow(path, names[model_labels[path]], "model", "")
    return ExportRow(path, "", "none", pipe_separated(names[label] for label in suggestions[item]))


def _suggestions(project: Project, models: Models, state: State, items: list[int]) -> dict[int, list[int]]:
    """The present model's likeliest classes; without one, the classes that people disagree about, if any."""
    if not items or not state.has_two_classes:
        return {item: list(state.disputed_classes(item)) for item in items}
    classifier = models.classifier(state)
    probabilities = classifier.learner.predict_proba(classifier.features(project, items))
    return dict(zip(items, classifier.top_classes(probabilities), strict=True))
