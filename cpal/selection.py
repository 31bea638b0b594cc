"""Choose a batch for anyone's model."""

from typing import Any

import torch
from torch import Tensor

from cpal import loop
from cpal.conformal.calibration import class_indices
from cpal.conformal.outputs import as_outputs, as_probabilities
from cpal.errors import require
from cpal.numerics.frames import column_names, in_order
from cpal.numerics.tensors import Array, as_count, as_finite
from cpal.strategies import Pool, Strategy, make_strategy
from cpal.strategies.head import Head

UNKNOWN_CLASSES = 10
"""Without outputs or `classes`, ProbCover sizes its balls for so many."""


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
    classes: int = UNKNOWN_CLASSES,
    seed: int = 0,
    **settings: Any,
) -> Tensor:
    """The rows to label next, best first: `size` of them, or all if there are fewer.

    Args:
        strategy: a name such as "badge" or "cpal_lr".
        embeddings: (m, d) of the unlabelled items, as the last layer takes them; cpal normalises them.
        outputs: (m, classes) logits or probabilities, or one logit for each item. Without any, there is
            no model yet, and a strategy that needs one chooses by coverage.
        labelled_embeddings: (n, d) of the items that have labels.
        calibration: held-out items' outputs and class indices. Without them, the margin's rank stands
            in for the conformal uncertainty.
        head: the last layer, for "dropquery", "bald" and "bait"; by default it is recovered from the outputs.
        passes: (passes, m, classes) logits with dropout on, for "bald".
        classes: their number, for "probcover" without outputs.
        settings: the strategy's own, such as `eta_scale=2`.

    Example:
        >>> select("margin", 1, outputs=[[3.0, 0.0], [1.0, 1.1]]).tolist()
        [1]
    """
    chosen, size = make_strategy(strategy, **settings), as_count(size, "size")
    stochastic = None if passes is None else as_finite(passes, "passes")
    if stochastic is not None:
        require(stochastic.ndim in (2, 3), "passes must have the shape (passes, items, classes).")
        stochastic = as_outputs(stochastic.flatten(0, 1), "passes").unflatten(0, stochastic.shape[:2])
        outputs = stochastic.mean(0) if outputs is None else outputs
    p = None if outputs is None else as_probabilities(as_outputs(outputs, "outputs"))
    if embeddings is None:
        content = getattr(chosen, "needs_embeddings", True) is False or (stochastic is not None and strategy == "bald")
        require(content and p is not None, f"{strategy} needs {'outputs' if content else 'embeddings'}. Pass them.")
        assert p is not None
        features = p.new_zeros(len(p), 1)
    else:
        features = as_finite(embeddings, "embeddings", 2)
        require(features.shape[1], "embeddings has no columns.")
        if labelled_embeddings is not None:
            labelled_embeddings = in_order(labelled_embeddings, column_names(embeddings))
    cold = p is None
    require(not cold or as_count(classes, "classes") >= 2, f"classes must be 2 or more, got {classes}.")
    p = features.new_full((1, classes), 1 / classes).expand(len(features), -1) if p is None else p.to(features.device)
    require(len(p) == len(features), f"Got {len(features)} rows of embeddings but {len(p)} of outputs.")
    require(stochastic is None or stochastic.shape[1:] == p.shape, f"Each pass must have the shape {tuple(p.shape)}.")
    ids = torch.arange(len(features), device=features.device)
    pool = Pool(
        ids,
        p,
        features,
        features[:0] if embeddings is None else _labelled(labelled_embeddings, features),
        calibration=None if calibration is None else _held_out(calibration, p),
        cold=cold,
        own_head=None if head is None else _head(head, features, p.shape[1]),
        passes=None if stochastic is None else stochastic.to(features.device),
    )
    return loop.choose(pool, [chosen], size, seed)[0].ids.to(ids.device) if size and len(ids) else ids[:0]


def _labelled(embeddings: Array | None, features: Tensor) -> Tensor:
    labelled = features[:0] if embeddings is None else as_finite(embeddings, "labelled_embeddings")
    fits = not len(labelled) or labelled.shape[1:] == features.shape[1:]
    require(fits, f"labelled_embeddings must have {features.shape[1]} columns, got {tuple(labelled.shape)}.")
    return labelled.to(features).reshape(-1, features.shape[1])


def _held_out(calibration: tuple[Array, Array], p: Tensor) -> tuple[Tensor, Tensor]:
    require(len(calibration) == 2, "calibration must be a pair: the held-out items' outputs and their labels.")
    outputs = as_probabilities(as_outputs(calibration[0], "calibration's outputs")).to(p)
    require(len(outputs) and outputs.shape[1] == p.shape[1], f"calibration needs rows of {p.shape[1]} outputs.")
    return outputs, class_indices(calibration[1], outputs)


def _head(layer: torch.nn.Linear, features: Tensor, classes: int) -> Head:
    require(isinstance(layer, torch.nn.Linear), f"head must be an nn.Linear, got a {type(layer).__name__}.")
    weight = as_finite(layer.weight, "head").to(features)
    bias = weight.new_zeros(len(weight)) if layer.bias is None else as_finite(layer.bias, "head").to(features)
    if len(weight) == 1:
        weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
    require(weight.shape == (classes, features.shape[1]), f"head must map {features.shape[1]} features to {classes}.")
    return Head(weight, bias)
