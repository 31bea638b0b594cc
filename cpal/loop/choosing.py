"""The last step of a round: let strategies choose from a pool."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cpal.errors import InputError, require
from cpal.interfaces import with_defaults
from cpal.numerics.tensors import as_tensor, generator
from cpal.strategies.covering import MaxHerding
from cpal.strategies.pool import Pool, Strategy

COLD_START_STRATEGY = MaxHerding()
"""Chooses for every strategy that needs a model, until two classes have labels."""


@dataclass(frozen=True, eq=False)
class Batch:
    """The items that one strategy chose."""

    ids: Tensor
    """Row numbers on the CPU, best first."""
    seconds: float
    """With its share of the work that several settings did together."""
    diagnostics: dict[str, float]
    """The strategy's own figures."""


def choose(pool: Pool, strategies: Sequence[Strategy], sizes: Sequence[int], seed: int) -> list[list[Batch]]:
    """For each strategy, a batch of each size. All start from the same random stream, so that they can be paired."""
    if pool.cold_start:
        strategies = [COLD_START_STRATEGY if with_defaults(each, Strategy).needs_model else each for each in strategies]
    for strategy in strategies:
        with_defaults(strategy, Strategy).check(min(max(sizes), len(pool)))
    shared_seconds = {
        cls: _prepare_together(pool, [strategies[place] for place in places])
        for cls, places in places_by_class(strategies).items()
    }
    return [[_select(pool, each, size, seed, shared_seconds[type(each)]) for size in sizes] for each in strategies]


def places_by_class(strategies: Sequence[Strategy]) -> dict[type, list[int]]:
    """The positions of those that are prepared together."""
    places = defaultdict(list)
    for place, strategy in enumerate(strategies):
        places[type(strategy)].append(place)
    return places


def _prepare_together(pool: Pool, group: Sequence[Strategy]) -> float:
    """Returns each one's share of the time."""
    started = time.perf_counter()
    with_defaults(group[0], Strategy).prepare_together(pool, group)
    return (time.perf_counter() - started) / len(group)


def _select(pool: Pool, strategy: Strategy, size: int, seed: int, shared_seconds: float) -> Batch:
    started = time.perf_counter()
    name = type(strategy).__name__
    picks = strategy.select(pool, size, generator(seed, f"choose from {len(pool)}"))
    seconds = shared_seconds + time.perf_counter() - started
    ids = as_tensor([] if picks is None else picks).to(pool.ids)
    expected = min(size, len(pool))
    is_valid = ids.shape == (expected,) and int(torch.isin(pool.ids, ids).sum()) == expected
    require(is_valid, f"{name}.select must return {size} distinct entries of pool.ids.")
    diagnostics = with_defaults(strategy, Strategy).diagnostics(pool, ids)
    try:
        figures = {key: float(value) for key, value in diagnostics.items()}
    except AttributeError, TypeError, ValueError, RuntimeError:
        raise InputError(f"{name}.diagnostics must return a dict of single numbers, got {diagnostics!r:.80}.") from None
    return Batch(ids.cpu(), seconds, figures)
