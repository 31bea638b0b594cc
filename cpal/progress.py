"""Progress bars, and warnings that are given only once."""

import logging
from collections.abc import Iterable
from functools import cache
from typing import Any

from tqdm import tqdm


def progress(
    steps: Iterable[Any] | None,
    what: str,
    delay: float = 1,
    *,
    total: int | None = None,
    unit: str = "it",
    smoothing: float = 0.3,
) -> tqdm:
    """A tqdm bar that shows only on a terminal, and leaves nothing behind.

    Args:
        steps: what to iterate over, or None for a bar that is advanced by `update`.
        what: its label.
        delay: the seconds that the work must take before the bar appears.
        total: the number of steps, if `steps` has no length.
        unit: what a step is called.
        smoothing: how much the latest steps count in the shown speed; 0 gives the mean since the start.
    """
    return tqdm(steps, desc=what, delay=delay, total=total, unit=unit, smoothing=smoothing, leave=False, disable=None)


@cache
def warn_once(message: str) -> None:
    """Log a warning, but not again in every round."""
    logging.getLogger("cpal").warning(message)
