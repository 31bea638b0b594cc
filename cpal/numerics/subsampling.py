"""Subsample a large pool: a few weighted rows that stand for all of them."""

import torch
from torch import Tensor

from cpal.numerics.deterministic_sums import group_sums
from cpal.numerics.feature_maps import FeatureMap
from cpal.numerics.kmeans import first_of_each_cluster, lloyd

OVERSAMPLING = 20
"""The number of rows that are sampled and clustered for each one that is kept."""
MIN_CLUSTERING_RATIO = 4
"""A pool of at most this many rows for each one that is kept is only sampled."""


def priority_sample(weights: Tensor, count: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Priority sampling: draw `count` distinct rows, in proportion to their (n,) weights.

    Returns:
        The rows, and new weights with which a sum over them is an unbiased estimate of the sum over all.
    """
    if count >= len(weights):
        return torch.arange(len(weights), device=weights.device), weights
    draws = 1 - torch.rand(len(weights), generator=rng, dtype=torch.float64).to(weights)
    priorities, rows = (weights / draws).topk(count + 1)
    threshold = priorities[-1]
    rows = rows[:-1]
    return rows, weights[rows].clamp(min=threshold)


def representatives(features: Tensor, weights: Tensor, count: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """`count` distinct rows of (n, d) features, and the part of the (n,) weights that each stands for.

    A small random sample has few typical items. So a larger one is clustered, and the row nearest each centre is kept.
    """
    if len(features) <= MIN_CLUSTERING_RATIO * count:
        return priority_sample(weights, count, rng)
    rows, weights = priority_sample(weights, OVERSAMPLING * count, rng)
    points = features[rows]
    feature_map = FeatureMap.of(points)
    points = feature_map(points)
    weights = (weights / weights.max()).clamp(min=1e-9).float()
    seeds, _ = priority_sample(weights, count, rng)
    centres, clusters = lloyd(points, points[seeds], max_steps=3, weights=weights)
    distances = centres[clusters].sub_(points).norm(dim=1)
    kept = first_of_each_cluster(clusters, distances.argsort(stable=True))
    cluster_weights = group_sums(clusters, weights, count)
    return rows[kept], cluster_weights[clusters[kept]]
