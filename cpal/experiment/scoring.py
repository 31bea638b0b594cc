"""Measure a model on a trial's test items."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from cpal.conformal.metrics import set_metrics
from cpal.experiment.plan import Plan
from cpal.experiment.splits import Split
from cpal.loop import PredictionTable
from cpal.numerics.tensors import generator

Row = dict[str, float]


@dataclass(frozen=True, eq=False)
class Measures:
    """Of one model."""

    accuracies: Row
    sets: list[Row]
    """The plain sets' metrics at each gamma and epsilon, the job's own pair first."""
    correct: NDArray[np.uint8]
    """Which test items it got right, as packed bits."""


def measure(plan: Plan, split: Split, table: PredictionTable, trained_on_all_labels: bool) -> Measures:
    """A model that has trained on the calibration and validation items has no sets, nor a validation accuracy."""
    labels = plan.data.labels[split.test]
    is_right = table.lookup(split.test).outputs.argmax(1) == labels
    accuracies = {"accuracy": _mean(is_right), "balanced_accuracy": _mean_recall(is_right, labels)}
    sets = []
    if not trained_on_all_labels:
        accuracies["validation_accuracy"] = _validation_accuracy(plan, split, table)
        sets = _set_quality(plan, split, table)
    return Measures(accuracies, sets, np.packbits(is_right.numpy()))


def _mean(is_right: Tensor) -> float:
    return is_right.double().mean().item()


def _mean_recall(is_right: Tensor, labels: Tensor) -> float:
    """Over the classes that have test items. scikit-learn's takes longer than a fit of the smallest jobs."""
    counts = labels.bincount()
    recalls = labels.bincount(is_right.double())[counts > 0] / counts[counts > 0]
    return recalls.mean().item()


def _validation_accuracy(plan: Plan, split: Split, table: PredictionTable) -> float:
    """On the validation items, or else on the calibration items."""
    labels = split.labels
    if len(split.validation):
        return _mean(table.lookup(split.validation).outputs.argmax(1) == labels[split.validation])
    if not len(split.calibration):
        return math.nan
    sample = plan.steering_calibrator(split).sample_outputs(table.lookup, labels)
    return _mean(sample.outputs.argmax(1) == sample.labels)


def _set_quality(plan: Plan, split: Split, table: PredictionTable) -> list[Row]:
    conformal = plan.settings.conformal
    calibrator = plan.sets_calibrator(split)
    if not len(calibrator.ids):
        return []
    sample = calibrator.sample_outputs(table.lookup, split.labels)
    test_outputs = [table.lookup(split.test, fold).outputs for fold in calibrator.calibrated_models]
    test_labels = plan.data.labels[split.test]
    rows = []
    for gamma in dict.fromkeys([conformal.gamma, *conformal.gammas]):
        at_gamma = replace(calibrator, score=replace(calibrator.score, gamma=gamma))
        smoothing = generator(split.seed, "smoothing") if conformal.smoothed else None
        p_values = at_gamma.p_values(sample, test_outputs, smoothing)
        for epsilon in dict.fromkeys([conformal.epsilon, *conformal.epsilons]):
            rows.append({"gamma": gamma, "epsilon": epsilon, **set_metrics(p_values > epsilon, test_labels)})
    return rows
