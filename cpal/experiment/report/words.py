"""Put counts, lists and numbers into words."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "seed"), counted(1200, "label")
    ('1 seed', '1,200 labels')
    """
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], most: int = 3) -> str:
    """
    >>> listed("ab"), listed("abcde")
    ('a and b', 'a, b and 3 others')
    """
    parts = list(names)
    if len(parts) > most:
        parts[most - 1 :] = [counted(len(parts) - most + 1, "other")]
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]


def moment(time: datetime) -> str:
    """
    >>> moment(datetime.fromisoformat("2026-03-01T09:05:59+00:00"))
    '2026-03-01 09:05:59 UTC'
    """
    return f"{time:%Y-%m-%d %H:%M:%S %Z}"


def ranges(numbers: Iterable[int]) -> str:
    """
    >>> ranges([0, 1, 2, 7])
    '0-2,7'
    """
    parts = []
    for _, pairs in groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        parts.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return ",".join(parts)


def numeric_order(text: str) -> list[str | float]:
    """A sort key that reads the numbers in a text as numbers.

    >>> sorted(["lam=10", "lam=2", "lam=1e-05"], key=numeric_order)
    ['lam=1e-05', 'lam=2', 'lam=10']
    """
    parts = re.split(r"((?:(?<==)-)?[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?)", text)
    return [float(part) if i % 2 else part for i, part in enumerate(parts)]
