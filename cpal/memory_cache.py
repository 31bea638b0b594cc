"""Keep work that several calls share."""

import math
from collections.abc import Callable, Hashable
from typing import Any


class MemoryCache:
    """Values that are computed once, and live as long as the cache's owner does."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def remember[T](self, key: Hashable, compute: Callable[[], T], limit_bytes: float = math.inf) -> T:
        """The value kept under a key, which is computed if there is none.

        Args:
            key: covers everything that the value depends on.
            compute: makes the value.
            limit_bytes: if the values that have an `nbytes` take more than this, the newest makes way.

        Example:
            >>> cache = MemoryCache()
            >>> cache.remember("mean", lambda: 1), cache.remember("mean", lambda: 2)
            (1, 1)
        """
        if key not in self._values:
            if sum(getattr(value, "nbytes", 0) for value in self._values.values()) > limit_bytes:
                self._values.popitem()  # a job's trials come round in turn, so the newest is needed last
            self._values[key] = compute()
        return self._values[key]
