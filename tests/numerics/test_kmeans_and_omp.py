import numpy as np
import pytest
import torch
from sklearn.linear_model import orthogonal_mp
from torch.nn.functional import normalize

from cpal.numerics.kmeans import kmeans
from cpal.numerics.omp import sparse_codes


def seeded():
    return torch.Generator().manual_seed(0)


def test_kmeans_stops_at_a_fixed_point(device):
    points = torch.randn(300, 4, generator=seeded()).double().to(device)
    centres, clusters = kmeans(points, 7, seeded())
    assert torch.equal(clusters, torch.cdist(points, centres).argmin(1))
    torch.testing.assert_close(centres, torch.stack([points[clusters == i].mean(0) for i in range(7)]))


def test_kmeans_leaves_no_cluster_empty_among_copies():
    points = torch.eye(3).repeat(4, 1)
    assert kmeans(points, 9, seeded())[1].unique().tolist() == list(range(9))


@pytest.mark.parametrize("sparsity", [1, 5, 15])
def test_omp_agrees_with_scikit_learn(sparsity, device):
    atoms, signals = normalize(torch.randn(340, 20, generator=seeded()).double()).split([40, 300])
    expected = orthogonal_mp(atoms.T.numpy(), signals.T.numpy(), n_nonzero_coefs=sparsity).T
    np.testing.assert_allclose(sparse_codes(atoms.to(device), signals.to(device), sparsity).cpu(), expected, atol=1e-8)


def test_omp_stops_when_a_signal_is_explained():
    atoms = normalize(torch.randn(6, 10, generator=seeded()).double()).repeat(2, 1)
    signals = torch.stack([3 * atoms[2], torch.zeros(10), atoms[0] - atoms[4]])
    codes = sparse_codes(atoms, signals, 50)
    torch.testing.assert_close(codes @ atoms, signals)
    assert codes[:2].count_nonzero(1).tolist() == [1, 0]
