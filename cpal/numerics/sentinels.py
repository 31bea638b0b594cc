"""Find the cells of a table that lie far outside their column, and robust statistics without them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from cpal.numerics.tensors import row_blocks

GAP = 3.0
"""A code is so many times as far from its column's middle as all the measurements."""
LONE_GAP = 10.0
"""The same for a single value of any digits. Two such values may both be real, and must stay apart."""
ABSURD = 300.0
"""A value that is so many times as far out as the limit is a code, whatever its digits."""
LEAST_SIZE = 90.0
"""Of those two kinds: a 1 beside values of about 1e-6 is no sentinel."""
INTEGER_LIMITS = (2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1)
MOST_CODES = 5
"""In one column."""


@dataclass(frozen=True, eq=False)
class Bounds:
    """Where each of d columns has its measurements."""

    centre: Tensor
    limit: Tensor
    """A cell that is farther than this from the centre is replaced."""
    edges: Tensor
    """(2, d) the least and the largest measurement."""
    codes: Tensor
    """Values that lie far out in several columns."""

    def replace_far(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and -1 or 1 where a cell lay far below or above.

        A code becomes the centre. Any other value becomes the nearer edge, since an amount of 20,000 may be real.
        """
        offsets = features - self.centre
        is_far = offsets.abs() > self.limit
        if not is_far.any():
            return features, is_far.float()
        is_code = look_like_codes(features, offsets.abs(), self.limit) | torch.isin(features, self.codes)
        nearer = torch.where(is_code, self.centre, torch.where(offsets > 0, self.edges[1], self.edges[0]))
        return torch.where(is_far, nearer, features), (offsets.sign() * is_far).float()


@dataclass(frozen=True, eq=False)
class Columns:
    """Robust statistics that leave far cells out. The bounds' centre is the median."""

    bounds: Bounds
    deviation: Tensor
    """(d,) the median distance of the other values from the median: 1 for a flag, and 0 only for a constant."""
    has_sentinels: Tensor

    @staticmethod
    def of(features: Tensor) -> "Columns":
        """From (n, d) float64."""
        blocks = [_statistics(features[:, block]) for block in row_blocks(features.shape[1], len(features))]
        median, deviation, limit, least, largest = (torch.cat(each) for each in zip(*blocks, strict=True))
        is_far = (features - median).abs() > limit
        columns = is_far.nonzero()[:, 1]
        far_values = (
            torch.stack([features[is_far], columns.to(features)]).unique(dim=1)[0] if len(columns) else median[:0]
        )
        values, counts = far_values.unique(return_counts=True)
        bounds = Bounds(median, limit, torch.stack([least, largest]), values[counts > 1])
        return Columns(bounds, deviation, is_far.any(0))._with_coded_constants(values)

    def _with_coded_constants(self, far_values: Tensor) -> "Columns":
        """A column of two values is a flag, unless one of them lies far out in others."""
        bounds = self.bounds
        least, largest = bounds.edges
        is_binary = (self.deviation > 0) & (self.deviation == largest - least)
        is_coded = is_binary & (torch.isin(least, far_values) != torch.isin(largest, far_values))
        constant = torch.where(torch.isin(least, far_values), largest, least)
        bounds = replace(
            bounds,
            centre=torch.where(is_coded, constant, bounds.centre),
            limit=bounds.limit.masked_fill(is_coded, 0),
            edges=torch.where(is_coded, constant, bounds.edges),
        )
        return Columns(bounds, self.deviation.masked_fill(is_coded, 0), self.has_sentinels | is_coded)


def look_like_codes(values: Tensor, distances: Tensor, limit: Tensor) -> Tensor:
    """Whether values are nines, a negative power of ten, an integer type's limit, or absurdly far out.

    >>> values = torch.tensor([-999.0, 9998.0, 32767.0, 1e30, 20000.0])
    >>> look_like_codes(values, values.abs(), torch.tensor(200.0)).tolist()
    [True, True, True, True, False]
    """
    size = values.abs().double()
    power = 10 ** size.log10().round()
    short = power - size
    is_nines = (size == 9) | ((power >= 100) & (short > 0) & ((short <= 1) | ((short <= 4) & (short % 1 == 0))))
    is_round = (values <= -100) & (short == 0)
    is_limit = torch.isin(size, size.new_tensor(INTEGER_LIMITS))
    is_absurd = (distances > ABSURD * limit) & (size >= LEAST_SIZE)
    return is_nines | is_round | is_limit | is_absurd


def slack(features: Tensor) -> float:
    """A factor for thresholds: few rows show wide gaps and unequal spreads by chance."""
    return 1 + 30 / len(features)


def _statistics(features: Tensor) -> tuple[Tensor, ...]:
    """Each column's median, deviation, limit, and least and largest measurement."""
    ordered = features.T.contiguous().sort().values
    # Among distinct values a sentinel is a single one, however many cells hold it.
    repeated = functional.pad(ordered[:, 1:] == ordered[:, :-1], (1, 0))
    middle = _median(ordered, ~repeated)
    distances = (ordered - middle[:, None]).abs()
    farthest, places = distances.masked_fill(repeated, 0).topk(min(MOST_CODES + 1, len(features)))
    reach = _reach(ordered.gather(1, places), farthest, slack(features))
    is_measured = distances <= reach[:, None]
    median = _median(ordered, is_measured)
    deviations = (ordered - median[:, None]).abs().masked_fill_(~is_measured, 0).sort().values
    # Values that differ by rounding alone, as 0.3 and 0.1 + 0.2 do, are the same.
    differs = deviations > 1e-15 * median.abs()[:, None]
    limit = (GAP * slack(features) * reach - (median - middle).abs()).nan_to_num()
    measured = torch.where(is_measured, ordered, median[:, None])
    return median, _median(deviations, differs), limit, *measured.aminmax(dim=1)


def _reach(values: Tensor, distances: Tensor, slack: float) -> Tensor:
    """(d,) how far the measurements go, from each column's (d, k) farthest distinct values, the farthest first."""
    # Entry (column, i, j) asks whether the i-th value is a sentinel, if the measurements reach the j-th.
    own, reached = distances[..., None], slack * distances[:, None]
    is_sentinel = (own > GAP * reached) & look_like_codes(values[..., None], own, GAP * reached)
    is_sentinel[:, :1, 1:2] |= ((own > LONE_GAP * reached) & (own >= LEAST_SIZE))[:, :1, 1:2]
    is_farther = torch.ones_like(is_sentinel).triu_(1)
    is_possible = (is_sentinel | ~is_farther).all(1) & (distances > 0)
    return torch.where(is_possible, distances, distances[:, :1]).amin(1)


def _median(ordered: Tensor, included: Tensor) -> Tensor:
    """Of the included values of each sorted row; 0 if there are none."""
    counts = included.cumsum(1)
    total = counts[:, -1:]
    return ordered.gather(1, torch.searchsorted(counts, (total + 1) // 2)).masked_fill(total == 0, 0)[:, 0]
