"""The graph learner: kernel ridge regression that also learns from the unlabelled pool."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from cpal.conformal.scores import margin
from cpal.errors import require
from cpal.learners.base import Fit, Prediction, as_vectors
from cpal.learners.mixture import (
    JUDGING_LABELS,
    RIVAL_HANDICAP,
    left_out_scores,
    mixture_weights,
    ridge_factor,
    softmax_scale,
)
from cpal.learners.spaces import Geometry, Space
from cpal.numerics.devices import check_device, float64_device
from cpal.numerics.discriminant import discriminant
from cpal.numerics.feature_maps import FeatureMap
from cpal.numerics.graph import Links, similarity
from cpal.numerics.memory import free_memory
from cpal.numerics.modes import default_modes
from cpal.numerics.summary import OVERSAMPLING, WORTH_CLUSTERING
from cpal.numerics.tensors import generator, row_blocks
from cpal.progress import progress, say_once
from cpal.store import Record, digest

SHARES = (0.0, 0.1, 0.5)
"""The graph's share of the kernel. At 0 the graph is turned down."""
LOG_PRIOR = ((0, 0, 2), (0, 0, 2), (0, 0, 0))
"""For each view and share. It decides while there are too few labels to tell them apart."""
MOST_LABELS = 10_000
SELF_TAUGHT = 0.2
"""The weight of a discriminant that is fitted to the model's own predictions for the pool."""
WIDEST_DISCRIMINANT = 2049
ENOUGH_NODES = 1000
"""With fewer, the discriminant learns their accidents, and fades out."""
CACHE_BYTES = 2**31


@dataclass(frozen=True, eq=False)
class Part:
    """What one space adds to the scores."""

    space: Space
    node_scores: Tensor
    anchors: Tensor
    """The labelled items' points."""
    coefficients: Tensor

    def scores(self, points: Tensor, links: Links | None) -> Tensor:
        """Without links, the points are the nodes themselves."""
        near = similarity(points, self.anchors, self.space.width)
        return torch.addmm(links.mean(self.node_scores) if links else self.node_scores, near, self.coefficients)


@dataclass(frozen=True, eq=False)
class GraphModel:
    """Its outputs depend on an item's features alone: a copy of a node is that node, and others hang between nodes."""

    parts: list[Part]
    """The weightiest first."""
    seen: Tensor
    """(classes,) bool"""
    graph_share: float
    linear: tuple[Tensor, Tensor, float] | None
    """The discriminant's weights and biases in the weightiest view, and a factor for the sum."""

    @default_modes
    def predict(self, inputs: Tensor) -> Prediction:
        """Probabilities, and the weightiest view's points. They stay with the inputs, since a GPU may lack the room."""
        blocks = row_blocks(len(inputs), 1, 2**13)
        # A GPU places items sooner than their digest could be taken.
        place = Space.place_again if len(blocks) == 1 and not self.seen.is_cuda else Space.place
        outputs = inputs.new_empty(len(inputs), len(self.seen), dtype=torch.float64)
        points = inputs.new_empty(len(inputs), self.parts[0].anchors.shape[1], dtype=torch.float32)
        for rows in progress(blocks, "Predicting"):
            placed = [place(part.space, as_vectors(inputs[rows]).to(self.seen.device)) for part in self.parts]
            logits = torch.stack([part.scores(*each) for part, each in zip(self.parts, placed, strict=True)]).sum(0)
            if self.linear:
                weights, biases, factor = self.linear
                logits = (logits + biases).addmm_(placed[0][0], weights).mul_(factor)
            # A class without labels stays possible, but is never the likeliest.
            outputs[rows] = torch.where(self.seen, logits, logits.amin(1, keepdim=True) - 1).double().softmax(1)
            points[rows] = placed[0][0]
        return Prediction(outputs, points, "probabilities")

    def state(self) -> Record:
        parts = [
            vars(part)
            | {"space": {"view": asdict(part.space.view), "nodes": part.space.nodes, "width": part.space.width}}
            for part in self.parts
        ]
        return vars(self) | {"kind": "graph", "parts": parts}

    @staticmethod
    def restore(state: Record) -> "GraphModel":
        spaces = [
            Space(**part["space"] | {"view": FeatureMap.restore(part["space"]["view"])}) for part in state["parts"]
        ]
        parts = [Part(**part | {"space": space}) for part, space in zip(state["parts"], spaces, strict=True)]
        return GraphModel(parts, state["seen"], state["graph_share"], state["linear"])


@dataclass(frozen=True)
class GraphLearner:
    """Mixes a Gaussian kernel and a graph's in each view of the features, as far as left-out labels support it."""

    working_set: int = 5000
    """The most nodes in the graph: a sample of a larger pool, or k-means centres of a much larger one."""
    device: str = "auto"
    _geometries: dict[str, Geometry] = field(default_factory=dict, init=False, repr=False, compare=False)
    scales_columns = True

    def __post_init__(self) -> None:
        require(2 <= self.working_set <= 20_000, f"working_set must be from 2 to 20000, got {self.working_set}.")
        check_device(self.device)

    def geometry(self, inputs: Tensor, pool: Tensor, seed: int) -> Geometry:
        """Built once for all the rounds on a pool."""
        if len(pool) > self.working_set:
            say_once(f"The graph learner is approximate here: its graph has {self.working_set} nodes.")
            count = self.working_set * (OVERSAMPLING if len(pool) > WORTH_CLUSTERING * self.working_set else 1)
            pool = pool[torch.randperm(len(pool), generator=generator(seed, "graph"))[:count]]
        features, cache = as_vectors(inputs[pool]), self._geometries
        device = float64_device(self.device, inputs)
        if (key := digest(features, device)) not in cache:
            held = sum(graph.far_kernel.nbytes for each in cache.values() for graph in each.graphs)
            if held > min(CACHE_BYTES, free_memory(device) / 4):
                cache.popitem()  # trials come round in turn, so the newest is needed last
            cache[key] = Geometry.of(features.to(device), self.working_set)
        return cache[key]

    @default_modes
    def fit(self, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterator[GraphModel]:
        device = float64_device(self.device, inputs)
        for fit in fits:
            if len(fit.ids) > MOST_LABELS:
                say_once(f"The graph learner is approximate here: it trains on {MOST_LABELS} of the labels.")
            order = torch.randperm(len(fit.ids), generator=generator(fit.seed, "labels"))[:MOST_LABELS]
            features = as_vectors(inputs[fit.ids[order]]).to(device)
            labels = fit.labels[order].to(device)
            yield _fit(self.geometry(inputs, fit.known, fit.seed), features, labels, classes)


def _fit(geometry: Geometry, features: Tensor, labels: Tensor, classes: int) -> GraphModel:
    targets, judges = functional.one_hot(labels, classes).double(), slice(JUDGING_LABELS)
    placed = [space.place(features) for space in geometry.spaces]

    def kernels(view: int, rows: slice) -> tuple[Tensor, Tensor]:
        points, links = placed[view][0][rows], placed[view][1][rows]
        return similarity(points, points, geometry.spaces[view].width), links.between(geometry.graphs[view].far_kernel)

    pairs = [kernels(view, judges) for view in range(len(placed))]
    left_out = torch.stack([left_out_scores(near.lerp(far, s), targets[judges]) for near, far in pairs for s in SHARES])
    usual = targets.new_tensor(LOG_PRIOR)
    rivals = (usual[0] - RIVAL_HANDICAP).repeat(len(placed) - len(usual))
    weights = mixture_weights(left_out, labels[judges], torch.cat([usual.flatten(), rivals]))
    scale = softmax_scale(torch.einsum("k,knc->nc", weights, left_out), labels[judges])
    weights, parts = weights.view(len(placed), -1), []
    for view in weights.sum(1).argsort(descending=True, stable=True)[: int(weights.any(1).sum())].tolist():
        near, far = pairs[view] if len(labels) <= JUDGING_LABELS else kernels(view, slice(None))
        on_near, on_far = torch.zeros_like(targets), torch.zeros_like(targets)
        for share, weight in zip(SHARES, weights[view].tolist(), strict=True):
            if weight:
                solved = scale * weight * torch.cholesky_solve(targets, ridge_factor(near.lerp(far, share)))
                on_near, on_far = on_near + (1 - share) * solved, on_far + share * solved
        points, links = placed[view]
        node_scores = links.mean(geometry.graphs[view].far_kernel).T @ on_far.float()
        parts.append(Part(geometry.spaces[view], node_scores, points, on_near.float()))
    seen, share = targets.any(0), float(weights.sum(0) @ targets.new_tensor(SHARES))
    return GraphModel(parts, seen, share, _self_taught(geometry, parts, seen))


def _self_taught(geometry: Geometry, parts: list[Part], seen: Tensor) -> tuple[Tensor, Tensor, float] | None:
    """Whole classes have a shape that a few labels do not show, but thousands of mostly right predictions do."""
    graphs = [geometry.graphs[geometry.spaces.index(part.space)] for part in parts]
    if graphs[0].nodes.shape[1] > WIDEST_DISCRIMINANT:
        return None
    scores = [part.scores(graph.nodes, None)[graph.node_of] for part, graph in zip(parts, graphs, strict=True)]
    logits, points = torch.stack(scores).sum(0), graphs[0].nodes[graphs[0].node_of]
    guesses = logits.masked_fill(~seen, -torch.inf).argmax(1)
    trust = SELF_TAUGHT * min(1, len(graphs[0].nodes) / ENOUGH_NODES) ** 3
    weights, biases = (trust * each for each in discriminant(points, guesses, len(seen)))
    # Agreeing with itself is no evidence, so the model stays as sure as it was.
    before, after = (margin(each).median() + 1e-6 for each in (logits, logits + points @ weights + biases))
    return weights, biases, float(before / after)
