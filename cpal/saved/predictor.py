"""A trained model with its calibration, saved and loaded as one file."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from cpal.conformal.calibration import Calibration, named_sets
from cpal.errors import InputError, require
from cpal.items import Items, TensorItems
from cpal.learners.base import Learner, LoadContext, Model, learner_device, require_restore, run_model, saved_state
from cpal.learners.cnn import Architecture
from cpal.learners.prediction import Prediction
from cpal.learners.registry import LEARNERS
from cpal.numerics.devices import Device, on_device
from cpal.numerics.modes import default_modes
from cpal.saved.input_format import InputFormat, NewItems
from cpal.saved.migrations import FORMAT, migrated
from cpal.store import Record, load_record, save_record


@dataclass(frozen=True, eq=False)
class Predictor:
    """Labels and prediction sets for new items. `load_model` and `ActiveLearner.predictor` make one.

    Args:
        model: the trained classifier.
        learner: the class of the learner that trained it, and can restore it.
        classes: the name of each column of its outputs.
        input_format: what its items look like.
        calibration: the scores of held-out items under this model, if it has any.
        caveat: what the sets' coverage rests on, if it is not guaranteed.
        reads_lazily: whether the model takes `Items` in place of a tensor.
        features: the kind, settings and fitted tensors of an extractor that items pass through first.
        data_name: what it was trained on.
        device: where that extractor runs.

    Example:
        >>> import cpal
        >>> active = cpal.ActiveLearner([[0.0], [1.0], [8.0], [9.0]], ["low", "high"], learner="logistic")
        >>> active.teach([0, 3], ["low", "high"])
        >>> active.predictor().predict([[7.0]])
        ['high']
    """

    model: Model = field(repr=False)
    learner: type[Learner]
    classes: list[Any]
    input_format: InputFormat
    calibration: Calibration | None = field(repr=False)
    caveat: str | None
    reads_lazily: bool = False
    features: Record | None = field(default=None, repr=False)
    data_name: str = ""
    device: Device = "auto"

    @property
    def guaranteed(self) -> bool:
        """Whether the sets' coverage holds for new items that are drawn like the data set's."""
        return self.calibration is not None and self.caveat is None

    def outputs(self, items: NewItems) -> Tensor:
        """(m, classes) probabilities or decision values, on the CPU.

        Args:
            items: image files, or an array, a data frame or a `Dataset` like the training inputs.
        """
        return self._prediction(items).outputs

    def predict(self, items: NewItems) -> list[Any]:
        """The top class of each item.

        Args:
            items: as in `outputs`.
        """
        return [self.classes[index] for index in self.outputs(items).argmax(1).tolist()]

    def prediction_sets(self, items: NewItems, epsilon: float = 0.1) -> list[list[Any]]:
        """The classes that cannot be ruled out, as lists of names with the top class first.

        `cpal.set_metrics(sets, labels, classes=predictor.classes)` measures them. Warns with `caveat`, if there is one.

        Args:
            items: as in `outputs`.
            epsilon: the share of sets that may miss the true class.
        """
        if self.calibration is None:
            raise InputError(
                "This model has no held-out items, so no sets. Train it without folds, and with conformal.size "
                "above 0, a calibration_sample or cpal init --calibrate."
            )
        warn_if_measured(self.caveat, stacklevel=2)
        prediction = self._prediction(items)
        sets = self.calibration.sets(prediction.outputs, epsilon, prediction.kind)
        return named_sets(sets, prediction.outputs, self.classes)

    def save(self, path: str | Path) -> None:
        """Write the file that `load_model` reads.

        Args:
            path: the file; one that exists is replaced.
        """
        state = saved_state(self.model)
        require_restore(self.learner)
        record = {
            "format": FORMAT,
            "data": self.data_name,
            "classes": self.classes,
            "learner": LEARNERS.name_of_class(self.learner),
            "model": state,
            "reads_lazily": self.reads_lazily,
            "features": self.features,
            "calibration": asdict(self.calibration) if self.calibration else None,
            "caveat": self.caveat,
            **asdict(self.input_format),
        }
        save_record(record, Path(path).expanduser())

    @default_modes
    def _prediction(self, new: NewItems) -> Prediction:
        """On the CPU, and without embeddings."""
        items: Items = self.input_format.read(new, "items")
        if self.features:
            items = TensorItems(self._extractor.transform(items.read_all().cpu(), self.features["fitted"]))
        inputs = items if self.reads_lazily else items.read_all().cpu()
        prediction = run_model(self.model, inputs, len(self.classes))
        return Prediction(prediction.outputs.cpu(), kind=prediction.kind)

    @cached_property
    def _extractor(self) -> Any:
        from cpal.data.features import FEATURES  # loads the image libraries

        assert self.features
        return on_device(FEATURES.rebuild((self.features["kind"], self.features["settings"])), self.device)


def warn_if_measured(caveat: str | None, stacklevel: int) -> None:
    """`stacklevel` counts from the caller, as in `warnings.warn`."""
    if caveat:
        message = f"These sets' error rate has no guarantee: their coverage is measured. {caveat}"
        warnings.warn(message, stacklevel=stacklevel + 1)


@default_modes
def load_model(
    path: str | Path,
    network: Architecture | None = None,
    trusted: Sequence[str] = (),
    device: Device = "auto",
    learner: Learner | type[Learner] | None = None,
    datamodule: Any = None,
) -> Predictor:
    """Load a model that a job, `Predictor.save` or `cpal export --model` wrote. No code in the file is run.

    Args:
        path: the file.
        network: your own `learner.network`, or the factory of your own LightningModule, if the model has one.
        trusted: names of types in a scikit-learn estimator that you vouch for.
        device: where it predicts: "auto", "cpu", "cuda", "cuda:N" or "mps". Its outputs are on the CPU.
        learner: your own learner or its class, unless you have registered it. For a `LightningLearner` with
            transforms or `logits`, that learner.
        datamodule: the LightningDataModule that it was trained with, if that has batch hooks or a `collate_fn`.

    Example:
        >>> import cpal, tempfile
        >>> active = cpal.ActiveLearner([[0.0], [1.0], [8.0], [9.0]], ["low", "high"], learner="logistic")
        >>> active.teach([0, 3], ["low", "high"])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     active.predictor().save(f"{folder}/model.pt")
        ...     load_model(f"{folder}/model.pt").predict([[7.0]])
        ['high']
    """
    record = load_record(Path(path).expanduser()) or {}
    require("active_learner" not in record, f"{path} holds an ActiveLearner, not a model. Use ActiveLearner.load.")
    require("format" in record, f"{path} is missing, or is not a model that cpal saved.")
    require(record["format"] in (1, FORMAT), f"{path} has format {record['format']}, from a newer cpal. Upgrade cpal.")
    record = migrated(record)
    if learner is None or isinstance(learner, str):
        learner = LEARNERS.stored_class(learner or record["learner"], path)
    learner_class = learner if isinstance(learner, type) else type(learner)
    require_restore(learner_class)
    is_right = record["learner"] not in LEARNERS or issubclass(learner_class, LEARNERS[record["learner"]])
    require(is_right, f"{path} was saved with the learner {record['learner']}. Leave learner= out.")
    input_format = InputFormat(**{each.name: record[each.name] for each in fields(InputFormat)})
    context = LoadContext(
        input_shape=input_format.shape,
        classes=len(record["classes"]),
        device=str(learner_device(learner, device)),
        network=network,
        trusted=trusted,
        learner=None if isinstance(learner, type) else learner,
        datamodule=datamodule,
    )
    return Predictor(
        model=learner.restore(record["model"], context),
        learner=learner_class,
        classes=record["classes"],
        input_format=input_format,
        calibration=Calibration.restore(record["calibration"]) if record["calibration"] else None,
        caveat=record["caveat"],
        reads_lazily=record["reads_lazily"],
        features=record["features"],
        data_name=record["data"],
        device=device,
    )
