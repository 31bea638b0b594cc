"""What the columns of a table are like, found without labels: their sentinels, and how even their spreads are."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.nn import functional

from cpal.numerics.tensors import row_blocks

SENTINEL_GAP = 10.0
"""A value is a code, and no measurement, if it is so many times as far from its column's middle as all the others."""
NEAREST_SENTINEL = 90.0
"""Codes are numbers such as -99 and 1e30. A 1 beside values of about 0.01 is none."""
MOST_SENTINELS = 3
"""Of different codes in one column."""
WIDE = 48
"""From so many columns on, some may vary far less than the rest, as the pixels in a picture's corners do."""


@dataclass(frozen=True, eq=False)
class Columns:
    """Robust statistics, each (d,), that leave sentinels out."""

    median: Tensor
    deviation: Tensor
    """The median distance of the other values from the median: 1 for a flag, and 0 only for a constant."""
    limit: Tensor
    """A value that is farther than this from the median is a sentinel."""
    has_sentinels: Tensor

    @staticmethod
    def of(features: Tensor) -> "Columns":
        """From (n, d) float64."""
        blocks = [Columns._of_block(features[:, block]) for block in row_blocks(features.shape[1], len(features))]
        return Columns(*(torch.cat([getattr(block, each.name) for block in blocks]) for each in fields(Columns)))

    @staticmethod
    def _of_block(features: Tensor) -> "Columns":
        ordered = features.T.contiguous().sort().values
        # Among distinct values a sentinel is a single one, however many cells hold it.
        repeated = functional.pad(ordered[:, 1:] == ordered[:, :-1], (1, 0))
        middle = _median(ordered, ~repeated)
        distances = (ordered - middle[:, None]).abs()
        farthest = functional.pad(distances.masked_fill(repeated, 0), (0, MOST_SENTINELS))
        farthest = farthest.topk(MOST_SENTINELS + 1).values
        gap = SENTINEL_GAP * slack(features)
        at_gap = (farthest[:, :-1] > gap * farthest[:, 1:]) & (farthest[:, 1:] > 0)
        at_gap &= farthest[:, :-1] >= NEAREST_SENTINEL
        reach = torch.where(at_gap, farthest[:, 1:], farthest[:, :1]).amin(1)
        is_measured = distances <= reach[:, None]
        median = _median(ordered, is_measured)
        deviations = (ordered - median[:, None]).abs().masked_fill_(~is_measured, 0).sort().values
        # Values that differ by rounding alone, as 0.3 and 0.1 + 0.2 do, are the same.
        differs = deviations > 1e-15 * median.abs()[:, None]
        deviation = _median(deviations, differs)
        limit = (gap * reach - (median - middle).abs()).nan_to_num()
        return Columns(median, deviation, limit, at_gap.any(1))


def _median(ordered: Tensor, included: Tensor) -> Tensor:
    """Of the included values of each sorted row; 0 if there are none."""
    counts = included.cumsum(1)
    total = counts[:, -1:]
    return ordered.gather(1, torch.searchsorted(counts, (total + 1) // 2)).masked_fill(total == 0, 0)[:, 0]


def slack(features: Tensor) -> float:
    """A factor for thresholds: few rows show wide gaps and unequal spreads by chance."""
    return 1 + 30 / len(features)


def share_a_scale(features: Tensor, most_drowned: float = 0.0) -> bool:
    """Whether (n, d) features look like pixels or embeddings, whose distances mean something as they are.

    A few columns must have similar spreads and light tails. Among many, the variance must be widely shared, and at
    most a share `most_drowned` may be drowned: far narrower than the rest, although they vary in many rows.
    """
    squares = (features - features[0]).float()
    squares = squares.sub_(squares.mean(0)).square_()
    variances = squares.mean(0)
    if not 1e-24 < variances.max() < 1e24:  # or squared distances would not fit single precision
        return False
    varies = variances > 0
    kurtosis = squares.div_(variances).square_().mean(0)[varies]
    shares = variances[varies] / variances.max()
    if features.shape[1] < WIDE or len(shares) < WIDE / 2:
        return bool(shares.min().rsqrt() <= 2 * slack(features) and kurtosis.max() <= 10)
    level = shares.square().sum() / shares.sum()  # that of the columns which hold the variance
    drowned = (shares < level / 8**2) & (kurtosis < min(25, len(features) / 10))
    if drowned.any():
        drowned &= ~_are_rectified(features[:, varies])
    return bool(shares.mean() * slack(features) >= level / 4 and drowned.float().mean() <= most_drowned)


def _are_rectified(features: Tensor) -> Tensor:
    """(d,) whether a column is like a ReLU's output: often at its floor, and otherwise continuous."""
    often_at_floor = (features == features.amin(0)).sum(0) > len(features) / 3
    return often_at_floor & ((features == features.amax(0)).sum(0) == 1)


def are_normalised(features: Tensor) -> bool:
    """Whether someone has brought all rows to unit length, or to unit variance."""
    lengths = features.norm(dim=1)
    return any(((lengths / usual - 1).abs() < 0.01).all() for usual in (1, features.shape[1] ** 0.5))


def without_outsized(spreads: Tensor) -> Tensor:
    """(d,) spreads, with any minority that is four times as wide as all the rest brought down to those.

    >>> without_outsized(torch.tensor([2.0, 900.0, 1.0, 3.0, 50.0])).tolist()
    [2.0, 3.0, 1.0, 3.0, 3.0]
    """
    ordered = spreads[spreads > 0].sort(descending=True).values
    jumps = (ordered[:-1] > 4 * ordered[1:])[: (len(ordered) - 1) // 2].nonzero()[:, 0]
    return spreads.clamp(max=ordered[jumps[-1] + 1]) if len(jumps) else spreads


def are_components(features: Tensor) -> bool:
    """Whether (n, d) features look like PCA scores: uncorrelated, with spreads that fall gently from first to last."""
    leading = features[:, :100]
    spreads = leading.std(0, correction=0)
    if len(spreads) < 8 or not 0 < spreads[0] <= 30 * spreads.median():
        return False
    pairs = len(spreads) * (len(spreads) - 1) / 2
    falling = (spreads[:, None] > spreads).triu().sum() / pairs
    correlation = leading.T.corrcoef().nan_to_num().triu(1).square().sum() / pairs
    return bool(falling >= 0.9 and correlation <= 0.005 + 2 / len(features))
