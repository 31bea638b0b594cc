"""Let each of cpal's own strategies choose once from a pool, and keep its batches in the user's cache.

A user's strategy always runs: it may keep state from call to call, or read files, and no key would show that.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor

from cpal.experiment.arms import PLAIN
from cpal.loop import Batch, choose, places_by_class
from cpal.numerics.devices import hardware_name
from cpal.progress import collecting_warnings, repeat_warnings
from cpal.store import Record, Store, code_digest, digest
from cpal.strategies.pool import Pool, Strategy
from cpal.strategies.registry import STRATEGIES

OUTSIDE_SOLVER = "qpth"
"""`code_digest` does not cover its version."""


class StoredPicks:
    """Does what `choose` does, through a store."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.origins: Counter[str] = Counter(chosen=0)

    def choose(
        self, pool: Pool, strategies: Sequence[Strategy], sizes: Sequence[int], seed: int, model_key: str
    ) -> list[list[Batch]]:
        """For each strategy, a batch of each size. `model_key` stands for the pool's model and the items' inputs."""
        groups = places_by_class(strategies)
        storable = [places for places in groups.values() if all(_is_storable(strategies[i]) for i in places)]
        if self.store.folder is None:
            storable = []
        pool_key = digest(model_key, *_contents(pool), _arithmetic(pool.ids.device)) if storable else ""

        # These come first, so that nothing that a user's strategy does to the pool can reach the cache.
        batches: dict[int, list[Batch]] = {}
        for places in storable:
            group = [strategies[place] for place in places]
            batches.update(zip(places, self._of_one_class(pool, group, sizes, seed, pool_key), strict=True))
        if rest := [place for place in range(len(strategies)) if place not in batches]:
            batches.update(zip(rest, choose(pool, [strategies[place] for place in rest], sizes, seed), strict=True))
            self.origins["chosen"] += len(rest) * len(sizes)
        return [batches[place] for place in range(len(strategies))]

    def _of_one_class(
        self, pool: Pool, group: Sequence[Strategy], sizes: Sequence[int], seed: int, pool_key: str
    ) -> list[list[Batch]]:
        """They share a key, since settings that are solved together may round differently than alone."""
        key = digest("picks", code_digest(), pool_key, list(map(repr, group)), list(sizes), seed)
        record = self.store.get(key)
        self.origins["reused from the cache" if record else "chosen"] += len(group) * len(sizes)
        if record:
            repeat_warnings(record["warnings"])
        else:
            with collecting_warnings() as warnings:
                record = _record(choose(pool, group, sizes, seed))
            self.store.put(key, record | {"warnings": warnings})
        return [[Batch(*batch) for batch in own] for own in record["batches"]]


def _is_storable(strategy: Any) -> bool:
    """Whether it is cpal's own, and its `repr` shows all that it is made of."""
    if not any(type(strategy) is STRATEGIES[name] for name in STRATEGIES.built_in) or not is_dataclass(strategy):
        return False
    values = [getattr(strategy, each.name) for each in fields(strategy)]
    return all(isinstance(value, PLAIN) for value in values) and OUTSIDE_SOLVER not in values


def _contents(value: Any) -> Iterator[Any]:
    """Every tensor and plain value in a pool. The functions that read its model and inputs are left out."""
    if is_dataclass(value):
        for each in fields(value):
            if not each.name.startswith("get_"):
                yield each.name
                yield from _contents(getattr(value, each.name))
    elif isinstance(value, tuple):
        for part in value:
            yield from _contents(part)
    else:
        assert isinstance(value, (Tensor, *PLAIN)), f"The key of the picks does not cover a {type(value)}."
        yield value


def _arithmetic(device: torch.device) -> list[Any]:
    """What decides how sums are rounded, and so how near ties fall."""
    backends: Any = torch.backends
    precisions = [backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision]
    return [hardware_name(device), torch.get_num_threads(), torch.get_default_dtype(), *precisions]


def _record(batches: list[list[Batch]]) -> Record:
    # A slice would be saved with all of the tensor that it is cut from.
    return {"batches": [[(batch.ids.clone(), batch.seconds, batch.diagnostics) for batch in own] for own in batches]}
