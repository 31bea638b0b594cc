"""Tell, without labels, whether features need scaling: a table's columns do, and pixels and embeddings do not."""

from torch import Tensor

from cpal.numerics.sentinels import small_sample_factor

MANY_COLUMNS = 48
"""From this many columns on, some may vary far less than the rest, as the pixels in a picture's corners do."""
MIN_RELU_COLUMNS = 256
"""This many ReLU-like columns are taken for a network's activations, whose variances differ more than pixels' do."""
MIN_RELU_SHARE = 0.75
"""The share of all columns that must be ReLU-like for that."""
MAX_STD_RATIO = 2
"""Among few columns that share a scale, the largest standard deviation over the smallest."""
MAX_KURTOSIS = 10
"""Among few columns that share a scale, none has heavier tails than this."""
SPARSE_KURTOSIS = 25
"""A column with this kurtosis varies in few rows, which explains a small variance."""
DIFFERENT_UNITS_RATIO = 8.0
"""Standard deviations this far apart suggest different units. Those of pixels and embeddings have no such gaps."""
OUTSIZED_RATIO = 4
"""A minority of columns is outsized if their standard deviations are this many times those of all the rest."""


def share_a_scale(features: Tensor, max_dominated: float = 0.0) -> bool:
    """Whether (n, d) features look like pixels or embeddings, whose distances mean something as they are.

    Few columns must have similar standard deviations and light tails. Among many, the variance must be spread
    over a good part of them.

    Args:
        features: (n, d)
        max_dominated: the share of columns that may be dominated: they vary in many rows, but so much less than the
            rest that they hardly count in a distance.
    """
    squares = (features - features[0]).float()
    squares = squares.sub_(squares.mean(0)).square_()
    variances = squares.mean(0)
    if not 1e-24 < variances.max() < 1e24:  # or squared distances would not fit single precision
        return False
    varies = variances > 0
    kurtosis = squares.div_(variances).square_().mean(0)[varies]
    variances = variances[varies] / variances.max()
    leeway = small_sample_factor(features)

    if features.shape[1] < MANY_COLUMNS or len(variances) < MANY_COLUMNS / 2:
        std_ratio = variances.min().rsqrt()
        return bool(std_ratio <= MAX_STD_RATIO * leeway and kurtosis.max() <= MAX_KURTOSIS)
    if _have_mixed_units(features[:, varies], variances.sqrt()):
        return False

    # Weighted by itself, the mean variance is that of the columns which hold most of it.
    leading_variance = variances.square().sum() / variances.sum()
    varies_in_many_rows = kurtosis < min(SPARSE_KURTOSIS, len(features) / 10)
    is_dominated = (variances < leading_variance / DIFFERENT_UNITS_RATIO**2) & varies_in_many_rows
    participation = variances.mean() * leeway / leading_variance  # the share of columns that hold the variance
    min_participation = 1 / 4
    if participation >= min_participation and not is_dominated.any():
        return True

    is_relu = _look_like_relu(features[:, varies])
    if len(variances) >= MIN_RELU_COLUMNS and is_relu.float().mean() > MIN_RELU_SHARE:
        min_participation = 1 / 16
    dominated_share = (is_dominated & ~is_relu).float().mean()
    return bool(participation >= min_participation and dominated_share <= max_dominated)


def _have_mixed_units(features: Tensor, stds: Tensor) -> bool:
    """Whether a wide gap in the (d,) standard deviations splits off a tenth of the columns, or a 0/1 column."""
    stds, order = stds.sort()
    gaps = (stds[1:] > DIFFERENT_UNITS_RATIO * stds[:-1]).nonzero()[:, 0]
    if not len(gaps):
        return False
    narrow, wide = features[:, order].tensor_split([int(gaps[-1]) + 1], dim=1)
    if narrow.shape[1] >= len(stds) / 10:
        return True
    has_binary_column = ((narrow == 0) | (narrow == 1)).all(0).any()
    # A picture's corner can look binary, but then most other pixels are at their darkest more than once too.
    repeats_its_minimum = (wide == wide.amin(0)).sum(0) > 1
    like_pixels = repeats_its_minimum.float().mean() > 0.5
    return bool(has_binary_column & ~like_pixels)


def _look_like_relu(features: Tensor) -> Tensor:
    """(d,) whether a column is like a ReLU's output: often at its minimum, and otherwise continuous."""
    often_at_minimum = (features == features.amin(0)).sum(0) > len(features) / 3
    has_unique_maximum = (features == features.amax(0)).sum(0) == 1
    return often_at_minimum & has_unique_maximum


def are_normalised(features: Tensor) -> bool:
    """Whether all rows have unit length, or all have unit variance, within 1%."""
    lengths = features.norm(dim=1)
    usual_lengths = (1, features.shape[1] ** 0.5)
    return any(((lengths / usual - 1).abs() < 0.01).all() for usual in usual_lengths)


def cap_outsized(stds: Tensor) -> Tensor:
    """(d,) standard deviations, with an outsized minority brought down to the largest of the rest.

    >>> import torch
    >>> cap_outsized(torch.tensor([2.0, 900.0, 1.0, 3.0, 50.0])).tolist()
    [2.0, 3.0, 1.0, 3.0, 3.0]
    """
    descending = stds[stds > 0].sort(descending=True).values
    minority = (len(descending) - 1) // 2
    is_before_gap = descending[:-1] > OUTSIZED_RATIO * descending[1:]
    gaps = is_before_gap[:minority].nonzero()[:, 0]
    if not len(gaps):
        return stds
    return stds.clamp(max=descending[gaps[-1] + 1])


def look_like_pca_scores(features: Tensor) -> bool:
    """Whether (n, d) features are uncorrelated, with standard deviations that fall gently from first to last."""
    leading = features[:, :100]
    stds = leading.std(0, correction=0)
    if len(stds) < 8:  # so few may fall by chance
        return False
    falls_gently = 0 < stds[0] <= 30 * stds.median()
    if not falls_gently:
        return False
    pairs = len(stds) * (len(stds) - 1) / 2
    falling_share = (stds[:, None] > stds).triu().sum() / pairs
    mean_squared_correlation = leading.T.corrcoef().nan_to_num().triu(1).square().sum() / pairs
    max_correlation = 0.005 + 2 / len(features)  # independent columns have about 1 / n
    return bool(falling_share >= 0.9 and mean_squared_correlation <= max_correlation)
