"""Put the columns of a table on one scale. Pixels and embeddings are left as they are."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cpal.numerics.kernels import evenly_spaced_rows
from cpal.numerics.scale_checks import MANY_COLUMNS, are_normalised, cap_outsized, look_like_pca_scores, share_a_scale
from cpal.numerics.sentinels import OUTLIER_RATIO, Bounds, ColumnStatistics, small_sample_factor
from cpal.numerics.tensors import least_precision

CHECKED_ROWS = 1000
"""The number of rows that decide whether features need scaling at all."""
STATISTICS_ROWS = 5000
"""The number of rows from which a table's statistics are estimated."""
LINEAR_DEVIATIONS = 3.0
"""A standardised column is linear up to about this many typical deviations from its median, and logarithmic beyond."""
MAX_BINARY_HEIGHT = 3.0
"""The most that a 0/1 column is scaled up. Dividing a rare one by its standard deviation would make outliers."""
INDICATOR_HEIGHT = 2.0
"""The value that marks a sentinel in an indicator column: that of a standardised 0/1 column with half its rows set."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """Replaces outliers and sentinels and, if it has weights, centres and rescales the columns."""

    bounds: Bounds
    weights: Tensor | None = None
    """(d,) what each column is multiplied by."""
    knee: Tensor | None = None
    """(d,) the distance from the centre beyond which `asinh` compresses a column's tails."""
    flags: Tensor | None = None
    """(d,) above 0 for a column that gets an indicator column, which has this height where the first had a sentinel."""

    def __call__(self, features: Tensor) -> Tensor:
        """(m, d + indicator columns) float32, from (m, d) features."""
        if self.weights is None:
            if self._has_outliers(features):
                features, _ = self.bounds.replace_outliers(features)
            return features.float()
        features, outlier_signs = self.bounds.replace_outliers(features.double())
        offsets = features - self.bounds.centre
        if self.knee is not None:
            offsets.div_(self.knee).asinh_().mul_(self.knee)
        scaled = offsets.mul_(self.weights).float()
        if self.flags is None:
            return scaled
        has_indicator = self.flags > 0
        indicators = outlier_signs[:, has_indicator] * self.flags[has_indicator].float()
        return torch.cat([scaled, indicators], dim=1)

    @staticmethod
    def restore(state: dict[str, Any]) -> Scaling:
        """The inverse of `dataclasses.asdict`."""
        return replace(Scaling(**state), bounds=Bounds(**state["bounds"]))

    def _has_outliers(self, features: Tensor) -> bool:
        """Most features have none, which their extremes show without a copy."""
        if not len(features):
            return False
        extremes = torch.stack([features.amin(0), features.amax(0)])
        return bool(((extremes - self.bounds.centre).abs() > self.bounds.limit).any())


def scalings(features: Tensor) -> list[Scaling]:
    """The candidate scalings of (n, d) features, the likeliest first. A learner chooses among them by its labels.

    Features that already share a scale get a single one, which changes nothing but sentinels. A table gets one that
    standardises its columns, one that keeps their proportions, and, if some are outsized, one that caps those.
    """
    checked = features[evenly_spaced_rows(len(features), CHECKED_ROWS, features.device)]
    if _need_no_scaling(checked):
        return [_outliers_only(checked.float())]

    sample = _sample(features).double()
    columns = ColumnStatistics.of(sample)
    stds = _stds(columns, sample)
    standardised = _standardised(columns, sample)
    as_given = _with_stds(stds, stds, columns)
    proportional = [as_given]
    capped = cap_outsized(stds)
    if not torch.equal(capped, stds):
        proportional.insert(0, _with_stds(capped, stds, columns))

    if look_like_pca_scores(as_given(sample)):
        return [*reversed(proportional), standardised]
    if features.shape[1] >= MANY_COLUMNS and share_a_scale(proportional[0](sample), max_dominated=0.25):
        return [*proportional, standardised]
    return [standardised, *proportional]


def _need_no_scaling(features: Tensor) -> bool:
    if least_precision(features) != torch.float32:
        return False
    if are_normalised(features):
        return True
    if not share_a_scale(features):
        return False
    # Sentinels in all columns alike leave the variances even. Any that matter give their columns the widest ranges.
    ranges = features.amax(0) - features.amin(0)
    widest = ranges.topk(min(8, len(ranges))).indices
    return not ColumnStatistics.of(features[:, widest].double()).has_sentinels.any()


def _outliers_only(sample: Tensor) -> Scaling:
    """A scaling that changes only values far beyond the widest range of any column."""
    edges = torch.stack([sample.amin(0), sample.amax(0)])
    widest = edges.diff(dim=0).max()
    limit = OUTLIER_RATIO * small_sample_factor(sample) * torch.where(widest > 0, widest, torch.inf)
    return Scaling(Bounds(sample.mean(0), limit.repeat(sample.shape[1]), edges, codes=sample.new_empty(0)))


def _sample(features: Tensor) -> Tensor:
    """Evenly spaced rows, and one more for each column that varies but would be constant in those."""
    if len(features) <= STATISTICS_ROWS:
        return features
    sample = features[evenly_spaced_rows(len(features), STATISTICS_ROWS, features.device)]
    differs = features != sample[0]
    is_missed = differs.any(0) & (sample == sample[0]).all(0)
    extra_rows = differs[:, is_missed].byte().argmax(0).unique()
    return torch.cat([sample, features[extra_rows]])


def _stds(columns: ColumnStatistics, sample: Tensor) -> Tensor:
    """(d,) standard deviations without the sentinels, taken in units in which squares cannot overflow."""
    bounded = Scaling(columns.bounds, _safe_divide(1, columns.bounds.limit))(sample)
    varies = columns.deviation > 0
    return bounded.std(0, correction=0) * columns.bounds.limit * varies


def _standardised(columns: ColumnStatistics, sample: Tensor) -> Scaling:
    """Every column at a standard deviation of about 1, with its tails compressed."""
    knee = LINEAR_DEVIATIONS * torch.where(columns.deviation > 0, columns.deviation, 1)
    compressed = Scaling(columns.bounds, _safe_divide(1, columns.deviation), knee)
    clipped = compressed(sample).clamp_(-3 * LINEAR_DEVIATIONS, 3 * LINEAR_DEVIATIONS)
    stds = clipped.std(0, correction=0).clamp_(min=1 / MAX_BINARY_HEIGHT)
    weights = _safe_divide(1, stds * columns.deviation)
    return replace(compressed, weights=weights, flags=INDICATOR_HEIGHT * columns.has_sentinels)


def _with_stds(wanted: Tensor, stds: Tensor, columns: ColumnStatistics) -> Scaling:
    """Brings the columns' (d,) standard deviations to the wanted proportions, the largest at 1."""
    wanted = _safe_divide(wanted, wanted.max())
    flags = INDICATOR_HEIGHT * wanted * columns.has_sentinels
    return Scaling(columns.bounds, _safe_divide(wanted, stds), flags=flags)


def _safe_divide(numerator: Tensor | float, denominator: Tensor) -> Tensor:
    """The quotient, or 0 where the denominator is 0, so that a constant column gets no weight."""
    return torch.where(denominator > 0, numerator / denominator, 0)
