"""Find the rows that show the same scenes as some others: their copies, and the other frames of their bursts."""

import torch
from torch import Tensor

from cpal.numerics.feature_maps import SAMPLED_ROWS, FeatureMap, sampled_maps
from cpal.numerics.kernels import evenly_spaced_rows
from cpal.numerics.linkage import Linkage
from cpal.numerics.modes import default_modes
from cpal.numerics.neighbours import nearest_neighbours
from cpal.numerics.tensors import generator, row_blocks

WHITENING_FLOORS = (10.0, 0.3)
"""Strong whitening removes what a class shares, and leaves what frames share. But it removes a long burst's too."""
CROWD_SIZE = 16
CROWD_RADIUS = 0.25
"""A row is in a crowd if so many lie within this share of the squared distance that the loneliest tenth needs."""
STEPS = 64
"""The most frames that are linked one by one."""
COMMON_SHARE = 0.1
"""If so many of the rows lie in clear bursts, unclear ones are expected too."""
REACH = 0.75
"""How far an unclear burst's links may reach into the usual gap around a clear one."""
THINNING = 4
"""A longer burst is sought in ever smaller samples of the rows, each so many times smaller than the last."""
MIN_SAMPLED_FRAMES = 6
LONGEST_SAMPLED_LINK = 0.5
"""In squared distance. A tight class is isolated too, but wider."""
SAMPLED_GAP = 2.0
"""The link out of a long burst must be so many times its longest. A tight class ends in a smaller gap."""


@default_modes
def same_scenes(features: Tensor, rows: Tensor) -> Tensor:
    """The other rows that show the same scene as one of `rows`. In doubt, it returns too many.

    A scene is a group of items that lie much closer to each other than to anything else.

    Args:
        features: (n, d) of all items, on a device that has float64.
        rows: (m,) such as a calibration sample.

    Returns:
        Row numbers in rising order, without `rows`, on the features' device.

    Example:
        >>> rng = torch.Generator().manual_seed(0)
        >>> frames = torch.randn(100, 16, generator=rng).repeat_interleave(3, 0)
        >>> same_scenes(frames + torch.randn(300, 16, generator=rng) / 20, torch.tensor([0, 10]))
        tensor([ 1,  2,  9, 11])
    """
    rows = rows.to(features.device)
    if not len(rows) or len(features) < 2:
        return rows[:0]
    _, lightly_whitened, strongly_whitened = sampled_maps(_uncrowded_sample(features), WHITENING_FLOORS)
    is_found = _in_long_bursts(_points(lightly_whitened, features), rows)
    is_found[_short_bursts(_points(strongly_whitened, features), rows)] = True
    is_found[rows] = False
    return is_found.nonzero()[:, 0]


def _uncrowded_sample(features: Tensor) -> Tensor:
    """Some of the (n, d) features, without long bursts: centring and whitening on those would pull them apart."""
    sample = features[evenly_spaced_rows(len(features), SAMPLED_ROWS, features.device)]
    centred = sample - sample.mean(0)
    distances, _ = nearest_neighbours(centred, centred, CROWD_SIZE)
    room = distances[:, -1]
    return sample[room >= CROWD_RADIUS * room.quantile(0.9)]


def _points(feature_map: FeatureMap, features: Tensor) -> Tensor:
    """`feature_map(features)`, without its temporary copies of all rows."""
    points = features.new_empty(len(features), feature_map(features[:1]).shape[1], dtype=torch.float32)
    for block in row_blocks(*features.shape):
        points[block] = feature_map(features[block])
    return points


def _short_bursts(points: Tensor, rows: Tensor) -> Tensor:
    """The rows of (n, d) points that are linked to one of `rows`, some of them several times."""
    grown = Linkage.of(points, rows, STEPS)
    sizes = grown.group_sizes()
    is_clear = sizes >= 2  # pairs arise by chance
    if is_clear.float().mean() >= COMMON_SHARE:
        # A shaky burst, or one among similar scenes, ends in no gap. The clear ones show how far it may reach.
        inner, outer = grown.gaps(sizes)
        longest_link = inner[is_clear].median().lerp(outer[is_clear].median(), REACH)
        in_reach = (grown.links.cummax(1).values <= longest_link).sum(1)
        sizes = sizes.maximum(in_reach.minimum(2 * sizes[is_clear].median()))
    return grown.rows[grown.within(sizes)]


def _in_long_bursts(points: Tensor, rows: Tensor) -> Tensor:
    """(n,) bool: which of the (n, d) points lie in a ball around a long burst that holds one of `rows`."""
    is_found = points.new_zeros(len(points), dtype=torch.bool)
    shuffled = torch.randperm(len(points), generator=generator(0, "scenes")).to(points.device)
    count = len(points) // THINNING
    while count > 2 * MIN_SAMPLED_FRAMES:
        centres, radii = _balls(points, Linkage.of(points, rows, STEPS, among=shuffled[:count]))
        # For a point of unit length, lying in a ball is a bound on its product with the centre.
        least_products = (1 + centres.square().sum(1) - radii) / 2
        for block in row_blocks(len(points), len(centres)):
            is_found[block] |= (points[block] @ centres.T >= least_products).any(1)
        count //= THINNING
    return is_found


def _balls(points: Tensor, grown: Linkage) -> tuple[Tensor, Tensor]:
    """(bursts, d) centres and (bursts,) squared radii, which hold the frames that the sample lacks too."""
    sizes = grown.group_sizes(LONGEST_SAMPLED_LINK, SAMPLED_GAP)
    inner, outer = grown.gaps(sizes)
    bursts = (sizes >= MIN_SAMPLED_FRAMES).nonzero()[:, 0].tolist()
    centres = points.new_empty(len(bursts), points.shape[1])
    radii = points.new_empty(len(bursts))
    for index, burst in enumerate(bursts):
        frames = points[grown.rows[burst, : int(sizes[burst])]]
        centres[index] = frames.mean(0)
        radii[index] = (frames - centres[index]).square().sum(1).max() + (outer[burst] - inner[burst]) / 2
    return centres, radii
