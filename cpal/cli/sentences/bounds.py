"""Words for shares, counts and lists, which several commands use."""

from collections.abc import Sequence
from math import ceil

from cpal.conformal.risk import RISK

CONFIDENCE = f"{1 - RISK:.0%}"
MOST_LISTED = 8


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def percent_above(errors: int, files: int) -> str:
    """Rounded up, so that a bound just above its target never reads as met.

    >>> percent_above(101, 2019), percent_above(100, 2000)
    ('5.1%', '5.0%')
    """
    return f"{ceil(1000 * errors / files) / 10}%"


def of_delivery(sentence: str, number: int, deliveries: int) -> str:
    return f"Delivery {number}. {sentence}" if deliveries > 1 else sentence


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int = MOST_LISTED) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")
