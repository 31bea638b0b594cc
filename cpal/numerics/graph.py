"""A nearest-neighbour graph, and the diffusion kernels that spread labels along it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from cpal.numerics.deterministic_sums import group_sums
from cpal.numerics.kernels import MAX_NEAR_DUPLICATES, evenly_spaced_rows, near_duplicate_radius
from cpal.numerics.neighbours import nearest_neighbours, self_first

NEIGHBOURS = 7
MERGE_GAP = 4.0
"""Near-duplicates share a node if the next neighbour is twice as far, or they would be each other's only neighbours."""
COPY_DISTANCE = 2e-6
"""Squared distances up to this are rounding errors between copies."""
WIDTH_SAMPLE = 512
"""The number of nodes from which the median distance is estimated."""


@dataclass(frozen=True, eq=False)
class Links:
    """Extends a graph to m further items: each item is a weighted mean of its k nearest nodes."""

    nodes: Tensor
    """(m, k) indices of nodes."""
    weights: Tensor
    """(m, k) each row sums to 1."""

    def __getitem__(self, rows: Tensor | slice) -> Links:
        return Links(self.nodes[rows], self.weights[rows])

    def interpolate(self, values: Tensor) -> Tensor:
        """(m, c) the items' values, interpolated from the nodes' (nodes, c) values."""
        return functional.embedding_bag(self.nodes, values, per_sample_weights=self.weights.to(values), mode="sum")

    def interpolate_kernel(self, kernel: Tensor) -> Tensor:
        """(m, m) the kernel between the items, interpolated from the (nodes, nodes) kernel."""
        return self.interpolate(self.interpolate(kernel).T.contiguous())


def link(points: Tensor, nodes: Tensor) -> Links:
    """Link (m, d) points to their nearest among (nodes, d). A copy of a node is linked to that node alone."""
    distances, rows = nearest_neighbours(points, nodes, NEIGHBOURS)
    weights = _edge_weights(distances)
    is_copy = distances[:, 0] <= COPY_DISTANCE
    weights[is_copy, 1:] = 0
    return Links(rows, functional.normalize(weights, p=1))


@dataclass(frozen=True, eq=False)
class Graph:
    """A graph in which each node has edges to its seven nearest. A group of near-duplicates is one node."""

    nodes: Tensor
    """(nodes, d) their coordinates."""
    node_of: Tensor
    """(n,) the node of each point that the graph was built on."""
    neighbours: Tensor
    """(nodes, k) indices of nodes, the nearest first."""
    distances: Tensor
    """(nodes, k) the squared distances to those."""

    @staticmethod
    def of(points: Tensor) -> Graph:
        """Build the graph of (n, d) points of unit length."""
        distances, rows = _nearest_others(points, max(MAX_NEAR_DUPLICATES + 1, NEIGHBOURS))
        radius = near_duplicate_radius(distances[:, : len(points) // 2], MERGE_GAP) + COPY_DISTANCE
        node_of = torch.arange(len(points), device=points.device)
        # A point with more copies than a list of neighbours holds needs several passes.
        is_close = distances <= radius
        while is_close.any():
            kept, merged = roots(rows, is_close).unique(return_inverse=True)
            if len(kept) == len(points):
                break
            points = points[kept]
            node_of = merged[node_of]
            distances, rows = _nearest_others(points, NEIGHBOURS)
            is_close = distances <= distances.new_tensor(COPY_DISTANCE)
        return Graph(points, node_of, rows[:, :NEIGHBOURS].clone(), distances[:, :NEIGHBOURS].clone())

    @cached_property
    def width(self) -> float:
        """The `median_width` of the nodes."""
        return median_width(self.nodes)

    @cached_property
    def far_kernel(self) -> Tensor:
        """(nodes, nodes) a long-range diffusion, along which the graph learner spreads labels."""
        return self.diffusion(alpha=0.99)

    @cached_property
    def local_kernel(self) -> Tensor:
        """(nodes, nodes) a shorter diffusion mixed with a Gaussian kernel, which keeps the picks of a batch apart."""
        return self.diffusion(alpha=0.9).lerp_(rbf_kernel(self.nodes, self.nodes, self.width), weight=0.2)

    def diffusion(self, alpha: float) -> Tensor:
        """(nodes, nodes) `(I - alpha S)^-2` scaled to a unit diagonal, where S is the normalised adjacency matrix."""
        n, k = self.neighbours.shape
        if k == 0:
            return self.nodes.new_ones(n, n)
        indices = torch.arange(n, device=self.nodes.device)
        own = indices.repeat_interleave(k)
        others = self.neighbours.flatten()
        # Every edge goes both ways.
        sources = torch.cat([own, others])
        targets = torch.cat([others, own])
        weights = _edge_weights(self.distances).flatten().repeat(2)
        degree_scale = group_sums(sources, weights, n).rsqrt()
        entries = -alpha * weights * degree_scale[sources] * degree_scale[targets]
        operator = torch.eye(n, device=indices.device).index_put_((sources, targets), entries, accumulate=True)

        # Squaring while it is sparse leaves one dense inversion, and no dense product. Each row of that square is a
        # weighted sum of rows, which an embedding bag takes in a fixed order on a GPU too.
        sources, order = sources.sort(stable=True)
        offsets = torch.searchsorted(sources, indices)
        square = functional.embedding_bag(
            targets[order], operator, offsets, per_sample_weights=entries[order], mode="sum"
        )
        square.add_(operator)
        kernel = torch.cholesky_inverse(torch.linalg.cholesky(square.T)).T
        diagonal_scale = kernel.diagonal().rsqrt()
        kernel.mul_(diagonal_scale).mul_(diagonal_scale[:, None])
        return torch.threshold_(kernel, 1e-9, 0.0).contiguous()  # tiny entries would slow every later product


def median_width(points: Tensor) -> float:
    """The median squared distance between (n, d) distinct points: the median heuristic for a Gaussian kernel."""
    sample = points[evenly_spaced_rows(len(points), WIDTH_SAMPLE, points.device)]
    if len(sample) < 2:
        return 1.0
    return float(torch.pdist(sample).median().square())


def rbf_kernel(rows: Tensor, columns: Tensor, width: float) -> Tensor:
    """(m, n) the Gaussian kernel `exp(-squared distance / width)` of (m, d) and (n, d) points, in their precision."""
    exponent = torch.addmm(columns.square().sum(1), rows, columns.T, beta=-1 / width, alpha=2 / width)
    exponent.sub_(rows.square().sum(1, keepdim=True) / width)
    return exponent.clamp_(-20, 0).exp_()


def roots(neighbours: Tensor, is_close: Tensor) -> Tensor:
    """(n,) where each point arrives by stepping to its close neighbour of lowest index, for as long as that falls."""
    own = torch.arange(len(neighbours), device=neighbours.device)[:, None]
    close_neighbours = torch.where(is_close, neighbours, own)
    ends = torch.cat([own, close_neighbours], 1).amin(1)
    while not torch.equal(ends[ends], ends):
        ends = ends[ends]
    return ends


def _edge_weights(distances: Tensor) -> Tensor:
    """Gaussian weights from (m, k) sorted squared distances; each row's farthest neighbour sets its width."""
    farthest = distances[:, -1:].clamp(min=1e-30)
    return torch.exp(-4 * distances / farthest)


def _nearest_others(points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`nearest_neighbours` of points among themselves, without each point itself."""
    distances, rows = nearest_neighbours(points, points, k + 1)
    rows = self_first(rows, torch.arange(len(points), device=points.device))
    return distances[:, 1:], rows[:, 1:]
