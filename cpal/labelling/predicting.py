"""Label a folder of new images with a project's model."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cpal.conformal.calibration import named_sets
from cpal.data.images import ImageFormat, with_ranges
from cpal.data.ranges import range_warnings
from cpal.errors import require
from cpal.labelling.embedding import embedding_settings, project_backbone, project_format, require_embedding_as
from cpal.labelling.image_files import ImageFile, embed_files, list_files
from cpal.labelling.modelling import Models
from cpal.labelling.output_files import check_target, pipe_separated, write_csv
from cpal.labelling.predictors import SetsBasis, feature_predictor, require_two_classes
from cpal.labelling.project import Project, require_outside
from cpal.labelling.state import State
from cpal.saved.predictor import Predictor

COLUMNS = ("path", "label", "source", "set", "confidence")


@dataclass(frozen=True)
class Predicted:
    out: Path
    images: int
    epsilon: float
    sets: SetsBasis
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
    embedding = embedding_settings(project)
    files, image_format = _embed_folder(project, folder)
    features = {file.path: file.features for file in files if file.features is not None}
    require(features, f"None of the images in {folder} can be read. Check the folder.")

    predictor, basis = feature_predictor(project, state, models)
    require_embedding_as(project, embedding)
    cells = _cells(predictor, torch.stack(list(features.values())), epsilon)
    rows = [(path, *each) for path, each in zip(features, cells, strict=True)]
    write_csv(project, out, [COLUMNS, *rows])
    return Predicted(
        out=out,
        images=len(features),
        epsilon=epsilon,
        sets=basis,
        problems=[file.problem for file in files if file.problem],
        warnings=range_warnings({file.path: file.extremes for file in files}, image_format),
    )


def _cells(predictor: Predictor, features: Tensor, epsilon: float) -> list[tuple[str, str, str, str]]:
    """All columns but the path, for (n, d) features."""
    probabilities = predictor.outputs(features)
    confidences, columns = probabilities.max(1)
    sets: list[list[str]] = [[] for _ in features]
    if predictor.calibration:
        members = predictor.calibration.sets(probabilities, epsilon, "probabilities")
        sets = named_sets(members, probabilities, predictor.classes)
    return [
        (predictor.classes[column], "model", pipe_separated(names), f"{confidence:.3f}")
        for column, names, confidence in zip(columns.tolist(), sets, confidences.tolist(), strict=True)
    ]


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
