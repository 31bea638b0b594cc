"""Stand a few weighted points in for many."""

import torch
from torch import Tensor

from cpal.numerics.feature_maps import FeatureMap
from cpal.numerics.kmeans import best_of_each, lloyd
from cpal.numerics.sums import group_sums

OVERSAMPLING = 20
WORTH_CLUSTERING = 4


def priority_sample(weights: Tensor, count: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Rows drawn in proportion to their weights, and new weights under which sums over them stay unbiased."""
    if count >= len(weights):
        return torch.arange(len(weights), device=weights.device), weights
    draws = 1 - torch.rand(len(weights), generator=rng, dtype=torch.float64).to(weights)
    priorities, rows = (weights / draws).topk(count + 1)
    return rows[:-1], weights[rows[:-1]].clamp(min=priorities[-1])


def representatives(features: Tensor, weights: Tensor, count: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """`count` distinct rows, and the weight that each stands for.

    A thin sample has few typical items, so a larger one is clustered, and each cluster's middle is kept.
    """
    if len(features) <= WORTH_CLUSTERING * count:
        return priority_sample(weights, count, rng)
    rows, weights = priority_sample(weights, OVERSAMPLING * count, rng)
    points = features[rows]
    points = FeatureMap.of(points)(points)
    weights = (weights / weights.max()).clamp(min=1e-9).float()
    centres, clusters = lloyd(points, points[priority_sample(weights, count, rng)[0]], 3, weights)
    middles = best_of_each(clusters, centres[clusters].sub_(points).norm(dim=1).argsort(stable=True))
    return rows[middles], group_sums(clusters, weights, count)[clusters[middles]]
