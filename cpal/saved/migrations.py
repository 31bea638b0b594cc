"""Bring the record in a `model.pt` to the current format. The model goes on preparing its inputs as it did."""

from cpal.saved import caveats
from cpal.store import Record

FORMAT = 2
LEARNERS_OF_FORMAT_1 = {"scikit": "sklearn", "dictionary": "rlsdla"}
"""That format names the model's kind, which for the others is also their learner's name."""


def migrated(record: Record) -> Record:
    return _from_format_1(record) if record["format"] == 1 else record


def _from_format_1(record: Record) -> Record:
    model = record["model"]
    image_format = record["image_format"]
    features = record["features"]
    if image_format:
        image_format = image_format | {"full_depth": False}
    if features and features["kind"] == "backbone":
        settings = {key: value for key, value in features["settings"].items() if key != "device"}
        features = features | {"settings": settings | {"whole_picture": False}}
    if model["kind"] == "cnn":
        model = model | {"architecture": _architecture_of_format_1(model)}
    return record | {
        "format": FORMAT,
        "learner": LEARNERS_OF_FORMAT_1.get(model["kind"], model["kind"]),
        "model": model,
        "features": features,
        "image_format": image_format,
        "columns": None,
        "is_table": False,
        "keys": None,
        "picture_mode": None,
        "reads_lazily": False,
        "caveat": _caveat_of_format_1(record),
    }


def _architecture_of_format_1(model: Record) -> tuple[str, Record] | None:
    if model["lenet"]:
        return "lenet", model["lenet"]
    if model["timm"]:
        return "timm", model["timm"] | {"whole_picture": False}
    return None


def _caveat_of_format_1(record: Record) -> str | None:
    """That format says only whether there was a holdout."""
    if not record["guaranteed"]:
        return caveats.NO_HOLDOUT
    if record["features"] and record["features"]["kind"] == "sift":
        return caveats.FITTED_FEATURES
    # cpal's own sets are balanced and have no test split. A folder of digits has its name, but hardly its shape too.
    name = record["data"]
    is_digits = name == "digits" and tuple(record["shape"]) == (1, 14, 14)
    is_generated = name == "generated_faces" or name.startswith("gaussians_")
    return None if is_digits or is_generated else caveats.UNRECORDED
