import numpy as np
import pytest
import torch
from scipy.cluster.hierarchy import linkage
from sklearn.datasets import load_digits
from torch.nn import functional

from cpal.numerics.cells import split, surroundings
from cpal.numerics.linkage import Linkage
from cpal.numerics.scenes import same_scenes


def folder(lengths, shake=0.2):
    """Shuffled frames of scenes from ten classes, and each frame's scene."""
    rng = torch.Generator().manual_seed(0)
    scenes = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    classes = torch.randn(10, 48, generator=rng)
    stills = classes[torch.arange(len(lengths)) % 10] + torch.randn(len(lengths), 48, generator=rng)
    frames = stills[scenes] + torch.as_tensor(shake) * torch.randn(len(scenes), 48, generator=rng)
    order = torch.randperm(len(scenes), generator=rng)
    return frames[order], scenes[order]


def twins(scenes, count):
    return {row for row in range(count, len(scenes)) if scenes[row] in scenes[:count]}


def test_the_links_are_those_of_single_linkage():
    points = functional.normalize(folder([1] * 30)[0])
    grown = Linkage.of(points, torch.tensor([4]), 29)
    assert sorted(grown.rows[0].tolist()) == [row for row in range(30) if row != 4]
    np.testing.assert_allclose(grown.links[0].sort().values, linkage(points, "single")[:, 2] ** 2, atol=1e-5)


@pytest.mark.parametrize("shake", [0, 0.2])
@pytest.mark.parametrize(
    "lengths", [[2] * 300, [10] * 100, [10] * 5 + [1] * 900, [400, 100, 60, 30] + [1] * 900, [700] + [1] * 200], ids=len
)
def test_every_frame_of_a_scene_is_found(lengths, shake):
    features, scenes = folder(lengths, shake)
    found = set(same_scenes(features, torch.arange(50)).tolist())
    expected = twins(scenes, 50)
    assert expected and expected <= found and len(found) <= 1.2 * len(expected) + 5
    assert min(found) >= 50


def test_clear_bursts_show_how_far_shaky_ones_reach():
    features, scenes = folder([10] * 150, torch.tensor([0.3, 0.3, 0.6]).repeat_interleave(500)[:, None])
    expected = twins(scenes, 60)
    assert len(expected - set(same_scenes(features, torch.arange(60)).tolist())) < 0.03 * len(expected)


def test_tight_classes_are_no_scenes():
    digits = torch.from_numpy(load_digits().data)
    assert len(same_scenes(digits, torch.arange(0, 1797, 9))) < 0.04 * 1797
    assert len(same_scenes(folder([1] * 800)[0], torch.arange(199))) == 0


def test_any_device_finds_the_same(device):
    features, _ = folder([100] + [5] * 30 + [1] * 200)
    found = same_scenes(features.to(device), torch.arange(20))
    assert found.device == device and torch.equal(found.cpu(), same_scenes(features, torch.arange(20)))


@pytest.mark.parametrize("n", [1, 2, 3, 9])
@pytest.mark.parametrize("count", [0, 1])
def test_a_tiny_folder_has_no_scenes(n, count):
    assert same_scenes(torch.eye(n), torch.arange(count)).tolist() == []


def test_cells_hold_each_row_once_and_are_surrounded_by_their_neighbours():
    points, _ = folder([1] * 200)
    cells = list(split(points, torch.arange(200), 30))
    assert torch.cat(cells).sort().values.tolist() == list(range(200)) and max(map(len, cells)) <= 30
    nearest = torch.cdist(points[cells[0]], points).argsort(1)[:, :3]
    assert set(surroundings(points, cells[0], 200, 3).tolist()) == {*nearest.flatten().tolist()} - {*cells[0].tolist()}
