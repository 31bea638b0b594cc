"""A saved model prepares its inputs as it did in training, also where cpal has since changed its way."""

from cpal.store import Record


def add_missing_settings(record: Record) -> None:
    """Give the settings that a `model.pt` predates the values that it was trained with."""
    if record["image_format"]:
        record["image_format"].setdefault("full_depth", False)
    if record["features"] and record["features"]["kind"] == "backbone":
        record["features"]["settings"].setdefault("whole_picture", False)
    if record["model"].get("timm"):
        record["model"]["timm"].setdefault("whole_picture", False)
