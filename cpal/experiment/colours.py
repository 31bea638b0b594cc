"""How far apart two colours look, to colour-blind readers too."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from matplotlib.colors import to_rgb
from numpy.typing import NDArray

VISIONS = np.array(
    [
        np.eye(3),
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    ]
)
"""What full colour vision, protanopia and deuteranopia make of linear RGB, after Machado et al. (2009)."""
TO_CONES = np.array([[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]])
TO_OKLAB = np.array([[0.2105, 0.7936, -0.0041], [1.9780, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]])
LEAST_DISTANCE = 0.08
LEAST_COLOUR_BLIND_DISTANCE = 0.06


def distances(first: str, second: str) -> NDArray:
    """(3,) in Oklab, for each of `VISIONS`. Black is 1 from white, and about 0.02 can just be seen.

    >>> distances("#000000", "#ffffff").round(2).tolist()
    [1.0, 1.0, 1.0]
    """
    return np.linalg.norm(_as_seen(first) - _as_seen(second), axis=1)


@cache
def are_alike(first: str, second: str) -> bool:
    """Whether some reader could mistake two thin lines of these colours.

    >>> are_alike("#0072b2", "#2060c0"), are_alike("#0072b2", "#e69f00")
    (True, False)
    """
    seen = distances(first, second)
    return bool(seen[0] <= LEAST_DISTANCE or seen.min() <= LEAST_COLOUR_BLIND_DISTANCE)


def farthest(candidates: Sequence[str], taken: Sequence[str]) -> str:
    """The candidate that any reader would least mistake for one of the colours that are taken.

    >>> farthest(["#0072b2", "#e69f00"], taken=["#2060c0"])
    '#e69f00'
    """
    return max(candidates, key=lambda colour: min((_apart(colour, other) for other in taken), default=0))


@cache
def _apart(first: str, second: str) -> float:
    """Halfway between what most readers see and what the worst off do."""
    seen = distances(first, second)
    return float(seen[0] + seen.min()) / 2


@cache
def _as_seen(colour: str) -> NDArray:
    rgb = np.array(to_rgb(colour))
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return np.cbrt((VISIONS @ linear).clip(0, 1) @ TO_CONES.T) @ TO_OKLAB.T
