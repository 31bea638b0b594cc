"""Know a `Dataset` again that a saved `ActiveLearner` does not hold.

Labels go by row number, so they would be wrong for other items, or for the same ones in another order.
"""

import warnings
from pathlib import Path

from torch import Tensor

from cpal.errors import require
from cpal.items import Items
from cpal.numerics.devices import CPU
from cpal.numerics.kernels import evenly_spaced_rows
from cpal.store import Record

PROBE_ITEMS = 32
TOLERANCE = 0.1
"""In deviations of a column. Two different items are about 1 apart, and two decoders' pixels nearly 0."""


def probe_of(items: Items) -> Record:
    """Their shape, and a few of them as vectors, unless those come out differently at each reading."""
    if len(items.shape) == 1:
        return {"shape": tuple(items.shape), "digest": _sample_digest(items)}
    vectors = _sample(items)
    return {"shape": tuple(items.shape), "vectors": vectors if _are_same(vectors, _sample(items)) else None}


def require_same_items(probe: Record, items: Items, path: str | Path) -> None:
    shape = tuple(items.shape)
    require(shape == probe["shape"], f"{path} has items of the shape {probe['shape']}, but features has {shape}.")
    if "digest" not in probe and probe["vectors"] is None:
        message = f"The Dataset of {path} draws from a generator of its own, so its items' order cannot be checked."
        warnings.warn(message, stacklevel=4)
        return
    require(
        probe["digest"] == _sample_digest(items) if "digest" in probe else _are_same(probe["vectors"], _sample(items)),
        f"features has other items than {path} was saved with, or has them in another order. Pass the same Dataset. "
        "To change its transform, teach the loaded labels to a new ActiveLearner.",
    )


def _sample(items: Items) -> Tensor:
    return items.vectors(evenly_spaced_rows(len(items), PROBE_ITEMS, CPU)).double().cpu()


def _sample_digest(items: Items) -> str:
    """For items that are no arrays of one shape."""
    return items.subset(evenly_spaced_rows(len(items), PROBE_ITEMS, CPU)).fingerprint


def _are_same(saved: Tensor, found: Tensor) -> bool:
    """Each column counts by its own spread, so that a large one cannot hide the others."""
    spreads = saved.std(0, correction=0)
    varies = spreads > 0
    if not varies.any():
        return saved.equal(found)
    scales = spreads.clamp(min=0.1 * float(spreads[varies].median()))
    distances = ((found - saved).abs() / scales).sum(1) / varies.sum()
    return bool((distances <= TOLERANCE).all())
