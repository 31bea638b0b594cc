"""The graph learner's work with the labels: weigh its kernels, and solve a ridge regression for each."""

import torch
from torch import Tensor
from torch.nn import functional

from cpal.conformal.scores import margin
from cpal.learners.graph_model import Discriminant, GraphModel, KernelRidge
from cpal.learners.mixture import (
    MAX_LEAVE_ONE_OUT_LABELS,
    OTHER_SCALING_PENALTY,
    left_out_scores,
    mixture_weights,
    ridge_factor,
    softmax_scale,
)
from cpal.learners.pool_graphs import PoolGraphs
from cpal.numerics.discriminant import discriminant
from cpal.numerics.graph import rbf_kernel

GRAPH_SHARES = (0.0, 0.1, 0.5)
"""The graph's weight in each kernel that is tried; the Gaussian has the rest."""
LOG_PRIOR = ((0, 0, 2), (0, 0, 2), (0, 0, 0))
"""For the plain and the two whitened feature maps, and each share. It decides while there are few labels."""
PSEUDO_LABEL_WEIGHT = 0.2
"""Of a discriminant that is fitted to the model's own predictions for the pool."""
WIDEST_DISCRIMINANT = 2049
ENOUGH_NODES = 1000
"""With fewer, the discriminant overfits, and is faded out."""


def fit_graph_model(pool: PoolGraphs, features: Tensor, labels: Tensor, classes: int) -> GraphModel:
    """From the (n, d) features and (n,) labels of the labelled items, in random order."""
    targets = functional.one_hot(labels, classes).double()
    embedded = [anchor_graph.embed(features) for anchor_graph in pool.anchor_graphs]

    def kernels(index: int, rows: slice) -> tuple[Tensor, Tensor]:
        """The Gaussian's and the graph's between some labelled items, under one feature map."""
        points, links = embedded[index]
        gaussian = rbf_kernel(points[rows], points[rows], pool.anchor_graphs[index].width)
        return gaussian, links[rows].interpolate_kernel(pool.graphs[index].far_kernel)

    sample = slice(MAX_LEAVE_ONE_OUT_LABELS)
    sample_kernels = [kernels(index, sample) for index in range(len(embedded))]
    weights, scale = _weigh_kernels(sample_kernels, targets[sample], labels[sample])

    regressions = []
    maps_in_use = int(weights.any(1).sum())
    for index in weights.sum(1).argsort(descending=True, stable=True)[:maps_in_use].tolist():
        gaussian, graph = (
            sample_kernels[index] if len(labels) <= MAX_LEAVE_ONE_OUT_LABELS else kernels(index, slice(None))
        )
        on_gaussian, on_graph = _coefficients(gaussian, graph, targets, weights[index].tolist(), scale)
        points, links = embedded[index]
        node_logits = links.interpolate(pool.graphs[index].far_kernel).T @ on_graph.float()
        regressions.append(KernelRidge(pool.anchor_graphs[index], node_logits, points, on_gaussian.float()))

    has_labels = targets.any(0)
    graph_share = float(weights.sum(0) @ targets.new_tensor(GRAPH_SHARES))
    return GraphModel(regressions, has_labels, graph_share, _fit_to_pseudo_labels(pool, regressions, has_labels))


def _weigh_kernels(kernels: list[tuple[Tensor, Tensor]], targets: Tensor, labels: Tensor) -> tuple[Tensor, float]:
    """(feature maps, shares) weights by leave-one-out loss, and the factor that turns their scores into logits."""
    mixed = (gaussian.lerp(graph, share) for gaussian, graph in kernels for share in GRAPH_SHARES)
    left_out = torch.stack([left_out_scores(kernel, targets) for kernel in mixed])
    usual_prior = targets.new_tensor(LOG_PRIOR)
    other_scalings_prior = (usual_prior[0] - OTHER_SCALING_PENALTY).repeat(len(kernels) - len(usual_prior))
    weights = mixture_weights(left_out, labels, torch.cat([usual_prior.flatten(), other_scalings_prior]))
    scale = softmax_scale(torch.einsum("k,knc->nc", weights, left_out), labels)
    return weights.view(len(kernels), -1), scale


def _coefficients(
    gaussian: Tensor, graph: Tensor, targets: Tensor, weights: list[float], scale: float
) -> tuple[Tensor, Tensor]:
    """(n, classes) ridge coefficients of the Gaussian kernel and of the graph's, summed over the shares."""
    on_gaussian = torch.zeros_like(targets)
    on_graph = torch.zeros_like(targets)
    for share, weight in zip(GRAPH_SHARES, weights, strict=True):
        if weight:
            solved = scale * weight * torch.cholesky_solve(targets, ridge_factor(gaussian.lerp(graph, share)))
            on_gaussian = on_gaussian + (1 - share) * solved
            on_graph = on_graph + share * solved
    return on_gaussian, on_graph


def _fit_to_pseudo_labels(pool: PoolGraphs, regressions: list[KernelRidge], has_labels: Tensor) -> Discriminant | None:
    """Whole classes have a shape that a few labels do not show, but thousands of mostly right predictions do."""
    graphs = [pool.graphs[pool.anchor_graphs.index(regression.anchor_graph)] for regression in regressions]
    leading = graphs[0]
    if leading.nodes.shape[1] > WIDEST_DISCRIMINANT:
        return None
    terms = [each.logits(graph.nodes, None)[graph.node_of] for each, graph in zip(regressions, graphs, strict=True)]
    logits = torch.stack(terms).sum(0)
    points = leading.nodes[leading.node_of]
    pseudo_labels = logits.masked_fill(~has_labels, -torch.inf).argmax(1)
    weights, biases = discriminant(points, pseudo_labels, len(has_labels))
    trust = PSEUDO_LABEL_WEIGHT * min(1, len(leading.nodes) / ENOUGH_NODES) ** 3
    weights = trust * weights
    biases = trust * biases
    # Agreeing with itself is no evidence, so the model stays as sure as it was.
    margin_before = margin(logits).median() + 1e-6
    margin_after = margin(logits + points @ weights + biases).median() + 1e-6
    return Discriminant(weights, biases, float(margin_before / margin_after))
