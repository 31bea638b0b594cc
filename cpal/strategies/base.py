"""What a strategy is."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from cpal.strategies.pool import Pool


class Strategy:
    """Chooses which items to label next. Its constructor's arguments are its settings.

    Only `select` is required, and a class that has it need not inherit from this one. The other members say what a
    strategy needs and offers; cpal asks nothing else about it.

    Attributes:
        needs_model: whether it reads the model's outputs. If so, MaxHerding chooses for it in a cold start.
        needs_embeddings: whether `cpal.select` must be given embeddings.
        reads_passes: whether `pool.passes`, if there are any, can replace embeddings.
        grid_settings: the settings that a job's `grid` may vary. Each has a column in `results.csv`.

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
