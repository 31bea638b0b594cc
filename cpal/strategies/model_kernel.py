"""A model's own measure of how alike two items are, which it may offer to strategies."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from cpal.numerics.feature_maps import FeatureMap
from cpal.numerics.graph import Graph


class ModelKernel(Protocol):
    """A covariance between nodes. Each item belongs to one node, and near-duplicates may share theirs."""

    def nodes_of(self, ids: Tensor) -> Tensor:
        """(m,) the nodes of some items, which are given by their row numbers in the inputs of the fit."""
        ...

    def between(self, rows: Tensor, columns: Tensor) -> Tensor:
        """(m, n) float32 covariances of two lists of nodes, as a new tensor."""
        ...


class GraphKernel:
    """The `ModelKernel` of a neighbour graph.

    Args:
        ids: sorted row numbers of the items that the graph holds.
        get_graph: called when a strategy first needs the graph, since most never do.
    """

    def __init__(self, ids: Tensor, get_graph: Callable[[], Graph]) -> None:
        self.ids = ids
        self._get_graph = get_graph

    @staticmethod
    def of(features: Tensor) -> GraphKernel:
        """Of a new graph on (n, d) features, whose ids are their positions."""
        ids = torch.arange(len(features), device=features.device)
        return GraphKernel(ids, lambda: Graph.of(FeatureMap.of(features)(features)))

    @cached_property
    def graph(self) -> Graph:
        return self._get_graph()

    def nodes_of(self, ids: Tensor) -> Tensor:
        node_of = self.graph.node_of
        return node_of[torch.searchsorted(self.ids.to(node_of.device), ids.to(node_of.device))]

    def between(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self.graph.local_kernel.index_select(0, rows).gather(1, columns.expand(len(rows), -1))
