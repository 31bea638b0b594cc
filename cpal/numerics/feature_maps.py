"""Feature maps that are fitted without labels: they centre and normalise fixed features, and may whiten them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cpal.numerics.kernels import evenly_spaced_rows
from cpal.numerics.scaling import Scaling, scalings

MAX_AXES = 1024
"""The most principal axes that are whitened."""
MAX_EIGH_SIZE = 2 * MAX_AXES
"""With more columns than this, the principal axes come from this many rows, which bounds the eigenproblem."""
MAX_COPIES_SHARE = 0.25
"""If a larger share of the rows has exactly the median radius, they are taken for copies of one row."""
SAMPLED_ROWS = 5000


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Scales and centres features, puts them on the unit sphere, and may shrink their principal axes."""

    mean: Tensor
    """(d,) of the scaled features."""
    lift: Tensor
    """A constant extra coordinate. It keeps some of an item's norm, which matters when there are few features."""
    axes: Tensor | None = None
    """(d + 1, k) orthonormal principal axes."""
    damping: Tensor | None = None
    """(k,) the share of the component along each axis that is taken away."""
    scaling: Scaling | None = None

    @staticmethod
    def of(features: Tensor, scaling: Scaling | None = None) -> FeatureMap:
        """Fit a map without whitening to (n, d) features, by default in their likeliest scaling."""
        scaling = scaling or scalings(features)[0]
        features = scaling(features)
        mean = features.mean(0, dtype=torch.float64).to(features)
        radii = (features - mean).norm(dim=1)
        if (radii == radii.median()).float().mean() > MAX_COPIES_SHARE:
            radii = radii.unique()  # so that copies of one row do not set the scale alone
        radius = radii.median().clamp(min=1e-30)
        return FeatureMap(mean, lift=radius * 2 / features.shape[1], scaling=scaling)

    @staticmethod
    def restore(state: dict[str, Any]) -> FeatureMap:
        """The inverse of `dataclasses.asdict`."""
        scaling = Scaling.restore(state["scaling"]) if state.get("scaling") else None
        return replace(FeatureMap(**state), scaling=scaling)

    def __call__(self, features: Tensor) -> Tensor:
        """(m, d + 1) float32 points of unit length, where d includes the scaling's indicator columns."""
        return self.project(self.scaled(features))

    def scaled(self, features: Tensor) -> Tensor:
        """Apply the scaling alone. It removes sentinels, so only its rows can be averaged."""
        return self.scaling(features) if self.scaling else features.float()

    def project(self, scaled: Tensor) -> Tensor:
        """Centre, normalise and whiten (m, d) features that are already scaled."""
        lifted = torch.cat([scaled - self.mean, self.lift.expand(len(scaled), 1)], dim=1)
        points = functional.normalize(lifted, eps=1e-30).float()
        if self.axes is None or self.damping is None:
            return points
        points = torch.addmm(points, points @ self.axes * self.damping, self.axes.T, alpha=-1)
        return functional.normalize(points)

    def whitened(self, features: Tensor, floors: Sequence[float]) -> list[FeatureMap]:
        """For each floor, a copy of this map that evens out the variances above that multiple of the mean variance."""
        points = self(features)[:, :-1]  # without the constant coordinate
        if points.shape[1] > MAX_EIGH_SIZE:
            points = points[evenly_spaced_rows(len(points), MAX_EIGH_SIZE, points.device)]
        sums_of_squares, axes = principal_axes(points, MAX_AXES)
        variances = sums_of_squares / len(points)
        mean_variance = 1 / min(points.shape[1], MAX_AXES)  # the points have unit length
        axes = torch.cat([axes, axes.new_zeros(1, axes.shape[1])])
        maps = []
        for floor in floors:
            kept = (1 + variances / (floor * mean_variance)).rsqrt()
            maps.append(replace(self, axes=axes, damping=1 - kept))
        return maps


def sampled_maps(features: Tensor, floors: Sequence[float]) -> list[FeatureMap]:
    """The plain map and a whitened one for each floor, all fitted to evenly spaced rows of (n, d) features."""
    sample = features[evenly_spaced_rows(len(features), SAMPLED_ROWS, features.device)]
    plain = FeatureMap.of(sample)
    return [plain, *plain.whitened(sample, floors)]


def principal_axes(centred: Tensor, max_axes: int) -> tuple[Tensor, Tensor]:
    """PCA of (n, d) centred rows, by the eigenvectors of the smaller of their two Gram matrices.

    Returns:
        The (k,) sums of squares along the leading axes, the largest first, and those (d, k) orthonormal axes.
        k is at most the rank.
    """
    is_wide = centred.shape[1] > len(centred)
    gram = (centred @ centred.T if is_wide else centred.T @ centred).double()
    eigenvalues, eigenvectors = torch.linalg.eigh(gram)
    is_nonzero = eigenvalues > 1e-6 * eigenvalues[-1]
    kept = is_nonzero.nonzero()[:, 0].flip(0)[:max_axes]
    if is_wide:
        axes = centred.T @ (eigenvectors[:, kept] * eigenvalues[kept].rsqrt()).float()
    else:
        axes = eigenvectors[:, kept].float()
    return eigenvalues[kept].float(), axes
