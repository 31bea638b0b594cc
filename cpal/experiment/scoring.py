"""Measure a model on a trial's test items."""

import math
from dataclasses import replace

from torch import Tensor

from cpal.conformal.calibration import Calibration, calibrate, cross_p_values
from cpal.conformal.metrics import set_metrics
from cpal.conformal.scores import Score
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
    items = split.validating
    outputs = snapshot.outputs(items) if len(split.validation) else snapshot.held_out(items)
    return accuracies(outputs, plan.data.labels[items])["accuracy"] if len(items) else math.nan


def calibration_of(plan: Plan, items: Tensor, snapshot: Snapshot, score: Score, fold: int | None = None) -> Calibration:
    by_class = plan.settings.conformal.class_conditional
    return calibrate(snapshot.outputs(items, fold), plan.data.labels[items], score, by_class, snapshot.prediction.kind)


def set_quality(plan: Plan, split: Split, snapshot: Snapshot) -> list[Row]:
    """The plain sets' metrics at each gamma and epsilon, the job's own pair first."""
    conformal, labels, rows = plan.settings.conformal, plan.data.labels[split.test], []
    for gamma in dict.fromkeys([conformal.gamma, *conformal.gammas]) if len(split.certifying) else ():
        p = _test_p_values(plan, split, snapshot, replace(plan.score, gamma=gamma))
        for epsilon in dict.fromkeys([conformal.epsilon, *conformal.epsilons]):
            rows.append({"gamma": gamma, "epsilon": epsilon, **set_metrics(p > epsilon, labels)})
    return rows


def _test_p_values(plan: Plan, split: Split, snapshot: Snapshot, score: Score) -> Tensor:
    kind = snapshot.prediction.kind
    if models := range(len(snapshot.folds)):
        folds = split.calibration.tensor_split(len(models))
        calibrations = [calibration_of(plan, folds[k], snapshot, score, k) for k in models]
        return cross_p_values(calibrations, [snapshot.outputs(split.test, k) for k in models], kind)
    smoothing = generator(split.seed, "smoothing") if plan.settings.conformal.smoothed else None
    calibration = calibration_of(plan, split.certifying, snapshot, score)
    return calibration.p_values(snapshot.outputs(split.test), kind, smoothing=smoothing)
