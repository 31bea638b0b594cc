"""Ways to see fixed features, found without labels: as they are, or with their largest variations damped."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cpal.numerics.kernels import evenly
from cpal.numerics.scaling import Scaling, scalings

MOST_AXES = 1024


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Scales and centres features, damps some axes, and puts the result on the unit sphere."""

    mean: Tensor
    lift: Tensor
    """A constant extra coordinate. With few features, an item's direction alone would lose too much of it."""
    axes: Tensor | None = None
    """(d + 1, k) orthonormal."""
    damping: Tensor | None = None
    """(k,) the share of each axis that is taken away."""
    scaling: Scaling | None = None

    @staticmethod
    def of(features: Tensor, scaling: Scaling | None = None) -> "FeatureMap":
        """The plain view of (n, d) features, by default in their likeliest scaling."""
        scaling = scaling or scalings(features)[0]
        features = scaling(features)
        mean = features.mean(0, dtype=torch.float64).to(features)
        radii = (features - mean).norm(dim=1)
        if (radii == radii.median()).float().mean() > 0.25:  # copies of one row, which must not set the scale alone
            radii = radii.unique()
        radius = radii.median().clamp(min=1e-30)
        return FeatureMap(mean, radius * 2 / features.shape[1], scaling=scaling)

    @staticmethod
    def restore(state: dict[str, Any]) -> "FeatureMap":
        """From what `dataclasses.asdict` made of one."""
        scaling = Scaling.restore(state["scaling"]) if state.get("scaling") else None
        return replace(FeatureMap(**state), scaling=scaling)

    def __call__(self, features: Tensor) -> Tensor:
        """(m, d + 1) float32, with a further column for each one that has sentinels."""
        return self.project(self.scaled(features))

    def scaled(self, features: Tensor) -> Tensor:
        """The first step alone. Only after it can rows be averaged."""
        return self.scaling(features) if self.scaling else features.float()

    def project(self, scaled: Tensor) -> Tensor:
        """The other steps."""
        lifted = torch.cat([scaled - self.mean, self.lift.expand(len(scaled), 1)], dim=1)
        points = functional.normalize(lifted, eps=1e-30).float()
        if self.axes is None or self.damping is None:
            return points
        return functional.normalize(torch.addmm(points, points @ self.axes * self.damping, self.axes.T, alpha=-1))

    def whitened(self, features: Tensor, floors: Sequence[float]) -> list["FeatureMap"]:
        """For each floor, a view that evens out the variances above that multiple of their mean."""
        points = self(features)[:, :-1]
        points = points[evenly(len(points), 2 * MOST_AXES, points.device)] if points.shape[1] > 2048 else points
        variances, axes = principal_axes(points, MOST_AXES)
        mean = 1 / min(points.shape[1], MOST_AXES)
        axes = torch.cat([axes, axes.new_zeros(1, axes.shape[1])])
        variances = variances / len(points)
        return [replace(self, axes=axes, damping=1 - (1 + variances / (floor * mean)).rsqrt()) for floor in floors]


def principal_axes(centred: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The largest sums of squares along (d, k) orthonormal axes, and those axes; k is at most the rank."""
    wide = centred.shape[1] > len(centred)
    sums, vectors = torch.linalg.eigh((centred @ centred.T if wide else centred.T @ centred).double())
    kept = (sums > 1e-6 * sums[-1]).nonzero()[:, 0].flip(0)[:most]
    axes = centred.T @ (vectors[:, kept] * sums[kept].rsqrt()).float() if wide else vectors[:, kept].float()
    return sums[kept].float(), axes
