import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from cpal.numerics.kernels import auto_eta, isolation, squared_distances


def points(n=200, dimensions=32):
    return torch.randn(n, dimensions, generator=torch.Generator().manual_seed(0))


def test_distances_survive_a_large_offset():
    x = points(40, 384) + 50
    x[1] = x[0]
    x[3] = x[2] + 1e-3
    distances = squared_distances(x)
    np.testing.assert_allclose(distances, cdist(x, x, "sqeuclidean"), rtol=1e-6)
    assert distances[0, 1] == 0 and not distances.diagonal().any()


def test_isolation_is_equations_8_and_9():
    sums = np.sort(cdist(points(), points(), "sqeuclidean"), axis=1)[:, 1:11].sum(1)
    np.testing.assert_allclose(isolation(squared_distances(points()), 10), sums / sums.max())


def test_auto_eta_gives_the_median_row_a_sum_of_a_tenth():
    distances = cdist(points(201), points(201), "sqeuclidean")
    sums = np.exp(-distances / auto_eta(torch.tensor(distances))).sum(1) - 1
    assert np.median(sums) == pytest.approx(0.1, rel=0.01)


def test_auto_eta_follows_the_scale():
    assert auto_eta(squared_distances(1000 * points())) == pytest.approx(
        1e6 * auto_eta(squared_distances(points())), 1e-3
    )


@pytest.mark.parametrize("burst", [2, 5, 30])
@pytest.mark.parametrize("noise", [0, 1e-4, 0.1])
def test_auto_eta_looks_past_bursts(burst, noise):
    bursts = points(40).repeat_interleave(burst, 0)
    bursts += noise * torch.randn(bursts.shape, generator=torch.Generator().manual_seed(1))
    assert 0.5 < auto_eta(squared_distances(bursts)) / auto_eta(squared_distances(points(40))) < 1.1


@pytest.mark.parametrize("x", [torch.zeros(5, 3), points(1), points(2), points(3)])
def test_auto_eta_is_positive_on_degenerate_pools(x):
    assert 0 < auto_eta(squared_distances(x)) < np.inf
