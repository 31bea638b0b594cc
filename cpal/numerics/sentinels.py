"""Find the outliers in a table's columns, and compute robust statistics without them.

A sentinel is an outlier that stands for "missing", such as -999 or 1e30. The values that are no outliers are inliers.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from cpal.numerics.tensors import row_blocks

OUTLIER_RATIO = 3.0
"""A value that looks like a sentinel is an outlier if it is this many times as far out as every inlier."""
SINGLE_OUTLIER_RATIO = 10.0
"""The same for a column's farthest value, whatever its digits. Two such values may both be real, so both stay."""
EXTREME_RATIO = 300.0
"""A value that is this many times as far out as its column's limit is a sentinel, whatever its digits."""
MIN_MAGNITUDE = 90.0
"""The two rules that ignore digits need this magnitude too: a 1 beside values of about 1e-6 is no sentinel."""
INTEGER_LIMITS = (2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1)
MAX_SENTINELS = 5
"""The most distinct sentinels that are looked for in one column."""


@dataclass(frozen=True, eq=False)
class Bounds:
    """Where the inliers of each of d columns lie."""

    centre: Tensor
    """(d,)"""
    limit: Tensor
    """(d,) a value that is farther than this from the centre is an outlier."""
    edges: Tensor
    """(2, d) the smallest and the largest inlier."""
    codes: Tensor
    """Values that are outliers in several columns, and so count as sentinels whatever their digits."""

    def replace_outliers(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The (m, d) features without outliers, and (m, d) signs: -1 or 1 where one lay below or above, else 0.

        A sentinel becomes the centre. Any other outlier becomes the nearer edge, since an amount of 20,000 may be real.
        """
        offsets = features - self.centre
        is_outlier = offsets.abs() > self.limit
        if not is_outlier.any():
            return features, is_outlier.float()
        is_sentinel = look_like_sentinels(features, offsets.abs(), self.limit) | torch.isin(features, self.codes)
        replacement = torch.where(offsets > 0, self.edges[1], self.edges[0])
        replacement = torch.where(is_sentinel, self.centre, replacement)
        signs = (offsets.sign() * is_outlier).float()
        return torch.where(is_outlier, replacement, features), signs


@dataclass(frozen=True, eq=False)
class ColumnStatistics:
    """Robust statistics of a table's d columns, which leave outliers out."""

    bounds: Bounds
    """Their centre is the median."""
    deviation: Tensor
    """(d,) the median distance from the median, among values that differ from it: 1 if binary, and 0 if constant."""
    has_sentinels: Tensor
    """(d,) whether a column has any outlier."""

    @staticmethod
    def of(features: Tensor) -> ColumnStatistics:
        """The statistics of (n, d) float64 features."""
        blocks = [_statistics(features[:, block]) for block in row_blocks(features.shape[1], len(features))]
        median, deviation, limit, smallest, largest = (torch.cat(each) for each in zip(*blocks, strict=True))
        is_outlier = (features - median).abs() > limit
        values, column_counts = _distinct_outliers(features, is_outlier)
        bounds = Bounds(median, limit, torch.stack([smallest, largest]), codes=values[column_counts > 1])
        return ColumnStatistics(bounds, deviation, is_outlier.any(0))._with_constant_columns(values)

    def _with_constant_columns(self, outliers: Tensor) -> ColumnStatistics:
        """Read a column of two values as a constant with sentinels, if one of them is an outlier in another column."""
        smallest, largest = self.bounds.edges
        has_two_values = (self.deviation > 0) & (self.deviation == largest - smallest)
        smallest_is_outlier = torch.isin(smallest, outliers)
        is_constant = has_two_values & (smallest_is_outlier != torch.isin(largest, outliers))
        constant = torch.where(smallest_is_outlier, largest, smallest)
        bounds = replace(
            self.bounds,
            centre=torch.where(is_constant, constant, self.bounds.centre),
            limit=self.bounds.limit.masked_fill(is_constant, 0),
            edges=torch.where(is_constant, constant, self.bounds.edges),
        )
        return ColumnStatistics(bounds, self.deviation.masked_fill(is_constant, 0), self.has_sentinels | is_constant)


def look_like_sentinels(values: Tensor, distances: Tensor, limit: Tensor) -> Tensor:
    """Whether each value is like 9999 or 9998, like -1000, an integer type's limit, or extremely far out.

    Args:
        values: of any shape.
        distances: how far each value lies from its column's centre.
        limit: the distance beyond which a value is an outlier.

    Example:
        >>> values = torch.tensor([-999.0, 9998.0, 32767.0, 1e30, 20000.0])
        >>> look_like_sentinels(values, values.abs(), torch.tensor(200.0)).tolist()
        [True, True, True, True, False]
    """
    magnitude = values.abs().double()
    power_of_ten = 10 ** magnitude.log10().round()
    shortfall = power_of_ten - magnitude
    is_close = (shortfall <= 1) | ((shortfall <= 4) & (shortfall % 1 == 0))  # as 999.9 is, or 996 to 999
    is_nines = (magnitude == 9) | ((power_of_ten >= 100) & (shortfall > 0) & is_close)
    is_negative_power = (values <= -100) & (shortfall == 0)
    is_integer_limit = torch.isin(magnitude, magnitude.new_tensor(INTEGER_LIMITS))
    is_extreme = (distances > EXTREME_RATIO * limit) & (magnitude >= MIN_MAGNITUDE)
    return is_nines | is_negative_power | is_integer_limit | is_extreme


def small_sample_factor(features: Tensor) -> float:
    """A factor above 1 that loosens thresholds, since few rows show wide gaps and unequal variances by chance."""
    return 1 + 30 / len(features)


def _distinct_outliers(features: Tensor, is_outlier: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct values of the outliers, and the number of columns in which each is one."""
    columns = is_outlier.nonzero()[:, 1]
    values = features.new_empty(0)
    if len(columns):
        value_and_column = torch.stack([features[is_outlier], columns.to(features)])
        values = value_and_column.unique(dim=1)[0]
    return values.unique(return_counts=True)


def _statistics(features: Tensor) -> tuple[Tensor, ...]:
    """Each column's median, deviation, limit, and smallest and largest inlier, all (d,)."""
    leeway = small_sample_factor(features)
    ordered = features.T.contiguous().sort().values
    # Among the distinct values a sentinel counts once, however many cells hold it, so it cannot be their median.
    is_repeat = functional.pad(ordered[:, 1:] == ordered[:, :-1], (1, 0))
    distinct_median = _masked_median(ordered, ~is_repeat)
    distances = (ordered - distinct_median[:, None]).abs()
    farthest, positions = distances.masked_fill(is_repeat, 0).topk(min(MAX_SENTINELS + 1, len(features)))
    radius = _inlier_radius(ordered.gather(1, positions), farthest, leeway)
    is_inlier = distances <= radius[:, None]

    median = _masked_median(ordered, is_inlier)
    deviations = (ordered - median[:, None]).abs().masked_fill_(~is_inlier, 0).sort().values
    # Values that differ by rounding alone, as 0.3 and 0.1 + 0.2 do, are the same.
    differs = deviations > 1e-15 * median.abs()[:, None]
    deviation = _masked_median(deviations, differs)
    limit = (OUTLIER_RATIO * leeway * radius - (median - distinct_median).abs()).nan_to_num()
    smallest, largest = torch.where(is_inlier, ordered, median[:, None]).aminmax(dim=1)
    return median, deviation, limit, smallest, largest


def _inlier_radius(values: Tensor, distances: Tensor, leeway: float) -> Tensor:
    """(d,) how far the inliers go: the least distance beyond which every value is an outlier.

    Args:
        values: (d, k) each column's farthest distinct values, the farthest first.
        distances: (d, k) their distances from the column's middle.
        leeway: the `small_sample_factor`.
    """
    # Entry (column, i, j) says whether the i-th value is an outlier, supposing that the j-th is the farthest inlier.
    distance = distances[..., None]
    radius = leeway * distances[:, None]
    limit = OUTLIER_RATIO * radius
    is_outlier = (distance > limit) & look_like_sentinels(values[..., None], distance, limit)
    stands_alone = (distance > SINGLE_OUTLIER_RATIO * radius) & (distance >= MIN_MAGNITUDE)
    is_outlier[:, :1, 1:2] |= stands_alone[:, :1, 1:2]  # only the farthest value, against the second farthest
    is_farther = torch.ones_like(is_outlier).triu_(1)
    is_possible = (is_outlier | ~is_farther).all(1) & (distances > 0)
    return torch.where(is_possible, distances, distances[:, :1]).amin(1)


def _masked_median(ordered: Tensor, included: Tensor) -> Tensor:
    """(d,) the median of the included values in each sorted row of (d, n); 0 if there are none."""
    counts = included.cumsum(1)
    total = counts[:, -1:]
    middle = torch.searchsorted(counts, (total + 1) // 2)
    return ordered.gather(1, middle).masked_fill(total == 0, 0)[:, 0]
