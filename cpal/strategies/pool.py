"""What a strategy is, and what it may see."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from cpal.conformal.calibration import calibrate
from cpal.conformal.calibrator import DEFAULT_SCORE
from cpal.conformal.outputs import Kind, fit_temperature, kind_of
from cpal.conformal.pvalues import uncertainty
from cpal.conformal.scores import Score, margin
from cpal.errors import InputError, require
from cpal.memory_cache import MemoryCache
from cpal.numerics.kernels import evenly_spaced_rows, gaussian_kernel, nearest_distances, squared_distances
from cpal.numerics.neighbours import nearest_neighbours
from cpal.numerics.tensors import as_tensor, unit_length
from cpal.strategies.head import Head
from cpal.strategies.model_kernel import ModelKernel

DENSE_LIMIT = 20_000
"""The most items that a user can ask an item-by-item matrix for: 3.2 GB."""
WIDTH_SAMPLE = 2048


@dataclass(eq=False)
class Pool:
    """The unlabelled items as one model sees them. It never holds their labels.

    `cpal.loop.build_pool` makes it. Its properties, from `features` to `kernel`, are computed when first read, and
    then serve every strategy and budget. Work of a strategy's own can be kept in `cache`.

    Args:
        ids: (m,) row numbers in the data set.
        outputs: (m, classes) probabilities or logits.
        model_embeddings: (m, d) the prediction's embeddings. None if it has none; see `features`.
        labelled_model_embeddings: (n, d) the same for the items that have labels.
        calibration: the outputs and labels of held-out items, if those may steer the picks.
        labelled_ids: (n,) the labelled items' row numbers.
        labelled_labels: (n,) their class indices. None in `cpal.select`, unless it is given them.
        score: the nonconformity score behind `p_values`.
        kind: "probabilities" or "logits", for the held-out outputs too. By default their values decide.
        cold_start: whether the model has seen too few classes for its outputs to mean anything.
        model_head: the model's last layer, if it offers that; see `head`.
        model_kernel: the model's covariance between items, if it offers one.
        passes: (passes, m, classes) logits with dropout on, if the model offers them.
        normalise: whether `embeddings` are the features at unit length, or as they are.
        sampled_fraction: the part of the whole pool that a `subset` holds.
        get_vectors: serves `features` if the model has no embeddings.
        get_inputs: serves `read_inputs`.
        get_model: serves `model`.
        get_model_inputs: serves `model_inputs`.
        has_dropout: whether `model` offers `dropout_passes`.

    Example:
        >>> outputs = torch.tensor([[0.75, 0.25], [0.5, 0.5]])
        >>> pool = Pool(torch.tensor([4, 9]), outputs, torch.eye(2), torch.empty(0, 2))
        >>> pool.ids[pool.margin.argmin()].item()
        9
    """

    ids: Tensor
    outputs: Tensor
    model_embeddings: Tensor | None
    labelled_model_embeddings: Tensor | None
    calibration: tuple[Tensor, Tensor] | None = None
    labelled_ids: Tensor | None = None
    labelled_labels: Tensor | None = None
    score: Score = DEFAULT_SCORE
    kind: Kind | None = None
    cold_start: bool = False
    model_head: Head | None = None
    model_kernel: ModelKernel | None = None
    passes: Tensor | None = None
    normalise: bool = True
    sampled_fraction: float = 1.0
    get_vectors: Callable[[Tensor], Tensor] | None = None
    get_inputs: Callable[[Tensor], Tensor] | None = None
    get_model: Callable[[], Any] | None = None
    get_model_inputs: Callable[[Tensor], Any] | None = None
    has_dropout: bool = False

    def __post_init__(self) -> None:
        self.kind = self.kind or kind_of(self.outputs)
        self.cache = MemoryCache()

    def __len__(self) -> int:
        return len(self.ids)

    def subset(self, positions: Tensor) -> Pool:
        """A pool of some of the items.

        Args:
            positions: indices into `ids`.
        """
        return replace(
            self,
            ids=self.ids[positions],
            outputs=self.outputs[positions],
            model_embeddings=None if self.model_embeddings is None else self.model_embeddings[positions],
            passes=None if self.passes is None else self.passes[:, positions],
            sampled_fraction=self.sampled_fraction * len(positions) / len(self),
        )

    def read_inputs(self, ids: Tensor | Sequence[int]) -> Tensor:
        """Some items' inputs as one tensor. Nothing is read until this is called.

        Args:
            ids: entries of `ids` or `labelled_ids`.
        """
        rows = self._visible_rows(ids)
        assert self.get_inputs is not None
        return self.get_inputs(rows)

    def model_inputs(self, ids: Tensor | Sequence[int]) -> Any:
        """The same as `model` takes them: still unread if it reads lazily, and also if they are dicts or pictures.

        Args:
            ids: entries of `ids` or `labelled_ids`.
        """
        rows = self._visible_rows(ids)
        assert self.get_model_inputs is not None
        return self.get_model_inputs(rows)

    def _visible_rows(self, ids: Tensor | Sequence[int]) -> Tensor:
        if self.get_inputs is None or self.labelled_ids is None:
            raise InputError("This strategy reads the inputs, which cpal.select is not given. Use ActiveLearner.")
        rows = as_tensor(ids).to(self.ids)
        is_visible = torch.isin(rows, torch.cat([self.ids, self.labelled_ids]))
        require(is_visible.all(), "Inputs are read by entries of pool.ids or pool.labelled_ids, not by positions.")
        return rows.cpu()

    @cached_property
    def model(self) -> Any:
        """The trained `cpal.learners.Model`. A job that has stored neither it nor its weights trains it again."""
        if self.get_model is None:
            raise InputError("This strategy runs the model, which cpal.select is not given. Use ActiveLearner.")
        return self.get_model()

    @cached_property
    def features(self) -> Tensor:
        """(m, d) the model's embeddings as they are, or else the inputs as vectors."""
        return self._vectors(self.ids) if self.model_embeddings is None else self.model_embeddings

    @cached_property
    def labelled_features(self) -> Tensor:
        """(n, d) the same for the items that have labels."""
        if self.labelled_model_embeddings is None:
            return self._vectors(self.labelled_ids)
        return self.labelled_model_embeddings

    def _vectors(self, ids: Tensor | None) -> Tensor:
        assert self.get_vectors is not None and ids is not None
        return self.get_vectors(ids.cpu()).to(self.ids.device)

    @cached_property
    def embeddings(self) -> Tensor:
        """(m, d) float32, for distances: the features at unit length, or as they are if d is 1 or 2."""
        return unit_length(self.features) if self.normalise else self.features

    @cached_property
    def labelled_embeddings(self) -> Tensor:
        """(n, d) the labelled items in that space."""
        return unit_length(self.labelled_features) if self.normalise else self.labelled_features

    @cached_property
    def all_embeddings(self) -> Tensor:
        """(m + n, d) the pool's embeddings, then the labelled items'."""
        return torch.cat([self.embeddings, self.labelled_embeddings])

    @cached_property
    def probabilities(self) -> Tensor:
        """(m, classes) float64. Decision values get the softmax that best fits the calibration items."""
        return self.as_probabilities(self.outputs)

    def as_probabilities(self, outputs: Tensor) -> Tensor:
        """The same for other outputs of this model.

        Args:
            outputs: (k, classes) of the pool's `kind`.
        """
        if self.kind == "probabilities":
            return outputs.double()
        scale = fit_temperature(self.calibration[0].double(), self.calibration[1]) if self.calibration else 1.0
        return (outputs.double() / scale).softmax(1)

    @cached_property
    def p_values(self) -> Tensor:
        """(m, classes). Without calibration items, each item's top class stands in for its label."""
        outputs, labels = self.calibration or (self.outputs, self.outputs.argmax(1))
        return calibrate(outputs, labels, self.score, kind=self.kind).p_values(self.outputs, self.kind)

    @cached_property
    def uncertainty(self) -> Tensor:
        """(m,) in [0, 1]: 1 minus the gap between the two largest p-values. Without calibration, the margin's rank."""
        if not self.calibration:
            return quantile_ranks(-self.margin)
        return uncertainty(self.p_values).round(decimals=12)  # so that equal levels compare equal

    @cached_property
    def margin(self) -> Tensor:
        """(m,) the gap between the two largest outputs as they are, also if those are logits."""
        return margin(self.outputs.double())

    @cached_property
    def probability_margin(self) -> Tensor:
        """(m,) the gap between the two largest probabilities."""
        return margin(self.probabilities)

    @cached_property
    def entropy(self) -> Tensor:
        """(m,) of the probabilities, scaled to [0, 1]."""
        blocks = self.probabilities.split(2048)
        return torch.cat([torch.special.entr(block).sum(1) for block in blocks]) / math.log(self.outputs.shape[1])

    @cached_property
    def head(self) -> Head:
        """The model's last layer, or the linear map from features that best gives its probabilities."""
        if self.model_head:
            return Head(self.model_head.weight.to(self.features), self.model_head.bias.to(self.features))
        enough_rows = min(4096, 5 * self.features.shape[1] + 100)
        rows = evenly_spaced_rows(len(self), enough_rows, self.ids.device)
        return Head.fitted(self.features[rows], self.probabilities[rows])

    @cached_property
    def distances(self) -> Tensor:
        """(m, m) squared distances between the embeddings. Take a `subset` of a large pool first."""
        require(
            len(self) <= DENSE_LIMIT,
            f"Distances between all items need a pool or working_set of at most {DENSE_LIMIT}.",
        )
        return squared_distances(self.embeddings)

    @cached_property
    def kernel_width(self) -> Tensor | float:
        """Of `kernel`: the median squared distance to the tenth neighbour, over a sample of a large pool."""
        if len(self) <= WIDTH_SAMPLE:
            distances = nearest_distances(self.distances, 10)[:, -1:]
        else:
            sample = self.embeddings[evenly_spaced_rows(len(self), WIDTH_SAMPLE, self.ids.device)]
            distances = nearest_neighbours(sample, self.embeddings, 11)[0][:, -1:]  # the first is the item itself
        is_apart = distances > 1e-6
        return distances[is_apart].median() if is_apart.any() else 1.0

    @cached_property
    def kernel(self) -> Tensor:
        """(m, m) Gaussian similarities of that width."""
        return gaussian_kernel(self.distances, self.kernel_width)


def quantile_ranks(values: Tensor) -> Tensor:
    """(m,) the share of the values that are no larger, so 1 for the largest and equal for ties."""
    return torch.searchsorted(values.sort().values, values, right=True).double() / len(values)


class Strategy:
    """Chooses which items to label next. Its constructor's arguments are its settings.

    Only `select` is required, and a class that has it need not inherit from this one. The other members say what a
    strategy needs and offers; cpal asks nothing else about it.

    Attributes:
        needs_model: whether it reads the model's outputs. If so, MaxHerding chooses for it in a cold start.
        needs_embeddings: whether `cpal.select` must be given embeddings.
        reads_passes: whether `pool.passes`, if there are any, can replace embeddings.
        reads_model: whether it runs `pool.model`. A job then stores a network's weights, and need not train it again.
        grid_settings: settings that get a column in `results.csv`. A job's `grid` can vary `eta_scale` and `lam`
            if they are among them.

    Example:
        >>> import cpal
        >>> class Surest(Strategy):
        ...     needs_embeddings = False
        ...
        ...     def select(self, pool, size, rng):
        ...         return pool.ids[pool.margin.argsort(descending=True)[:size]]
        >>> cpal.select(Surest(), 1, outputs=[[0.6, 0.4], [0.1, 0.9]]).tolist()
        [1]
    """

    needs_model: ClassVar[bool] = True
    needs_embeddings: ClassVar[bool] = True
    reads_passes: ClassVar[bool] = False
    reads_model: ClassVar[bool] = False
    grid_settings: ClassVar[tuple[str, ...]] = ()

    def select(self, pool: Pool, size: int, rng: torch.Generator) -> Tensor:
        """Choose a batch.

        Args:
            pool: the unlabelled items. Other strategies share it, so its tensors must stay as they are.
            size: how many to choose; it may exceed `len(pool)`.
            rng: the source of all randomness, on the CPU.

        Returns:
            `min(size, len(pool))` distinct entries of `pool.ids`, best first.
        """
        raise NotImplementedError

    def check(self, size: int) -> None:
        """Raise `InputError`, before any training, if a batch would be too large.

        Args:
            size: the largest batch that will be asked for.
        """

    @classmethod
    def prepare_together(cls, pool: Pool, strategies: Sequence[Any]) -> None:
        """Do in one go what several settings of this class need, and keep it in `pool.cache` for `select`.

        Args:
            pool: the one that they will all choose from.
            strategies: the instances of this class.
        """

    def diagnostics(self, pool: Pool, picks: Tensor) -> dict[str, float]:
        """Figures on how a batch was found, for jobs. Each becomes a column of `results.csv`, so it needs a new name.

        Args:
            pool: the one that `select` was given.
            picks: what it returned.
        """
        return {}
