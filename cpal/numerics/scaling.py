"""Put the columns of a table on one scale. Pixels and embeddings are left as they are."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cpal.numerics.columns import WIDE, are_components, are_normalised, share_a_scale, without_outsized
from cpal.numerics.kernels import evenly
from cpal.numerics.sentinels import GAP, Bounds, Columns, slack
from cpal.numerics.tensors import least_precision

GLANCE = 1000
"""So many rows tell a table from pixels and embeddings."""
SAMPLE = 5000
"""So many rows give a table's statistics."""
KNEE = 3.0
"""Beyond about so many typical deviations, a standardised column grows only as a logarithm."""
TALLEST_FLAG = 3.0
"""A rare flag has a small standard deviation, and dividing by that would make its rows outliers."""
SENTINEL_FLAG = 2.0
"""As tall as a standardised flag that half the rows have."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """Replaces cells that lie far out and, if it has weights, centres and rescales the columns."""

    bounds: Bounds
    weights: Tensor | None = None
    """(d,) what each column is multiplied by."""
    knee: Tensor | None = None
    """The distance from the centre beyond which a heavy tail is drawn in."""
    flags: Tensor | None = None
    """Above 0 for a column that gets a second one, which has this height where the first had a sentinel."""

    def __call__(self, features: Tensor) -> Tensor:
        """(m, d or more) float32."""
        if self.weights is None:
            return (self.bounds.replace_far(features)[0] if self._has_far_cells(features) else features).float()
        features, sides = self.bounds.replace_far(features.double())
        offsets = features - self.bounds.centre
        if self.knee is not None:
            offsets.div_(self.knee).asinh_().mul_(self.knee)
        scaled = offsets.mul_(self.weights).float()
        if self.flags is None:
            return scaled
        flagged = self.flags > 0
        return torch.cat([scaled, sides[:, flagged] * self.flags[flagged].float()], dim=1)

    @staticmethod
    def restore(state: dict[str, Any]) -> "Scaling":
        """From what `dataclasses.asdict` made of one."""
        return replace(Scaling(**state), bounds=Bounds(**state["bounds"]))

    def _has_far_cells(self, features: Tensor) -> bool:
        """Most features have none, which their extremes show without a copy."""
        extremes = torch.stack([features.amin(0), features.amax(0)]) if len(features) else features
        return bool(((extremes - self.bounds.centre).abs() > self.bounds.limit).any())


def scalings(features: Tensor) -> list[Scaling]:
    """The scalings of (n, d) features for labels to choose from, the likeliest first.

    Features that already share a scale get a single one, which changes nothing but sentinels.
    """
    glance = features[evenly(len(features), GLANCE, features.device)]
    if _need_no_scaling(glance):
        glance = glance.float()
        edges = torch.stack([glance.amin(0), glance.amax(0)])
        widest = edges.diff(dim=0).max()
        limit = GAP * slack(glance) * torch.where(widest > 0, widest, torch.inf)
        return [Scaling(Bounds(glance.mean(0), limit.repeat(features.shape[1]), edges, codes=glance.new_empty(0)))]
    sample = _sample(features).double()
    columns = Columns.of(sample)
    spreads = _spreads(columns, sample)
    standard = _standardised(columns, sample)
    as_given = _with_spreads(spreads, spreads, columns)
    capped = without_outsized(spreads)
    kept = [as_given] if torch.equal(capped, spreads) else [_with_spreads(capped, spreads, columns), as_given]
    if are_components(as_given(sample)):
        return [*reversed(kept), standard]
    like_pixels = features.shape[1] >= WIDE and share_a_scale(kept[0](sample), most_drowned=0.25)
    return [*kept, standard] if like_pixels else [standard, *kept]


def _need_no_scaling(features: Tensor) -> bool:
    if least_precision(features) != torch.float32:
        return False
    if are_normalised(features):
        return True
    if not share_a_scale(features):
        return False
    # Sentinels in all columns alike leave the spreads even. Any that matter make their columns the widest.
    ranges = features.amax(0) - features.amin(0)
    widest = features[:, ranges.topk(min(8, len(ranges))).indices].double()
    return not Columns.of(widest).has_sentinels.any()


def _sample(features: Tensor) -> Tensor:
    """Evenly spaced rows, and others where those would miss a rare flag."""
    if len(features) <= SAMPLE:
        return features
    sample = features[evenly(len(features), SAMPLE, features.device)]
    differs = features != sample[0]
    missed = differs.any(0) & (sample == sample[0]).all(0)
    return torch.cat([sample, features[differs[:, missed].byte().argmax(0).unique()]])


def _spreads(columns: Columns, sample: Tensor) -> Tensor:
    """Standard deviations without the sentinels, taken in units in which squares cannot overflow."""
    bounded = Scaling(columns.bounds, _ratio(1, columns.bounds.limit))(sample)
    return bounded.std(0, correction=0) * columns.bounds.limit * (columns.deviation > 0)


def _standardised(columns: Columns, sample: Tensor) -> Scaling:
    """Every column at a standard deviation of about 1, with its tails drawn in."""
    knee = KNEE * torch.where(columns.deviation > 0, columns.deviation, 1)
    softened = Scaling(columns.bounds, _ratio(1, columns.deviation), knee)
    spreads = softened(sample).clamp_(-3 * KNEE, 3 * KNEE).std(0, correction=0).clamp_(min=1 / TALLEST_FLAG)
    weights = _ratio(1, spreads * columns.deviation)
    return replace(softened, weights=weights, flags=SENTINEL_FLAG * columns.has_sentinels)


def _with_spreads(wanted: Tensor, spreads: Tensor, columns: Columns) -> Scaling:
    """The columns' spreads in the wanted proportions, the widest at 1."""
    wanted = _ratio(wanted, wanted.max())
    flags = SENTINEL_FLAG * wanted * columns.has_sentinels
    return Scaling(columns.bounds, _ratio(wanted, spreads), flags=flags)


def _ratio(numerator: Tensor | float, denominator: Tensor) -> Tensor:
    """0 where the denominator is: a constant column says nothing."""
    return torch.where(denominator > 0, numerator / denominator, 0)
