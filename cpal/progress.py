"""Tell a person that long work is moving, and where it is approximate."""

import logging
from collections.abc import Iterable
from functools import cache
from typing import Any

from tqdm import tqdm


def progress(steps: Iterable[Any] | None, what: str, delay: float = 1, **options: Any) -> tqdm:
    """A bar that appears on a terminal once the work has taken `delay` seconds, and leaves nothing behind."""
    return tqdm(steps, desc=what, delay=delay, leave=False, disable=None, **options)


@cache
def say_once(message: str) -> None:
    """Log a warning, but not again in every round."""
    logging.getLogger("cpal").warning(message)
