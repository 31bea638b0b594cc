"""Progress bars, and warnings that are given only once."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from tqdm import tqdm

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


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


def warn_once(message: str) -> None:
    """Warn about a result, but not again in every round. A cache keeps the warning with that result."""
    collected = _collected.get()
    if collected is not None and message not in collected:
        collected.append(message)
    log_once(message)


@cache
def log_once(message: str) -> None:
    """Log a warning once in a process. No cache repeats it, so it may be about the machine."""
    logging.getLogger("cpal").warning(message)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Yields a list that gets this thread's messages to `warn_once`, also those that were logged before."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def repeat_warnings(messages: Iterable[str]) -> None:
    """Give those that were collected with a stored result."""
    for message in messages:
        warn_once(message)
