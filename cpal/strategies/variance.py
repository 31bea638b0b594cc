"""The graph learner's selector: label what most lowers the variance of the items that the model is unsure of."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import require
from cpal.numerics.kernels import evenly
from cpal.numerics.summary import representatives
from cpal.progress import progress
from cpal.strategies.large_pools import WorkingSetStrategy
from cpal.strategies.model_kernel import GraphKernel, ModelKernel
from cpal.strategies.pool import DENSE_LIMIT, Pool, rank_share

MOST_LABELLED = 5000


@dataclass(frozen=True, kw_only=True)
class Variance(WorkingSetStrategy):
    """Greedily pick the largest `sum_j u_j^power C_ij^2 / (C_ii + noise)`.

    C is the posterior covariance of a Gaussian process on a neighbour graph, and u the rank of an item's uncertainty.
    """

    power: float = 3.0
    noise: float = 0.1
    working_set: int = 5000
    """Of a larger pool it sees so many typical items, where `u^power` is large."""
    needs_model = False

    def __post_init__(self) -> None:
        require(0 < self.working_set <= DENSE_LIMIT, f"working_set must be from 1 to {DENSE_LIMIT}.")
        require(self.power >= 0, f"power must be 0 or more, got {self.power}.")
        require(self.noise >= 1e-3, f"noise must be at least 0.001, got {self.noise}.")

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        # Ranks of odds, which tell sure items apart too. Without a model all of them tie at 1.
        first, second = pool.probabilities.topk(2, dim=1).values.clamp(min=1e-300).unbind(1)
        weights = rank_share(second / first * (not pool.cold_start)) ** self.power
        size = min(size, len(pool))
        if pool.model_kernel is not None and pool.labelled_ids is not None:
            return pool.ids[self.greedy(pool.model_kernel, pool.ids, pool.labelled_ids, weights, size, rng)]

        positions = torch.arange(len(pool), device=weights.device)
        if count := self.working_set_size(pool, size):
            positions, weights = representatives(pool.features, weights, count, rng)
        labelled = pool.labelled_features[evenly(len(pool.labelled_features), MOST_LABELLED, positions.device)]
        kernel = GraphKernel.of(torch.cat([pool.features[positions], labelled]))
        ids, labelled_ids = kernel.ids.tensor_split([len(positions)])
        return pool.ids[positions[self.greedy(kernel, ids, labelled_ids, weights, size, rng)]]

    def greedy(
        self, kernel: ModelKernel, ids: Tensor, labelled_ids: Tensor, weights: Tensor, size: int, rng: torch.Generator
    ) -> list[int]:
        """Positions in `ids`."""
        nodes = kernel.nodes_of(ids)
        order = torch.randperm(len(ids), generator=rng).to(nodes.device)  # so that ties go by the seed
        nodes = nodes[order]
        weights = weights.float().to(nodes.device)[order]
        labelled = kernel.nodes_of(labelled_ids)
        covariance = kernel.between(nodes, nodes)
        if len(labelled):
            system = kernel.between(labelled, labelled).double()
            system.diagonal().add_(self.noise)
            factor = torch.linalg.cholesky(system).float()
            explained = torch.linalg.solve_triangular(factor, kernel.between(labelled, nodes), upper=False)
            covariance.addmm_(explained.T, explained, alpha=-1)
        benefits = torch.cat([block.square() @ weights for block in covariance.split(128)])
        variances, factors = covariance.diagonal().clone(), covariance.new_zeros(size, len(nodes))
        # A burst is asked about again only once every burst has been.
        turns, picks = torch.isin(nodes, labelled).float(), []
        for step in progress(range(size), "Choosing"):
            scores = benefits / (variances + self.noise)
            picks.append(pick := int(scores.masked_fill_(turns > turns.min(), -torch.inf).argmax()))
            turns += nodes == nodes[pick]
            turns[pick] = torch.inf
            # The covariance is never rewritten: what the picks explain is kept as factors.
            past = factors[:step]
            column = (covariance[pick] - past[:, pick] @ past) / (variances[pick] + self.noise).sqrt()
            weighted = weights * column
            benefits -= column * (2 * (covariance @ weighted - past @ weighted @ past) - column * (weighted @ column))
            variances, factors[step] = (variances - column.square()).clamp_(min=0), column
        return order[picks].tolist()
