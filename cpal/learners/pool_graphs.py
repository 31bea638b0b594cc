"""The graph learner's work that needs no labels: a neighbour graph of the pool under each feature map."""

from dataclasses import dataclass

from torch import Tensor

from cpal.numerics.deterministic_sums import group_sums
from cpal.numerics.feature_maps import FeatureMap
from cpal.numerics.graph import Graph, Links, link
from cpal.numerics.kmeans import lloyd
from cpal.numerics.scaling import scalings
from cpal.progress import progress
from cpal.store import digest

WHITENING_FLOORS = (10.0, 0.3)
"""For a lightly and a strongly whitened feature map. Where lighting or style varies most, only these show the class."""
KMEANS_STEPS = 3
MAX_CACHED_CALLS = 16
MAX_CACHED_ROWS = 10_000


class AnchorGraph:
    """Extends a graph to any item, by linking the item to its nearest nodes.

    Args:
        feature_map: turns features into the points among which the nodes lie.
        nodes: (nodes, d)
        width: of the Gaussian kernel between such points.
    """

    def __init__(self, feature_map: FeatureMap, nodes: Tensor, width: float) -> None:
        self.feature_map = feature_map
        self.nodes = nodes
        self.width = width
        self._recent: dict[str, tuple[Tensor, Links]] = {}

    def embed(self, features: Tensor) -> tuple[Tensor, Links]:
        """The items' (m, d) points, and their links to the nodes."""
        points = self.feature_map(features)
        return points, link(points, self.nodes)

    def embed_cached(self, features: Tensor) -> tuple[Tensor, Links]:
        """The same, kept for later calls: each round asks about the same pool and calibration sample."""
        key = digest(features)
        embedded = self._recent.pop(key, None) or self.embed(features)
        self._recent[key] = embedded
        while (
            len(self._recent) > MAX_CACHED_CALLS
            or sum(len(each[0]) for each in self._recent.values()) > MAX_CACHED_ROWS
        ):
            del self._recent[next(iter(self._recent))]  # the least recently used
        return embedded


@dataclass(frozen=True, eq=False)
class PoolGraphs:
    """One graph for each feature map: the plain one, its whitened forms and, for a table, its other scalings."""

    graphs: list[Graph]
    anchor_graphs: list[AnchorGraph]

    @staticmethod
    def of(features: Tensor, most_nodes: int) -> PoolGraphs:
        """More items than `most_nodes`, which must come in random order, are merged into so many k-means centres."""
        sample = features[:most_nodes]
        plain, *other_scalings = (FeatureMap.of(sample, scaling) for scaling in scalings(features))
        clusters = None
        if len(features) > most_nodes:
            _, clusters = lloyd(plain(features), plain(sample), KMEANS_STEPS)
        feature_maps = [plain, *plain.whitened(sample, WHITENING_FLOORS), *other_scalings]
        built = PoolGraphs([], [])
        for feature_map in progress(feature_maps, "Building graphs"):
            scaled = feature_map.scaled(features)
            if clusters is not None:
                scaled = group_sums(clusters, scaled, most_nodes) / clusters.bincount()[:, None]
            graph = Graph.of(feature_map.project(scaled))
            built.graphs.append(graph)
            built.anchor_graphs.append(AnchorGraph(feature_map, graph.nodes, 2 * graph.width))
            _ = graph.far_kernel  # the slow part, computed while the bar shows
        return built

    @property
    def nbytes(self) -> int:
        return sum(graph.far_kernel.nbytes for graph in self.graphs)
