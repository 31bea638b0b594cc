"""When the error rate of a job's prediction sets is guaranteed, and what it rests on otherwise."""

from cpal.data.features import FEATURES
from cpal.experiment.manifest import Manifest
from cpal.experiment.plan import Plan
from cpal.experiment.splits import Split
from cpal.saved import caveats

LARGEST_SHIFT = 0.001
"""A class mix that is off by this total variation adds at most as much to the error rate: its last printed digit."""


def coverage_basis(manifest: Manifest) -> str:
    """Completes "Coverage is ...", for the sets on the job's test items."""
    split = manifest["settings"]["split"]
    if split["label_noise"]:
        return "only measured, since some calibration labels are wrong and the test labels are not"
    if split["imbalance"] > 1:
        return "only measured, since the calibration items were thinned to a long tail and the test items were not"
    if manifest["own_test_split"]:
        return "only measured, since the test split was drawn apart from the calibration items"
    if manifest["own_test_split"] is None:
        return "only measured, since this run did not record whether its data had a test split of their own"
    if manifest["settings"]["conformal"]["folds"]:
        return "only measured, since with folds the calibration items also train the model and steer the picks"
    if not manifest["sizes"]["holdout"]:
        return "only measured; conformal.holdout=true guarantees it"
    return "guaranteed by the holdout, on average over splits"


def model_caveat(plan: Plan, split: Split) -> str | None:
    """Why a saved model's error rate may not hold for new items that are like its data set's; None if it holds."""
    settings = plan.settings
    if settings.split.label_noise:
        return caveats.NOISY_LABELS
    if settings.split.imbalance > 1:
        return caveats.LONG_TAIL
    if plan.data.is_test is not None:
        return caveats.OWN_TEST_SPLIT
    if not plan.sets_calibrator(split).guarantees_coverage:
        return caveats.NO_HOLDOUT
    if plan.extractor and getattr(FEATURES.get(plan.extractor["kind"]), "learns_from_items", False):
        return caveats.FITTED_FEATURES
    # A uniform initial set leaves a uniform rest, whatever one draw's class mix happens to be.
    mix_matters = settings.split.stratified and not settings.conformal.class_conditional
    if mix_matters and _class_shift(plan, split) > LARGEST_SHIFT:
        return caveats.OTHER_CLASS_MIX
    return None


def _class_shift(plan: Plan, split: Split) -> float:
    """The total variation between the data's class mix and that of what the initial set leaves."""
    classes = len(plan.data.classes)
    whole = plan.data.labels.bincount(minlength=classes)
    rest = whole - plan.data.labels[split.initial].bincount(minlength=classes)
    return float((whole / whole.sum() - rest / rest.sum()).abs().sum() / 2)
