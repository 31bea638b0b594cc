"""Variance reduction on a neighbour graph: the strategy that goes with the graph learner."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require
from cpal.numerics.kernels import evenly_spaced_rows
from cpal.numerics.subsampling import representatives
from cpal.progress import progress
from cpal.strategies.large_pools import WorkingSetStrategy
from cpal.strategies.model_kernel import GraphKernel, ModelKernel
from cpal.strategies.pool import DENSE_LIMIT, Pool, quantile_ranks

MAX_LABELLED = 5000
"""The most labelled items in a graph that the strategy builds itself."""
BLOCK_ROWS = 128
"""The number of the covariance's rows that are squared at a time."""


@dataclass(frozen=True, kw_only=True)
class Variance(WorkingSetStrategy):
    """Always take the item whose label would most lower the variance of the items that the model is uncertain about.

    That is the largest `sum_j u_j^power C_ij^2 / (C_ii + noise)`. C is the covariance of a Gaussian process on a
    neighbour graph, given the labelled and picked items, and u in (0, 1] is the rank of an item's uncertainty. It
    uses the model's kernel if there is one, and otherwise builds a graph on the embeddings. The method is cpal's own.

    Args:
        power: how much the uncertain items count; at 0 all items count alike.
        noise: the variance of a label's noise in the Gaussian process.
        working_set: a larger pool is cut to this many typical items, mostly where `u^power` is large.

    Example:
        >>> import cpal
        >>> noise = torch.randn(40, 2, generator=torch.Generator().manual_seed(0))
        >>> blobs = 20 * torch.eye(2).repeat_interleave(20, dim=0) + noise
        >>> picks = cpal.select("variance", 2, embeddings=blobs)
        >>> sorted((picks // 20).tolist())  # one from each blob
        [0, 1]
    """

    power: float = 3.0
    noise: float = 0.1
    working_set: int = 5000
    needs_model = False

    def __post_init__(self) -> None:
        require(0 < self.working_set <= DENSE_LIMIT, f"working_set must be from 1 to {DENSE_LIMIT}.")
        require(self.power >= 0, f"power must be 0 or more, got {self.power}.")
        require(self.noise >= 1e-3, f"noise must be at least 0.001, got {self.noise}.")

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        weights = _uncertainty_ranks(pool) ** self.power
        size = min(size, len(pool))
        if pool.model_kernel is not None and pool.labelled_ids is not None:
            return pool.ids[self.greedy(pool.model_kernel, pool.ids, pool.labelled_ids, weights, size, rng)]

        positions = torch.arange(len(pool), device=weights.device)
        count = self.working_set_size(pool, size)
        if count is not None:
            positions, weights = representatives(pool.features, weights, count, rng)
        labelled = pool.labelled_features[
            evenly_spaced_rows(len(pool.labelled_features), MAX_LABELLED, positions.device)
        ]
        kernel = GraphKernel.of(torch.cat([pool.features[positions], labelled]))
        ids, labelled_ids = kernel.ids.tensor_split([len(positions)])
        return pool.ids[positions[self.greedy(kernel, ids, labelled_ids, weights, size, rng)]]

    def greedy(
        self, kernel: ModelKernel, ids: Tensor, labelled_ids: Tensor, weights: Tensor, size: int, rng: torch.Generator
    ) -> list[int]:
        """Pick items one by one, and condition the covariance on each.

        Args:
            kernel: the Gaussian process's prior covariance.
            ids: (m,) the items to choose from, as the kernel knows them.
            labelled_ids: (n,) the same for the items that have labels.
            weights: (m,) how much each item's variance counts.
            size: the number of picks, at most m.
            rng: breaks ties.

        Returns:
            Positions in `ids`, best first.
        """
        nodes = kernel.nodes_of(ids)
        order = torch.randperm(len(ids), generator=rng).to(nodes.device)  # so that ties go by the seed
        nodes = nodes[order]
        weights = weights.float().to(nodes.device)[order]
        labelled_nodes = kernel.nodes_of(labelled_ids)
        covariance = self._posterior_covariance(kernel, nodes, labelled_nodes)
        numerators = torch.cat([block.square() @ weights for block in covariance.split(BLOCK_ROWS)])
        variances = covariance.diagonal().clone()
        # The covariance given the picks is `covariance - factors.T @ factors`, which is never built.
        factors = covariance.new_zeros(size, len(nodes))
        # Near-duplicates share a node. It gets a second pick only when every other node has had one.
        times_asked = torch.isin(nodes, labelled_nodes).float()
        picks = []
        for step in progress(range(size), "Choosing"):
            scores = numerators / (variances + self.noise)
            pick = int(scores.masked_fill_(times_asked > times_asked.min(), -torch.inf).argmax())
            picks.append(pick)
            times_asked += nodes == nodes[pick]
            times_asked[pick] = torch.inf

            earlier = factors[:step]
            factor = (covariance[pick] - earlier[:, pick] @ earlier) / (variances[pick] + self.noise).sqrt()
            weighted = weights * factor
            covariance_with_weighted = covariance @ weighted - earlier @ weighted @ earlier
            numerators -= factor * (2 * covariance_with_weighted - factor * (weighted @ factor))
            variances = (variances - factor.square()).clamp_(min=0)
            factors[step] = factor
        return order[picks].tolist()

    def _posterior_covariance(self, kernel: ModelKernel, nodes: Tensor, labelled_nodes: Tensor) -> Tensor:
        """(m, m) between the nodes, given noisy observations at the labelled ones."""
        covariance = kernel.between(nodes, nodes)
        if len(labelled_nodes):
            system = kernel.between(labelled_nodes, labelled_nodes).double()
            system.diagonal().add_(self.noise)
            cholesky = torch.linalg.cholesky(system).float()
            explained = torch.linalg.solve_triangular(cholesky, kernel.between(labelled_nodes, nodes), upper=False)
            covariance.addmm_(explained.T, explained, alpha=-1)
        return covariance


def _uncertainty_ranks(pool: Pool) -> Tensor:
    """(m,) in (0, 1], by the odds of the second class against the first. Unlike margins, odds do not saturate."""
    if pool.cold_start:
        return torch.ones(len(pool), dtype=torch.float64, device=pool.outputs.device)
    first, second = pool.probabilities.topk(2, dim=1).values.clamp(min=1e-300).unbind(1)
    return quantile_ranks(second / first)
