"""The graph learner's model: a sum of kernel ridge regressions, one for each feature map."""

from dataclasses import asdict, dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from cpal.items import as_vectors
from cpal.learners.base import Model
from cpal.learners.pool_graphs import AnchorGraph
from cpal.learners.prediction import Prediction
from cpal.numerics.feature_maps import FeatureMap
from cpal.numerics.graph import Links, rbf_kernel
from cpal.numerics.modes import default_modes
from cpal.numerics.tensors import row_blocks
from cpal.progress import progress
from cpal.store import Record

ROWS_AT_ONCE = 2**13


@dataclass(frozen=True, eq=False)
class KernelRidge:
    """The logits under one feature map: a Gaussian kernel's part, plus what the graph has spread to its nodes."""

    anchor_graph: AnchorGraph
    node_logits: Tensor
    """(nodes, classes)"""
    labelled_points: Tensor
    """(n, d)"""
    coefficients: Tensor
    """(n, classes) of the Gaussian kernel."""

    def logits(self, points: Tensor, links: Links | None) -> Tensor:
        """(m, classes). Without links, the points are the nodes themselves."""
        from_graph = links.interpolate(self.node_logits) if links else self.node_logits
        gaussian = rbf_kernel(points, self.labelled_points, self.anchor_graph.width)
        return torch.addmm(from_graph, gaussian, self.coefficients)

    def state(self) -> Record:
        """Its keys are those of the stored format."""
        graph = self.anchor_graph
        return {
            "space": {"view": asdict(graph.feature_map), "nodes": graph.nodes, "width": graph.width},
            "node_scores": self.node_logits,
            "anchors": self.labelled_points,
            "coefficients": self.coefficients,
        }

    @staticmethod
    def restore(state: Record) -> KernelRidge:
        stored = state["space"]
        anchor_graph = AnchorGraph(FeatureMap.restore(stored["view"]), stored["nodes"], stored["width"])
        return KernelRidge(anchor_graph, state["node_scores"], state["anchors"], state["coefficients"])


class Discriminant(NamedTuple):
    """A linear term on the first regression's points, and a factor for its sum with the other logits."""

    weights: Tensor
    biases: Tensor
    factor: float


@dataclass(frozen=True, eq=False)
class GraphModel(Model):
    """Its outputs depend on an item's features alone: a copy of a node is that node, and others lie between nodes."""

    regressions: list[KernelRidge]
    """The one of the largest weight first."""
    has_labels: Tensor
    """(classes,) bool"""
    graph_share: float
    """The graphs' weight in the kernel, beside the Gaussians'."""
    discriminant: Discriminant | None

    @default_modes
    def predict(self, inputs: Tensor) -> Prediction:
        """Probabilities, and the first regression's points. They stay with the inputs: a GPU may lack the memory."""
        blocks = row_blocks(len(inputs), 1, ROWS_AT_ONCE)
        device = self.has_labels.device
        # A GPU embeds items sooner than their digest could be taken.
        embed = AnchorGraph.embed_cached if len(blocks) == 1 and device.type != "cuda" else AnchorGraph.embed
        dimensions = self.regressions[0].labelled_points.shape[1]
        outputs = inputs.new_empty(len(inputs), len(self.has_labels), dtype=torch.float64)
        embeddings = inputs.new_empty(len(inputs), dimensions, dtype=torch.float32)
        for rows in progress(blocks, "Predicting"):
            features = as_vectors(inputs[rows]).to(device)
            embedded = [embed(regression.anchor_graph, features) for regression in self.regressions]
            outputs[rows] = self._logits(embedded).double().softmax(1)
            embeddings[rows] = embedded[0][0]
        return Prediction(outputs, embeddings, "probabilities")

    def _logits(self, embedded: list[tuple[Tensor, Links]]) -> Tensor:
        terms = [regression.logits(*each) for regression, each in zip(self.regressions, embedded, strict=True)]
        logits = torch.stack(terms).sum(0)
        if self.discriminant:
            points, _ = embedded[0]
            weights, biases, factor = self.discriminant
            logits = (logits + biases).addmm_(points, weights).mul_(factor)
        # A class without labels stays possible, but is never the likeliest.
        return torch.where(self.has_labels, logits, logits.amin(1, keepdim=True) - 1)

    def state(self) -> Record:
        return {
            "parts": [regression.state() for regression in self.regressions],
            "seen": self.has_labels,
            "graph_share": self.graph_share,
            "linear": tuple(self.discriminant) if self.discriminant else None,
        }

    @staticmethod
    def restore(state: Record) -> GraphModel:
        regressions = [KernelRidge.restore(part) for part in state["parts"]]
        discriminant = Discriminant(*state["linear"]) if state["linear"] else None
        return GraphModel(regressions, state["seen"], state["graph_share"], discriminant)
