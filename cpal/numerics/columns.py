"""Whether the columns of some features share a scale, judged without labels."""

from torch import Tensor

from cpal.numerics.sentinels import slack

LAYER = 256
"""So many columns like a ReLU's are a network's layer, whose units differ more than pixels do."""
UNIT_JUMP = 8.0
"""Between the spreads of columns in different units. Those of pixels and embeddings have no such gaps."""
WIDE = 48
"""From so many columns on, some may vary far less than the rest, as the pixels in a picture's corners do."""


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

    >>> import torch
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
