"""A neighbour graph, and the kernels that spread labels along it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from cpal.numerics.kernels import LARGEST_BURST, burst_radius, evenly
from cpal.numerics.neighbours import nearest_neighbours, self_first
from cpal.numerics.sums import group_sums

NEIGHBOURS = 7
BURST_GAP = 4.0
"""Near-duplicates share a node if the next neighbour is twice as far; they would fill each other's links."""
SAME = 2e-6
"""Squared distances below this are rounding errors."""


@dataclass(frozen=True, eq=False)
class Links:
    """How some items hang on a graph: each is a weighted mean of nodes."""

    nodes: Tensor
    """(m, k)"""
    weights: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Links":
        return Links(self.nodes[rows], self.weights[rows])

    def mean(self, values: Tensor) -> Tensor:
        """(m, c) from (nodes, c)."""
        return functional.embedding_bag(self.nodes, values, per_sample_weights=self.weights.to(values), mode="sum")

    def between(self, kernel: Tensor) -> Tensor:
        """(m, m) the items' kernel from the nodes'."""
        return self.mean(self.mean(kernel).T.contiguous())


def link(points: Tensor, nodes: Tensor) -> Links:
    """Hang items on their nearest nodes. A copy of a node is that node alone."""
    distances, rows = nearest_neighbours(points, nodes, NEIGHBOURS)
    weights = _edge_weights(distances)
    weights[distances[:, 0] <= SAME, 1:] = 0
    return Links(rows, functional.normalize(weights, p=1))


@dataclass(frozen=True, eq=False)
class Graph:
    """Each node is linked to its seven nearest; a burst of near-duplicates is one node."""

    nodes: Tensor
    """(nodes, d)"""
    node_of: Tensor
    """(n,) the node of each point that the graph was built on."""
    neighbours: Tensor
    distances: Tensor

    @staticmethod
    def of(points: Tensor) -> "Graph":
        """From (n, d) points of unit length."""
        distances, rows = _nearest_others(points, max(LARGEST_BURST + 1, NEIGHBOURS))
        radius = burst_radius(distances[:, : len(points) // 2], BURST_GAP) + SAME
        node_of = torch.arange(len(points), device=points.device)
        # A row with more copies than a list of neighbours holds needs several passes.
        while (is_close := distances <= radius).any():
            kept, merged = _leaders(rows, is_close).unique(return_inverse=True)
            if len(kept) == len(points):
                break
            points = points[kept]
            node_of = merged[node_of]
            distances, rows = _nearest_others(points, NEIGHBOURS)
            radius = distances.new_tensor(SAME)
        return Graph(points, node_of, rows[:, :NEIGHBOURS].clone(), distances[:, :NEIGHBOURS].clone())

    @cached_property
    def width(self) -> float:
        """The median squared distance between nodes, for a kernel that sees them all."""
        sample = self.nodes[evenly(len(self.nodes), 512, self.nodes.device)]
        return float(torch.pdist(sample).median().square()) if len(sample) > 1 else 1.0

    @cached_property
    def far_kernel(self) -> Tensor:
        """For spreading labels."""
        return self.diffusion(0.99)

    @cached_property
    def local_kernel(self) -> Tensor:
        """For spreading a batch: a shorter diffusion, and a fifth of a Gaussian kernel."""
        return self.diffusion(0.9).lerp_(similarity(self.nodes, self.nodes, self.width), 0.2)

    def diffusion(self, alpha: float) -> Tensor:
        """(nodes, nodes) `(I - alpha S)^-2` at a unit diagonal, where S is the normalised adjacency."""
        n, k = self.neighbours.shape
        if not k:
            return self.nodes.new_ones(n, n)
        own = torch.arange(n, device=self.nodes.device)
        starts, ends = own.repeat_interleave(k), self.neighbours.flatten()
        starts, ends = torch.cat([starts, ends]), torch.cat([ends, starts])
        weights = _edge_weights(self.distances).flatten().repeat(2)
        scale = group_sums(starts, weights, n).rsqrt()
        values = -alpha * weights * scale[starts] * scale[ends]
        operator = torch.eye(n, device=own.device).index_put_((starts, ends), values, accumulate=True)
        # Squaring while it is sparse leaves one dense inversion, and no dense product. Each row of that square is a
        # weighted sum of rows, which an embedding bag takes in a fixed order on a GPU too.
        starts, order = starts.sort(stable=True)
        offsets = torch.searchsorted(starts, own)
        square = functional.embedding_bag(ends[order], operator, offsets, per_sample_weights=values[order], mode="sum")
        kernel = torch.cholesky_inverse(torch.linalg.cholesky(square.add_(operator).T)).T
        unit = kernel.diagonal().rsqrt()
        return torch.threshold_(kernel.mul_(unit).mul_(unit[:, None]), 1e-9, 0.0).contiguous()


def similarity(rows: Tensor, columns: Tensor, width: float) -> Tensor:
    """(m, n) `exp(-squared distance / width)` in single precision."""
    exponent = torch.addmm(columns.square().sum(1), rows, columns.T, beta=-1 / width, alpha=2 / width)
    return exponent.sub_(rows.square().sum(1, keepdim=True) / width).clamp_(-20, 0).exp_()


def _leaders(rows: Tensor, is_close: Tensor) -> Tensor:
    """(n,) for each point, the first one that a chain of close neighbours leads to."""
    own = torch.arange(len(rows), device=rows.device)[:, None]
    leaders = torch.cat([own, torch.where(is_close, rows, own)], 1).amin(1)
    while not torch.equal(leaders[leaders], leaders):
        leaders = leaders[leaders]
    return leaders


def _edge_weights(distances: Tensor) -> Tensor:
    return torch.exp(-4 * distances / distances[:, -1:].clamp(min=1e-30))


def _nearest_others(points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    distances, rows = nearest_neighbours(points, points, k + 1)
    return distances[:, 1:], self_first(rows, torch.arange(len(points), device=points.device))[:, 1:]
