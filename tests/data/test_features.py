import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from cpal.data.features import RandomFaces, SiftPyramid
from cpal.data.sift import dense_sift, pyramid_codes
from cpal.numerics.feature_maps import principal_axes


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def test_randomfaces_keep_angles():
    images = noise(6, 1, 30, 30) - 0.5
    features, _ = RandomFaces(2000).fit(images)
    units = torch.nn.functional.normalize(images.flatten(1))
    torch.testing.assert_close(features @ features.T, units @ units.T, atol=0.08, rtol=0)


def test_sift_agrees_with_a_pixel_by_pixel_histogram():
    image = noise(16, 16).numpy()
    down, across = np.gradient(image)
    turn = np.arctan2(down, across) / (np.pi / 4)
    histogram = np.zeros((4, 4, 8))
    for row, column, bin_, y, x in np.ndindex(4, 4, 8, 16, 16):
        gaps = abs(y - 4 * row - 1.5) / 4, abs(x - 4 * column - 1.5) / 4, abs((turn[y, x] - bin_ + 4) % 8 - 4)
        histogram[row, column, bin_] += np.hypot(down[y, x], across[y, x]) * np.prod([max(0, 1 - gap) for gap in gaps])
    clipped = np.minimum(histogram / np.linalg.norm(histogram), 0.2).ravel()
    np.testing.assert_allclose(
        dense_sift(torch.tensor(image)[None], 6)[0, 0, 0], clipped / np.linalg.norm(clipped), atol=1e-5
    )


def test_sift_ignores_contrast_but_leaves_flat_patches_small():
    image = noise(1, 30, 30)
    torch.testing.assert_close(dense_sift(image, 4), dense_sift(image / 2, 4))
    assert dense_sift(image / 1000, 4).norm(dim=3).max() < 0.2


def test_the_pyramid_keeps_where_a_word_was():
    words = 3 * torch.eye(2)
    descriptors = words[0].repeat(1, 4, 4, 1)
    descriptors[0, 0, 3] = words[1]
    regions = pyramid_codes(descriptors, words).view(21, 2)[:, 1].round()
    assert regions.nonzero()[:, 0].tolist() == [0, 1 + 1, 5 + 3]


def test_pca_agrees_with_scikit_learn_and_stops_at_the_rank():
    centred = noise(12, 40) - noise(12, 40).mean(0)
    components = principal_axes(centred, 3000)[1]
    assert components.shape == (40, 11)
    np.testing.assert_allclose(abs(PCA(11).fit(centred).components_ @ components.numpy()), np.eye(11), atol=1e-3)


@pytest.mark.parametrize("extractor", [RandomFaces(16), SiftPyramid(words=8)])
def test_new_images_get_the_same_features(extractor):
    images = (255 * noise(10, 3, 40, 40)).byte()
    features, fitted = extractor.fit(images)
    torch.testing.assert_close(extractor.transform(images[3:5], fitted), features[3:5], atol=1e-5, rtol=0)
    assert torch.equal(extractor.fit(images)[0], features)
