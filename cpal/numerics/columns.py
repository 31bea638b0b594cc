"""What the columns of a table are like, found without labels: their sentinels, and how even their spreads are."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.nn import functional

from cpal.numerics.tensors import row_blocks

SENTINEL_GAP = 3.0
"""A sentinel looks like a code, and is so many times as far from its column's middle as all the measurements."""
ABSURD = 300.0
"""A value that is so many times as far out again is a code, whatever its digits."""
LEAST_ABSURD = 90.0
"""A 1 beside values of about 1e-6 is none."""
INTEGER_LIMITS = (2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1)
MOST_SENTINELS = 5
"""Of different codes in one column."""
LAYER = 256
"""So many columns like a ReLU's are a network's layer, whose units differ more than pixels do."""
UNIT_JUMP = 8.0
"""Between the spreads of columns in different units. Those of pixels and embeddings have no such gaps."""
WIDE = 48
"""From so many columns on, some may vary far less than the rest, as the pixels in a picture's corners do."""


@dataclass(frozen=True, eq=False)
class Columns:
    """Robust statistics, each (d,), that leave sentinels out."""

    median: Tensor
    deviation: Tensor
    """The median distance of the other values from the median: 1 for a flag, and 0 only for a constant."""
    limit: Tensor
    """A code that is farther than this from the median is a sentinel."""
    has_sentinels: Tensor

    @staticmethod
    def of(features: Tensor) -> "Columns":
        """From (n, d) float64."""
        blocks = [Columns._of_block(features[:, block]) for block in row_blocks(features.shape[1], len(features))]
        columns = Columns(*(torch.cat([getattr(block, each.name) for block in blocks]) for each in fields(Columns)))
        return columns._with_coded_constants(features) if columns.has_sentinels.any() else columns

    def _with_coded_constants(self, features: Tensor) -> "Columns":
        """A column of two values is a flag, unless one of them is a sentinel in others."""
        codes = features[are_sentinels(features, (features - self.median).abs(), self.limit)].unique()
        low, high = features.aminmax(dim=0)
        is_binary = ((features == low) | (features == high)).all(0)
        is_coded = is_binary & (torch.isin(low, codes) != torch.isin(high, codes))
        return Columns(
            torch.where(is_coded, torch.where(torch.isin(low, codes), high, low), self.median),
            self.deviation.masked_fill(is_coded, 0),
            self.limit.masked_fill(is_coded, 0),
            self.has_sentinels | is_coded,
        )

    @staticmethod
    def _of_block(features: Tensor) -> "Columns":
        ordered = features.T.contiguous().sort().values
        # Among distinct values a sentinel is a single one, however many cells hold it.
        repeated = functional.pad(ordered[:, 1:] == ordered[:, :-1], (1, 0))
        middle = _median(ordered, ~repeated)
        distances = (ordered - middle[:, None]).abs()
        farthest, places = distances.masked_fill(repeated, 0).topk(min(MOST_SENTINELS + 1, len(features)))
        gap = SENTINEL_GAP * slack(features)
        # Entry (column, i, j) asks whether the i-th farthest value is a sentinel, if measurements reach the j-th.
        values = ordered.gather(1, places)[..., None]
        is_beyond = are_sentinels(values, farthest[..., None], gap * farthest[:, None])
        is_before = torch.ones_like(is_beyond).triu_(1)
        is_cut = (is_beyond | ~is_before).all(1) & (farthest > 0)
        reach = torch.where(is_cut, farthest, farthest[:, :1]).amin(1)
        is_measured = distances <= reach[:, None]
        median = _median(ordered, is_measured)
        deviations = (ordered - median[:, None]).abs().masked_fill_(~is_measured, 0).sort().values
        # Values that differ by rounding alone, as 0.3 and 0.1 + 0.2 do, are the same.
        differs = deviations > 1e-15 * median.abs()[:, None]
        deviation = _median(deviations, differs)
        limit = (gap * reach - (median - middle).abs()).nan_to_num()
        return Columns(median, deviation, limit, is_cut[:, 1:].any(1))


def are_sentinels(values: Tensor, distances: Tensor, limit: Tensor) -> Tensor:
    """Whether values at those distances are beyond the limit, and no measurements: an amount of 20,000 may be real.

    >>> values = torch.tensor([-999.0, 9998.0, 32767.0, 1e30, 20000.0, 99.0])
    >>> are_sentinels(values, values.abs(), torch.tensor(200.0)).tolist()
    [True, True, True, True, False, False]
    """
    is_beyond = distances > limit
    if not is_beyond.any():
        return is_beyond
    size = values.abs().double()
    power = 10 ** size.log10().round()
    short = power - size
    is_nines = (size == 9) | ((power >= 100) & (short > 0) & ((short <= 1) | ((short <= 4) & (short % 1 == 0))))
    is_round = (values <= -100) & (short == 0)
    is_limit = torch.isin(size, size.new_tensor(INTEGER_LIMITS))
    is_absurd = (distances > ABSURD * limit) & (size >= LEAST_ABSURD)
    return is_beyond & (is_nines | is_round | is_limit | is_absurd)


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
    if _mix_units(features[:, varies], shares.sqrt()):
        return False
    level = shares.square().sum() / shares.sum()  # that of the columns which hold the variance
    drowned = (shares < level / 8**2) & (kurtosis < min(25, len(features) / 10))
    spread_over = shares.mean() * slack(features) / level
    if spread_over >= 1 / 4 and not drowned.any():
        return True
    rectified = _are_rectified(features[:, varies])
    is_layer = len(shares) >= LAYER and rectified.float().mean() > 0.75
    return bool(
        spread_over >= (1 / 16 if is_layer else 1 / 4) and (drowned & ~rectified).float().mean() <= most_drowned
    )


def _mix_units(features: Tensor, spreads: Tensor) -> bool:
    """Whether a wide gap parts some narrow columns from the rest: a tenth of all, or a flag beside measurements."""
    spreads, order = spreads.sort()
    jumps = (spreads[1:] > UNIT_JUMP * spreads[:-1]).nonzero()[:, 0]
    if not len(jumps):
        return False
    narrow, wide = features[:, order].tensor_split([int(jumps[-1]) + 1], dim=1)
    has_flag = ((narrow == 0) | (narrow == 1)).all(0).any()
    # A picture's corner can look like a flag, but then the other pixels are often at their darkest too.
    like_pixels = ((wide == wide.amin(0)).sum(0) > 1).float().mean() > 0.5
    return narrow.shape[1] >= len(spreads) / 10 or bool(has_flag & ~like_pixels)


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
