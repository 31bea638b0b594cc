"""A project's model as a `Predictor`: for `cpal predict`, and to be saved by `cpal export --model`."""

from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor

from cpal.conformal.calibration import Calibration
from cpal.conformal.calibrator import UNLABELLED, Calibrator
from cpal.data.features import FEATURES
from cpal.errors import require
from cpal.labelling.bursts import frames_of_calibration_scenes
from cpal.labelling.calibration_sample import is_late
from cpal.labelling.embedding import backbone_settings, embedding_settings, project_format, require_embedding_as
from cpal.labelling.modelling import Classifier, Models
from cpal.labelling.project import Project
from cpal.labelling.state import CalibrationProgress, State
from cpal.learners.prediction import Prediction
from cpal.saved.caveats import LATE_SAMPLE, NO_SAMPLE, SHARED_SCENES
from cpal.saved.input_format import InputFormat
from cpal.saved.predictor import Predictor


@dataclass(frozen=True)
class SetsBasis:
    """What a model's prediction sets rest on."""

    calibration: CalibrationProgress
    """It decides whether there are any."""
    caveat: str | None = None
    """Why their coverage is only measured, if it is."""
    frames: int = 0
    """How many items the model leaves out, since they show the scene of a calibration image."""
    labelled_frames: int = 0
    lost_classes: tuple[str, ...] = ()
    """Those whose labels were all among them."""


def require_two_classes(project: Project, state: State) -> None:
    require(state.has_two_classes, f"A model needs labels of two classes. Run: {project.command('next')}")


def feature_predictor(project: Project, state: State, models: Models) -> tuple[Predictor, SetsBasis]:
    """It takes the backbone's features. It has sets once every image of the calibration sample is answered."""
    seen, basis = _without_calibration_scenes(project, state)
    predictor = calibrated_predictor(project, state, models.classifier(seen))
    return replace(predictor, caveat=basis.caveat if predictor.calibration else NO_SAMPLE), basis


def calibrated_predictor(project: Project, state: State, classifier: Classifier) -> Predictor:
    """A classifier with the names of the classes, and with sets if the calibration sample is answered."""
    predictor = classifier.learner.predictor()
    has_sets = state.calibration_progress.gives_sets
    calibration = _calibration(project, state, classifier, predictor) if has_sets else None
    return replace(predictor, classes=list(state.classes.names.values()), calibration=calibration)


def image_predictor(project: Project, state: State, models: Models) -> tuple[Predictor, SetsBasis]:
    """The same for image files, which it reads and embeds as the project does."""
    with project.transaction(write=False):
        embedding = embedding_settings(project)
        image_format = project_format(project)
        description = FEATURES.describe(backbone_settings(project))
    assert description is not None
    kind, settings = description
    predictor, basis = feature_predictor(project, state, models)
    require_embedding_as(project, embedding)
    predictor = replace(
        predictor,
        input_format=InputFormat((3, image_format.height, image_format.width), True, None, asdict(image_format)),
        features={"kind": kind, "settings": settings, "fitted": {}},
        data_name=project.folder.resolve().name,
    )
    return predictor, basis


def _without_calibration_scenes(project: Project, state: State) -> tuple[State, SetsBasis]:
    """The state to train on. A model that has seen other frames of a burst does better on it than on new scenes."""
    basis = SetsBasis(state.calibration_progress)
    if not basis.calibration.gives_sets:
        return state, basis
    frames = frames_of_calibration_scenes(project, state)
    seen = replace(state, calibration=[*state.calibration, *frames])
    if not seen.has_two_classes:
        return state, replace(basis, caveat=SHARED_SCENES)
    lost = set(state.training.values()) - set(seen.training.values())
    return seen, replace(
        basis,
        caveat=LATE_SAMPLE if is_late(project) else None,
        frames=len(frames),
        labelled_frames=len(state.training) - len(seen.training),
        lost_classes=tuple(state.classes.names[label] for label in sorted(lost)),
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
