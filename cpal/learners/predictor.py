"""A trained model with its calibration, saved and loaded as one file."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from cpal.conformal.calibration import Calibration, named_sets
from cpal.data.dataset import Data
from cpal.data.deep import WHITE
from cpal.data.features import FEATURES, Features
from cpal.data.images import ImageFormat, decode, extremes_of, stack_images
from cpal.data.ranges import misfits
from cpal.errors import InputError, require
from cpal.learners.base import Model, Prediction
from cpal.learners.caveats import caveat_of_format_1
from cpal.learners.cnn import Architecture, CnnModel
from cpal.learners.graph import GraphModel
from cpal.learners.logistic import LogisticModel
from cpal.learners.older_models import add_missing_settings
from cpal.learners.rlsdla import DictionaryModel
from cpal.learners.scikit import ScikitModel
from cpal.numerics.devices import CPU, Device, float64_device, moved, on_device, resolve_device
from cpal.numerics.modes import default_modes
from cpal.numerics.tensors import Array, as_finite, as_tensor
from cpal.store import Record, load_record, save_record

FORMAT = 2

Items = Array | Sequence[str | Path] | str | Path
"""Image files, or an array like the data set's inputs."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """Labels and prediction sets for new items."""

    data_name: str
    classes: list[str]
    model: Model
    calibration: Calibration | None
    shape: tuple[int, ...]
    takes_bytes: bool
    image_format: ImageFormat | None
    features: Record | None
    caveat: str | None
    """What the sets' error rate rests on, if it is not guaranteed."""
    device: Device = "auto"

    @property
    def guaranteed(self) -> bool:
        """Whether the sets' error rate holds for new items that are drawn like the data set's."""
        return self.caveat is None

    def outputs(self, items: Items) -> Tensor:
        """(m, classes) probabilities or decision values."""
        return self._prediction(items).outputs

    @default_modes
    def _prediction(self, items: Items) -> Prediction:
        inputs = self._inputs(items)
        if self.features:
            inputs = self._extractor.transform(inputs, self.features["fitted"])
        return replace(self.model.predict(inputs), embeddings=None).to(CPU)

    @cached_property
    def _extractor(self) -> Features:
        assert self.features
        settings = {key: value for key, value in self.features["settings"].items() if key != "device"}
        return on_device(FEATURES[self.features["kind"]](**settings), self.device)

    def predict(self, items: Items) -> list[str]:
        """The top class of each item."""
        return [self.classes[i] for i in self.outputs(items).argmax(1).tolist()]

    def prediction_sets(self, items: Items, epsilon: float = 0.1) -> list[list[str]]:
        """The classes that cannot be ruled out at the error rate `epsilon`, the top class first.

        Warns, with `caveat`, if that rate is not guaranteed.
        """
        if self.calibration is None:
            raise InputError(
                "This model has no held-out items, so no sets. Train with conformal.size above 0 and no folds."
            )
        if self.caveat:
            warnings.warn(f"These sets' error rate has no guarantee. {self.caveat}", stacklevel=2)
        seen = self._prediction(items)
        return named_sets(self.calibration.sets(seen.outputs, epsilon, seen.kind), seen.outputs, self.classes)

    def _inputs(self, items: Items) -> Tensor:
        items = [items] if isinstance(items, str | Path) else items
        if isinstance(items, Sequence) and all(isinstance(item, str | Path) for item in items):
            require(items, "There are no items to predict.")
            if self.image_format is None:
                raise InputError("This model was trained on tensors, not on image files. Pass tensors like those.")
            return torch.cat([_read_file(str(path), self.image_format) for path in items])
        inputs = as_tensor(items).cpu()  # type: ignore[arg-type]
        require(
            inputs.shape[1:] == self.shape,
            f"Each item must have the shape {self.shape}, got {tuple(inputs.shape[1:])}.",
        )
        # Pixels in [0, 1] where 0 to 255 are expected would give confident nonsense.
        kind = "uint8 pixels" if self.takes_bytes else "floating-point values"
        require((inputs.dtype == torch.uint8) == self.takes_bytes, f"This model takes {kind}, got {inputs.dtype}.")
        return inputs if self.takes_bytes else as_finite(inputs, "items")


def _read_file(path: str, wanted: ImageFormat) -> Tensor:
    """By itself, so that no picture depends on the others in a call."""
    image = decode(Path(path).expanduser().read_bytes(), path, wanted)
    extremes = extremes_of(image)
    if extremes and wanted.colour_range is None:  # the white of floats, with room for highlights, or of 16 bits
        wanted = replace(wanted, colour_range=(0, 1 if extremes.high <= 16 else WHITE))
    pixels, wanted = stack_images([image], wanted)
    for line in misfits({path: extremes}, wanted):
        warnings.warn(line, stacklevel=2)
    return pixels


def save_model(
    path: Path,
    data: Data,
    features: Record | None,
    model_state: Record,
    calibration: Calibration | None,
    caveat: str | None,
) -> None:
    """Write what `load_model` reads; `features` holds the extractor's kind, settings and fitted tensors."""
    record = {
        "format": FORMAT,
        "data": data.name,
        "classes": data.classes,
        "shape": tuple(data.inputs.shape[1:]),
        "takes_bytes": data.inputs.dtype == torch.uint8,
        "image_format": asdict(data.image_format) if data.image_format else None,
        "features": features,
        "caveat": caveat,
        "model": model_state,
        "calibration": calibration and asdict(calibration),
    }
    save_record(record, path)


@default_modes
def load_model(
    path: str | Path, network: Architecture | None = None, trusted: Sequence[str] = (), device: Device = "auto"
) -> Predictor:
    """Load a run's `model.pt`. No code in the file is run.

    Args:
        path: the file.
        network: your own `learner.network`, if the run had one.
        trusted: names of types in a scikit-learn estimator that you vouch for.
        device: where it predicts: "auto", "cpu", "cuda", "cuda:N" or "mps". Its outputs are on the CPU.
    """
    record = load_record(Path(path).expanduser()) or {}
    require("format" in record, f"{path} is missing, or is not a model that cpal saved.")
    require(record["format"] in (1, FORMAT), f"{path} has format {record['format']}, from a newer cpal. Upgrade cpal.")
    add_missing_settings(record)
    place = resolve_device(device) if record["model"]["kind"] == "cnn" else float64_device(device)
    state = record["model"] if record["model"]["kind"] == "scikit" else moved(record["model"], place)
    classes = len(record["classes"])
    model: Model
    if state["kind"] == "cnn":
        model = CnnModel.restore(state, record["shape"], classes, network)
    elif state["kind"] == "scikit":
        model = ScikitModel.restore(state, classes, trusted)
    elif state["kind"] in ("graph", "logistic"):
        model = (GraphModel if state["kind"] == "graph" else LogisticModel).restore(state)
    else:
        require(state["kind"] == "dictionary", f"{path} holds a model of the unknown kind {state['kind']!r}.")
        model = DictionaryModel(**state["fields"])
    return Predictor(
        data_name=record["data"],
        classes=record["classes"],
        model=model,
        features=record["features"],
        caveat=caveat_of_format_1(record) if record["format"] == 1 else record["caveat"],
        calibration=record["calibration"] and Calibration.restore(record["calibration"]),
        shape=record["shape"],
        takes_bytes=record["takes_bytes"],
        image_format=ImageFormat(**record["image_format"]) if record["image_format"] else None,
        device=device,
    )
