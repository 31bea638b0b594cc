"""The graph learner: kernel ridge regression that also learns from the unlabelled pool."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require
from cpal.items import as_vectors
from cpal.learners.base import Fit, Learner, LoadContext, Model, UniformModel, column_scaling
from cpal.learners.graph_fitting import fit_graph_model
from cpal.learners.graph_model import GraphModel
from cpal.learners.pool_graphs import PoolGraphs
from cpal.numerics.devices import check_device, float64_device, move_to_device
from cpal.numerics.graph import Graph
from cpal.numerics.memory import free_memory
from cpal.numerics.modes import default_modes
from cpal.numerics.subsampling import MIN_CLUSTERING_RATIO, OVERSAMPLING
from cpal.numerics.tensors import generator
from cpal.progress import warn_once
from cpal.store import Record, digest
from cpal.strategies.model_kernel import GraphKernel

MAX_LABELS = 10_000
CACHE_BYTES = 2**31
"""For the graphs of a job's other trials."""


@dataclass(frozen=True)
class GraphLearner(Learner):
    """Mixes a Gaussian kernel and a graph's under several feature maps, as far as left-out labels support each.

    Args:
        working_set: the most nodes in the graph: a sample of a larger pool, or k-means centres of a much larger one.
        device: "auto", "cpu", "cuda" or "cuda:N".
        warm_up: when a strategy first asks for the model's kernel, compute that of every feature map, so that no later
            round waits when another takes the lead. Turn it off for a single query.

    Example:
        >>> points = torch.tensor([[0.0, 0.0], [0.0, 1.0], [9.0, 0.0], [9.0, 1.0]])
        >>> fit = Fit(ids=torch.tensor([0, 2]), labels=torch.tensor([0, 1]), seed=0, pool=torch.arange(4))
        >>> [model] = GraphLearner(device="cpu").fit(points, 2, [fit])
        >>> model.predict(points[fit.ids]).outputs.argmax(1).tolist()
        [0, 1]
    """

    working_set: int = 5000
    device: str = "auto"
    warm_up: bool = True

    def __post_init__(self) -> None:
        require(2 <= self.working_set <= 20_000, f"working_set must be from 2 to 20000, got {self.working_set}.")
        check_device(self.device)

    @default_modes
    def fit(self, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterator[GraphModel]:
        device = float64_device(self.device, inputs)
        for fit in fits:
            if len(fit.ids) > MAX_LABELS:
                warn_once(f"The graph learner is approximate here: it trains on {MAX_LABELS} of the labels.")
            order = torch.randperm(len(fit.ids), generator=generator(fit.seed, "labels"))[:MAX_LABELS]
            features = as_vectors(inputs[fit.ids[order]]).to(device)
            labels = fit.labels[order].to(device)
            yield fit_graph_model(self._pool_graphs(inputs, fit), features, labels, classes)

    def untrained(self, inputs: Tensor, classes: int, fit: Fit) -> UniformModel:
        return UniformModel(classes, column_scaling(inputs, fit))

    def pool_kernel(self, inputs: Tensor, fit: Fit, model: Model) -> GraphKernel | None:
        """That of the model's leading feature map. None if the graph does not hold every item of the pool."""
        if len(fit.learnable_ids) > self.working_set:
            return None

        def get_graph() -> Graph:
            pool = self._pool_graphs(inputs, fit)
            if self.warm_up:
                for graph in pool.graphs:
                    _ = graph.local_kernel
            leading = model.regressions[0].anchor_graph if isinstance(model, GraphModel) else None
            return pool.graphs[pool.anchor_graphs.index(leading) if leading in pool.anchor_graphs else 0]

        return GraphKernel(fit.learnable_ids, get_graph)

    @classmethod
    def restore(cls, state: Record, context: LoadContext) -> GraphModel:
        return GraphModel.restore(move_to_device(state, float64_device(context.device)))

    def _pool_graphs(self, inputs: Tensor, fit: Fit) -> PoolGraphs:
        """Built once for all the rounds on a pool."""
        rows = fit.learnable_ids
        if len(rows) > self.working_set:
            warn_once(f"The graph learner is approximate here: its graph has {self.working_set} nodes.")
            will_cluster = len(rows) > MIN_CLUSTERING_RATIO * self.working_set
            count = OVERSAMPLING * self.working_set if will_cluster else self.working_set
            rows = rows[torch.randperm(len(rows), generator=generator(fit.seed, "graph"))[:count]]
        features = as_vectors(inputs[rows])
        device = float64_device(self.device, inputs)
        return fit.cache.remember(
            key=digest("graphs", features, device, self.working_set),
            compute=lambda: PoolGraphs.of(features.to(device), self.working_set),
            limit_bytes=min(CACHE_BYTES, free_memory(device) / 4),
        )
