"""What the graph learner knows before it has any label."""

from dataclasses import dataclass, field

from torch import Tensor

from cpal.numerics.feature_maps import FeatureMap
from cpal.numerics.graph import Graph, Links, link
from cpal.numerics.kmeans import lloyd
from cpal.numerics.scaling import scalings
from cpal.numerics.sums import group_sums
from cpal.progress import progress
from cpal.store import digest

FLOORS = (10.0, 0.3)
"""A lightly and a strongly whitened view. Where lighting or style varies most, only these show the class."""


@dataclass(frozen=True, eq=False)
class Space:
    """One view of the features, and the nodes of its graph."""

    view: FeatureMap
    nodes: Tensor
    width: float
    _last: dict[str, tuple[Tensor, Links]] = field(default_factory=dict, repr=False)

    def place(self, features: Tensor) -> tuple[Tensor, Links]:
        """The items' points in this view, and their links to the graph."""
        points = self.view(features)
        return points, link(points, self.nodes)

    def place_again(self, features: Tensor) -> tuple[Tensor, Links]:
        """The same, kept for the next call: each round asks about the same pool."""
        if (key := digest(features)) not in self._last:
            self._last.clear()
            self._last[key] = self.place(features)
        return self._last[key]


@dataclass(frozen=True, eq=False)
class Geometry:
    """A space for each view: the plain one, its whitened forms and, for a table, its other scalings."""

    spaces: list[Space]
    graphs: list[Graph]

    @staticmethod
    def of(features: Tensor, most_nodes: int) -> "Geometry":
        """More items than that, which must come in random order, are merged into so many k-means centres."""
        sample = features[:most_nodes]
        geometry = Geometry([], [])
        plain, *rivals = (FeatureMap.of(sample, scaling) for scaling in scalings(features))
        clusters = lloyd(plain(features), plain(sample), 3)[1] if len(features) > most_nodes else None
        for view in progress([plain, *plain.whitened(sample, FLOORS), *rivals], "Building graphs"):
            scaled = view.scaled(features)
            if clusters is not None:
                scaled = group_sums(clusters, scaled, most_nodes) / clusters.bincount()[:, None]
            graph = Graph.of(view.project(scaled))
            geometry.spaces.append(Space(view, graph.nodes, 2 * graph.width))
            geometry.graphs.append(graph)
            _ = graph.far_kernel  # the slow part, while the bar shows
        return geometry
