"""A project's model as a `Predictor`: for `cpal predict`, and to be saved by `cpal export --model`."""

from dataclasses import asdict, replace

import torch
from torch import Tensor

from cpal.conformal.calibration import Calibration
from cpal.conformal.calibrator import UNLABELLED, Calibrator
from cpal.data.features import FEATURES
from cpal.errors import require
from cpal.labelling.modelling import Classifier
from cpal.labelling.project import Project
from cpal.labelling.scanning import backbone_settings, project_format
from cpal.labelling.state import State
from cpal.learners.prediction import Prediction
from cpal.saved.caveats import NO_SAMPLE
from cpal.saved.input_format import InputFormat
from cpal.saved.predictor import Predictor


def require_two_classes(project: Project, state: State) -> None:
    require(state.has_two_classes, f"A model needs labels of two classes. Run: {project.command('next')}")


def feature_predictor(project: Project, state: State, classifier: Classifier) -> Predictor:
    """It takes the backbone's features. It has sets once every image of the calibration sample is answered."""
    predictor = classifier.learner.predictor()
    is_calibrated = state.calibration_progress.gives_sets
    calibration = _calibration(project, state, classifier, predictor) if is_calibrated else None
    names = list(state.classes.names.values())
    return replace(predictor, classes=names, calibration=calibration, caveat=None if calibration else NO_SAMPLE)


def image_predictor(project: Project, state: State, classifier: Classifier) -> Predictor:
    """The same for image files, which it reads and embeds as the project does."""
    image_format = project_format(project)
    description = FEATURES.describe(backbone_settings(project))
    assert description is not None
    kind, settings = description
    return replace(
        feature_predictor(project, state, classifier),
        input_format=InputFormat((3, image_format.height, image_format.width), True, None, asdict(image_format)),
        features={"kind": kind, "settings": settings, "fitted": {}},
        data_name=project.folder.resolve().name,
    )


def _calibration(project: Project, state: State, classifier: Classifier, predictor: Predictor) -> Calibration | None:
    """An image that nobody could label, or whose file is gone, stays in the sample without a label."""
    usable = [item for item in state.calibration if item in state.labels and item in state.paths]
    labels = torch.full((len(state.calibration),), UNLABELLED)
    columns = [predictor.classes.index(state.labels[item]) for item in usable]
    labels[: len(usable)] = torch.tensor(columns, dtype=torch.long)
    outputs = torch.zeros(len(labels), len(predictor.classes), dtype=torch.float64)
    outputs[: len(usable)] = predictor.outputs(classifier.features(project, usable))

    def lookup(ids: Tensor, fold: int | None) -> Prediction:
        return Prediction(outputs[ids], kind="probabilities")

    return Calibrator(torch.arange(len(labels))).for_saved_model(lookup, labels)
