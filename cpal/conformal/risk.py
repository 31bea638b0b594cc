"""How the checks and audits of one set of items share the chance of a wrong guarantee."""

RISK = 0.1
"""The chance that any of them, at any time and any error level, gives one."""
FIRST_SHARE = 0.8


def attempt_share(attempt: int) -> float:
    """The share of the risk that the first, second, ... check may spend (alpha spending). All shares sum to 1.

    >>> [round(attempt_share(k), 3) for k in (1, 2, 3)]
    [0.8, 0.1, 0.033]
    """
    if attempt == 1:
        return FIRST_SHARE
    return (1 - FIRST_SHARE) / (attempt * (attempt - 1))
