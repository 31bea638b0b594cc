"""Choose a batch for anyone's model."""

from typing import Unpack

import torch
from torch import Tensor

from cpal.conformal.calibration import class_indices
from cpal.conformal.calibrator import CalibrationOutputs
from cpal.conformal.outputs import Kind, as_probabilities, read_outputs
from cpal.conformal.scores import Score, ScoreName
from cpal.errors import InputError, require
from cpal.interfaces import with_defaults
from cpal.learners.prediction import Prediction
from cpal.loop import PredictionTable, build_pool, choose
from cpal.numerics.devices import Device, float64_device
from cpal.numerics.frames import column_names, select_columns
from cpal.numerics.modes import default_modes
from cpal.numerics.tensors import Array, as_count, as_finite, as_tensor, to_device_of
from cpal.strategies.head import Head
from cpal.strategies.pool import Strategy
from cpal.strategies.registry import SelectSettings, make_strategy, strategy_name

UNKNOWN_CLASSES = 10
"""Without outputs or `classes`, ProbCover sizes its balls for so many."""


@default_modes
def select(
    strategy: str | Strategy,
    size: int,
    *,
    embeddings: Array | None = None,
    outputs: Array | None = None,
    labelled_embeddings: Array | None = None,
    labelled_labels: Array | None = None,
    calibration: tuple[Array, Array] | None = None,
    score: ScoreName | Score = "margin",
    head: torch.nn.Linear | None = None,
    passes: Array | None = None,
    kind: Kind | None = None,
    classes: int = UNKNOWN_CLASSES,
    seed: int = 0,
    device: Device | None = None,
    **settings: Unpack[SelectSettings],
) -> Tensor:
    """The rows to label next, best first: `size` of them, or all if there are fewer.

    Args:
        strategy: a name such as "badge" or "cpal_lr", or a `cpal.strategies.Strategy`.
        size: how many rows to choose.
        embeddings: (m, d) of the unlabelled items, as the last layer takes them; cpal normalises them.
        outputs: (m, classes) logits or probabilities, or one for each item with two classes. Without any,
            there is no model yet, and a strategy that needs one leaves the choice to "maxherding".
        labelled_embeddings: (n, d) of the items that have labels.
        labelled_labels: (n,) their class indices, for a strategy that reads them.
        calibration: held-out items' outputs and class indices. Without them, the margin's rank stands
            in for the conformal uncertainty.
        score: the nonconformity score behind the p-values; see `cpal.prediction_sets`.
        head: the last layer, for "dropquery", "bald" and "bait"; by default it is recovered from the outputs.
        passes: (passes, m, classes) outputs with dropout on, for "bald".
        kind: "logits" or "probabilities": what all these outputs are. By default their values decide, and
            ones that could be either are refused.
        classes: their number, for "probcover" without outputs.
        seed: decides every random draw, and ties.
        device: where to work: "auto", "cpu", "cuda" or "cuda:N". By default, where the inputs are.
        settings: the strategy's own, such as `eta_scale=2`; its class documents them.

    Returns:
        (size,) row numbers, on the device of the inputs.

    Example:
        >>> select("margin", 1, outputs=[[3.0, 0.0], [1.0, 1.1]]).tolist()
        [1]
    """
    chosen = make_strategy(strategy, **settings)
    size = as_count(size, "size")
    pass_logits = None if passes is None else _pass_logits(passes, kind)
    probabilities, sample_probabilities = _probabilities(outputs, calibration, kind)
    if probabilities is None and pass_logits is not None:
        probabilities = as_probabilities(pass_logits.mean(0), "logits")

    features = _features(embeddings, probabilities, chosen, has_passes=passes is not None)
    if device is not None:
        features = features.to(float64_device(device, features))
    classes_seen = 0 if probabilities is None else probabilities.shape[1]
    probabilities = _uniform(features, classes) if probabilities is None else probabilities.to(features.device)
    items = len(features)
    require(len(probabilities) == items, f"Got {items} rows of embeddings but {len(probabilities)} of outputs.")
    if pass_logits is not None:
        shape = tuple(probabilities.shape)
        require(pass_logits.shape[1:] == shape, f"Each pass must have the shape {shape}.")
    last_layer = None if head is None else _head(head, features, probabilities.shape[1])
    prediction = Prediction(probabilities, features, "probabilities", last_layer, pass_logits)

    labelled, labels = _labelled(labelled_embeddings, labelled_labels, embeddings, prediction)
    sample = None
    if calibration is not None and sample_probabilities is not None:
        sample = _sample_outputs(sample_probabilities, calibration[1], probabilities)
    ids = torch.arange(items + len(labelled.outputs))  # the labelled items are numbered after the others
    pool = build_pool(
        PredictionTable(ids[:items], prediction, classes_seen),
        PredictionTable(ids[items:], labelled, classes_seen),
        labels,
        sample,
        features.device,
        score if isinstance(score, Score) else Score(score),
    )
    picks = ids[:0]
    if size and items:
        [[batch]] = choose(pool, [chosen], [size], seed)
        picks = batch.ids
    first_given = next(each for each in (embeddings, outputs, passes) if each is not None)
    return to_device_of(first_given, picks)


def _probabilities(
    outputs: Array | None, calibration: tuple[Array, Array] | None, kind: Kind | None
) -> tuple[Tensor | None, Tensor | None]:
    """Of the pool and of the held-out items."""
    given = {} if outputs is None else {"outputs": outputs}
    if calibration is not None:
        require(len(calibration) == 2, "calibration must be a pair: the held-out items' outputs and their labels.")
        given["calibration"] = calibration[0]
    matrices, kind = read_outputs(given, kind)
    found = {name: as_probabilities(matrix, kind) for name, matrix in zip(given, matrices, strict=True)}
    return found.get("outputs"), found.get("calibration")


def _pass_logits(passes: Array, kind: Kind | None) -> Tensor:
    values = as_finite(passes, "passes")
    require(values.ndim in (2, 3) and len(values), "passes must have the shape (passes, items, classes).")
    [rows], kind = read_outputs({"passes": values.flatten(0, 1)}, kind)
    logits = rows if kind == "logits" else rows.clamp(min=1e-30).log()
    return logits.unflatten(0, values.shape[:2])


def _features(embeddings: Array | None, probabilities: Tensor | None, strategy: Strategy, has_passes: bool) -> Tensor:
    """The embeddings, or a column of zeros for a strategy that does without."""
    if embeddings is not None:
        features = as_finite(embeddings, "embeddings", 2)
        require(features.shape[1], "embeddings has no columns.")
        return features
    needs = with_defaults(strategy, Strategy)
    does_without = not needs.needs_embeddings or (has_passes and needs.reads_passes)
    require(does_without, f"{strategy_name(strategy)} needs embeddings. Pass them.")
    if probabilities is None:
        raise InputError(f"{strategy_name(strategy)} needs outputs. Pass them.")
    return probabilities.new_zeros(len(probabilities), 1)


def _uniform(features: Tensor, classes: int) -> Tensor:
    """Stands in for outputs that were not given."""
    require(as_count(classes, "classes") >= 2, f"classes must be 2 or more, got {classes}.")
    return features.new_full((1, classes), 1 / classes).expand(len(features), -1)


def _labelled(
    embeddings: Array | None, labels: Array | None, pool_embeddings: Array | None, pool: Prediction
) -> tuple[Prediction, Tensor | None]:
    """The labelled items, in the form of the pool's, and their class indices if those are given."""
    assert pool.embeddings is not None
    columns = pool.embeddings.shape[1]
    features = pool.embeddings[:0]
    if pool_embeddings is None:  # the strategy does without, so these get zeros too
        features = features.new_zeros(0 if labels is None else as_tensor(labels).numel(), columns)
    elif embeddings is not None:
        given = as_finite(select_columns(embeddings, column_names(pool_embeddings)), "labelled_embeddings")
        fits = not len(given) or given.shape[1:] == (columns,)
        require(fits, f"labelled_embeddings must have {columns} columns, got {tuple(given.shape)}.")
        features = given.to(pool.embeddings).reshape(-1, columns)
    else:
        require(labels is None, "With embeddings, labelled_labels need labelled_embeddings too.")
    outputs = _uniform(features, pool.outputs.shape[1])
    indices = None if labels is None else class_indices(labels, outputs, "labelled_labels")
    return Prediction(outputs, features), indices


def _sample_outputs(probabilities: Tensor, labels: Array, pool_probabilities: Tensor) -> CalibrationOutputs:
    classes = pool_probabilities.shape[1]
    require(len(probabilities) and probabilities.shape[1] == classes, f"calibration needs rows of {classes} outputs.")
    outputs = probabilities.to(pool_probabilities)
    return CalibrationOutputs(outputs, class_indices(labels, outputs, "calibration's labels"), "probabilities")


def _head(layer: torch.nn.Linear, features: Tensor, classes: int) -> Head:
    require(isinstance(layer, torch.nn.Linear), f"head must be an nn.Linear, got a {type(layer).__name__}.")
    weight = as_finite(layer.weight, "head").to(features)
    bias = weight.new_zeros(len(weight)) if layer.bias is None else as_finite(layer.bias, "head").to(features)
    if len(weight) == 1:  # one logit is that of the second of two classes
        weight = torch.cat([-weight, weight]) / 2
        bias = torch.cat([-bias, bias]) / 2
    require(weight.shape == (classes, features.shape[1]), f"head must map {features.shape[1]} features to {classes}.")
    return Head(weight, bias)
