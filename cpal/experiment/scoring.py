"""Measure a model on a trial's test items."""

from torch import Tensor

from cpal.conformal.calibration import Calibration, calibrate
from cpal.conformal.metrics import set_metrics
from cpal.experiment.plan import Plan
from cpal.experiment.splits import Split
from cpal.loop import Snapshot
from cpal.numerics.tensors import generator

Row = dict[str, float]


def accuracies(outputs: Tensor, labels: Tensor) -> Row:
    """Accuracy, and its mean over the classes that have test items."""
    right, counts = (outputs.argmax(1) == labels).double(), labels.bincount()
    recalls = labels.bincount(right)[counts > 0] / counts[counts > 0]
    return {"accuracy": right.mean().item(), "balanced_accuracy": recalls.mean().item()}


def validation_accuracy(plan: Plan, split: Split, snapshot: Snapshot) -> float:
    return accuracies(snapshot.outputs(split.validating), plan.data.labels[split.validating])["accuracy"]


def calibration_of(plan: Plan, split: Split, snapshot: Snapshot, gamma: float) -> Calibration:
    return calibrate(snapshot.outputs(split.certifying), plan.data.labels[split.certifying], gamma)


def set_quality(plan: Plan, split: Split, snapshot: Snapshot) -> list[Row]:
    """The plain sets' metrics at each gamma and epsilon, the job's own pair first."""
    conformal, rows = plan.settings.conformal, []
    outputs, labels = snapshot.outputs(split.test), plan.data.labels[split.test]
    for gamma in dict.fromkeys([conformal.gamma, *conformal.gammas]):
        smoothing = generator(split.seed, "smoothing") if conformal.smoothed else None
        p = calibration_of(plan, split, snapshot, gamma).p_values(outputs, smoothing=smoothing)
        for epsilon in dict.fromkeys([conformal.epsilon, *conformal.epsilons]):
            rows.append({"gamma": gamma, "epsilon": epsilon, **set_metrics(p > epsilon, labels)})
    return rows
