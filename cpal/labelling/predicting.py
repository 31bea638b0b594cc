"""Label a folder of new images with a project's model."""

from dataclasses import dataclass
from pathlib import Path

import torch

from cpal.data.images import ImageFormat, with_ranges
from cpal.data.ranges import range_warnings
from cpal.errors import require
from cpal.labelling.modelling import Models
from cpal.labelling.output_files import check_target, pipe_separated, write_csv
from cpal.labelling.predictors import feature_predictor, require_two_classes
from cpal.labelling.project import Project, require_outside
from cpal.labelling.scanning import ImageFile, embed_files, list_files, project_backbone, project_format
from cpal.labelling.state import CalibrationProgress, State

COLUMNS = ("path", "label", "source", "set")


@dataclass(frozen=True)
class Predicted:
    out: Path
    images: int
    epsilon: float
    calibration: CalibrationProgress
    """It decides whether the rows have prediction sets."""
    problems: list[str]
    """Why each unusable file was left out."""
    warnings: list[str]


def predict(project: Project, models: Models, folder: Path, out: Path, epsilon: float) -> Predicted:
    """See `Session.predict`."""
    require(0 < epsilon < 1, f"--epsilon is a share between 0 and 1, such as 0.1; got {epsilon}.")
    require(folder.is_dir(), f"{folder} is not a folder. Give the folder of the new images.")
    state = State.of(project)
    require_outside(out, folder)
    check_target(project, out)
    require_two_classes(project, state)
    files, image_format = _embed_folder(project, folder)
    features = {file.path: file.features for file in files if file.features is not None}
    require(features, f"None of the images in {folder} can be read. Check the folder.")

    predictor = feature_predictor(project, state, models.classifier(state))
    vectors = torch.stack(list(features.values()))
    if predictor.calibration is None:
        cells = [(label, "") for label in predictor.predict(vectors)]
    else:
        cells = [(members[0], pipe_separated(members)) for members in predictor.prediction_sets(vectors, epsilon)]
    rows = [(path, label, "model", members) for path, (label, members) in zip(features, cells, strict=True)]
    write_csv(project, out, [COLUMNS, *rows])
    return Predicted(
        out=out,
        images=len(features),
        epsilon=epsilon,
        calibration=state.calibration_progress,
        problems=[file.problem for file in files if file.problem],
        warnings=range_warnings({file.path: file.extremes for file in files}, image_format),
    )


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
