"""What the error rate of a saved model's sets rests on, where it has no guarantee."""

from cpal.store import Record

NO_HOLDOUT = (
    "It rests on calibration items that also steered the picks. Train with conformal.holdout=true to keep them apart."
)
OWN_TEST_SPLIT = (
    "It rests on calibration items from the training split. Items that were drawn apart from those, as the data's own "
    "test split was, can be missed far more often; val_e in the run's results.csv measures that."
)
FITTED_FEATURES = "It rests on calibration items that the features were fitted on, which new items were not."
OTHER_CLASS_MIX = (
    "It rests on calibration items in which the small classes are rarer than in the data, since the initial set took "
    "as many of each class. Train with conformal.class_conditional=true, or split.initial_per_class=0."
)
UNRECORDED = (
    "It rests on a holdout, but this file does not record whether that was drawn like the data's other items. "
    "Run its job again to find out."
)
FITTED_KINDS = ("sift",)
"""The features that learn from a data set's images."""


def caveat_of_format_1(record: Record) -> str | None:
    """That format says only whether there was a holdout."""
    if not record["guaranteed"]:
        return NO_HOLDOUT
    if record["features"] and record["features"]["kind"] in FITTED_KINDS:
        return FITTED_FEATURES
    # cpal's own sets are balanced and have no test split. A folder of digits has its name, but hardly its shape too.
    name = record["data"]
    digits = name == "digits" and tuple(record["shape"]) == (1, 14, 14)
    return None if digits or name == "generated_faces" or name.startswith("gaussians_") else UNRECORDED
