"""Choose a batch for anyone's model."""

from typing import Any

import torch
from torch import Tensor

from cpal import loop
from cpal.conformal.calibration import class_indices
from cpal.conformal.outputs import Kind, as_probabilities, read_outputs
from cpal.errors import require
from cpal.numerics.devices import Device, float64_device
from cpal.numerics.frames import column_names, in_order
from cpal.numerics.modes import default_modes
from cpal.numerics.tensors import Array, as_count, as_finite, returned_to
from cpal.strategies import Bald, Pool, Strategy, make_strategy, strategy_name
from cpal.strategies.head import Head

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
    calibration: tuple[Array, Array] | None = None,
    head: torch.nn.Linear | None = None,
    passes: Array | None = None,
    kind: Kind | None = None,
    classes: int = UNKNOWN_CLASSES,
    seed: int = 0,
    device: Device | None = None,
    **settings: Any,
) -> Tensor:
    """The rows to label next, best first: `size` of them, or all if there are fewer.

    Args:
        strategy: a name such as "badge" or "cpal_lr".
        embeddings: (m, d) of the unlabelled items, as the last layer takes them; cpal normalises them.
        outputs: (m, classes) logits or probabilities, or one for each item with two classes. Without any,
            there is no model yet, and a strategy that needs one chooses by coverage.
        labelled_embeddings: (n, d) of the items that have labels.
        calibration: held-out items' outputs and class indices. Without them, the margin's rank stands
            in for the conformal uncertainty.
        head: the last layer, for "dropquery", "bald" and "bait"; by default it is recovered from the outputs.
        passes: (passes, m, classes) outputs with dropout on, for "bald".
        kind: "logits" or "probabilities": what all these outputs are. By default their values decide, and
            ones that could be either are refused.
        classes: their number, for "probcover" without outputs.
        device: where to work: "auto", "cpu", "cuda" or "cuda:N". By default, where the inputs are.
        settings: the strategy's own, such as `eta_scale=2`.

    Example:
        >>> select("margin", 1, outputs=[[3.0, 0.0], [1.0, 1.1]]).tolist()
        [1]
    """
    chosen = make_strategy(strategy, **settings)
    size = as_count(size, "size")
    pass_logits = None if passes is None else _pass_logits(passes, kind)
    p, held_out = _probabilities(outputs, calibration, kind)
    if p is None and pass_logits is not None:
        p = as_probabilities(pass_logits.mean(0), "logits")
    features = _features(embeddings, p, chosen, has_passes=passes is not None)
    if labelled_embeddings is not None:
        labelled_embeddings = in_order(labelled_embeddings, column_names(embeddings))
    if device is not None:
        features = features.to(float64_device(device, features))
    cold = p is None
    if p is None:
        require(as_count(classes, "classes") >= 2, f"classes must be 2 or more, got {classes}.")
        p = features.new_full((1, classes), 1 / classes).expand(len(features), -1)
    p = p.to(features.device)
    require(len(p) == len(features), f"Got {len(features)} rows of embeddings but {len(p)} of outputs.")
    require(pass_logits is None or pass_logits.shape[1:] == p.shape, f"Each pass must have the shape {tuple(p.shape)}.")
    pool = Pool(
        torch.arange(len(features), device=features.device),
        p,
        features,
        features[:0] if embeddings is None else _labelled(labelled_embeddings, features),
        calibration=None if calibration is None else _calibration(held_out, calibration[1], p),
        cold=cold,
        own_head=None if head is None else _head(head, features, p.shape[1]),
        passes=None if pass_logits is None else pass_logits.to(features.device),
        kind="probabilities",
    )
    picks = loop.choose(pool, [chosen], size, seed)[0].ids if size and len(pool) else pool.ids[:0]
    return returned_to(next(each for each in (embeddings, outputs, passes) if each is not None), picks)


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


def _features(embeddings: Array | None, p: Tensor | None, strategy: Strategy, has_passes: bool) -> Tensor:
    """A column of zeros for a strategy that does without embeddings."""
    if embeddings is not None:
        features = as_finite(embeddings, "embeddings", 2)
        require(features.shape[1], "embeddings has no columns.")
        return features
    name = strategy_name(strategy) or type(strategy).__name__
    does_without = not getattr(strategy, "needs_embeddings", True) or (has_passes and isinstance(strategy, Bald))
    require(does_without, f"{name} needs embeddings. Pass them.")
    require(p is not None, f"{name} needs outputs. Pass them.")
    assert p is not None
    return p.new_zeros(len(p), 1)


def _labelled(embeddings: Array | None, features: Tensor) -> Tensor:
    labelled = features[:0] if embeddings is None else as_finite(embeddings, "labelled_embeddings")
    fits = not len(labelled) or labelled.shape[1:] == features.shape[1:]
    require(fits, f"labelled_embeddings must have {features.shape[1]} columns, got {tuple(labelled.shape)}.")
    return labelled.to(features).reshape(-1, features.shape[1])


def _calibration(held_out: Tensor | None, labels: Array, p: Tensor) -> tuple[Tensor, Tensor]:
    assert held_out is not None
    require(len(held_out) and held_out.shape[1] == p.shape[1], f"calibration needs rows of {p.shape[1]} outputs.")
    outputs = held_out.to(p)
    return outputs, class_indices(labels, outputs, "calibration's labels")


def _head(layer: torch.nn.Linear, features: Tensor, classes: int) -> Head:
    require(isinstance(layer, torch.nn.Linear), f"head must be an nn.Linear, got a {type(layer).__name__}.")
    weight = as_finite(layer.weight, "head").to(features)
    bias = weight.new_zeros(len(weight)) if layer.bias is None else as_finite(layer.bias, "head").to(features)
    if len(weight) == 1:
        weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
    require(weight.shape == (classes, features.shape[1]), f"head must map {features.shape[1]} features to {classes}.")
    return Head(weight, bias)
