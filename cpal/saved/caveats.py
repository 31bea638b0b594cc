"""What the error rate of a saved model's sets rests on, where it has no guarantee."""

from cpal.conformal.calibrator import Calibrator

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
    "as many of each class. Train with conformal.class_conditional=true, or split.stratified=false."
)
LONG_TAIL = (
    "It rests on calibration items that split.imbalance thinned to a long tail. Items with the data's own class mix "
    "can be missed far more often; val_e in the run's results.csv measures that."
)
NOISY_LABELS = (
    "It rests on calibration labels of which split.label_noise made some wrong; val_e in the run's results.csv "
    "measures it on true labels."
)
UNRECORDED = (
    "It rests on a holdout, but this file does not record whether that was drawn like the data's other items. "
    "Run its job again to find out."
)
LATE_SAMPLE = (
    "It rests on a calibration sample that was set aside after the first batches, when its images had already helped "
    "to steer the picks. In trials such a sample did as well as an early one (docs/benchmarks.md), but nothing "
    "measures this one."
)
SHARED_SCENES = (
    "It rests on calibration images whose near-identical frames trained the model, so new scenes can be missed far "
    "more often. Without those frames, fewer than two classes would have labels. Label images of other scenes."
)
NO_SAMPLE = "There is no calibration sample, and so there are no sets."


def of_calibrator(calibrator: Calibrator, has_chosen_a_model: bool = False) -> str | None:
    """For an `ActiveLearner`, whose calibration sample is uniform among its items."""
    if not len(calibrator.ids):
        return NO_SAMPLE
    if calibrator.guarantees_coverage and not has_chosen_a_model:
        return None
    uses = []
    if calibrator.steers:
        uses.append("may have steered the picks (steer=True)")
    if calibrator.folds:
        uses.append(f"also train the model (folds={calibrator.folds})")
    if has_chosen_a_model:
        uses.append("chose a model, through a monitored val_coverage or val_set_size")
    return f"It rests on calibration items that {' and '.join(uses)}."
