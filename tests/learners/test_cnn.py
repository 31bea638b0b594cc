import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf

from cpal.data import digits
from cpal.errors import CpalError
from cpal.learners import Fit
from cpal.learners.cnn import Cnn
from cpal.learners.lenet import LeNet
from cpal.learners.recipe import Recipe, augment, channel_moments, cutmix, normalise, random_draws, tta_draws
from cpal.train import CONFIGS

STRONG = Recipe(steps=45, batch_size=16, muon_lr=0.02, flip=True, invert=True, shift=0.1, rotate=9, cutmix=0.5, views=3)


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.fixture(scope="module")
def scans():
    return digits()


def fit_of(scans, n, seed):
    return Fit(torch.arange(n), scans.labels[:n], seed)


@pytest.mark.parametrize(
    "name, side, kernel, pooled, hidden, classes, dropout",
    [
        ("yaleb", 32, 5, [(25, 14, 14), (65, 5, 5)], 400, 38, True),
        ("ar", 50, 7, [(15, 22, 22), (45, 8, 8)], 500, 100, True),
        ("caltech", 32, 5, [(30, 14, 14), (60, 5, 5)], 200, 30, False),
    ],
)
def test_networks_match_tables_2_to_4(name, side, kernel, pooled, hidden, classes, dropout):
    network = instantiate(OmegaConf.load(CONFIGS / "learner" / "network" / f"{name}.yaml"))((1, side, side), classes)
    x = torch.zeros(2, 1, side, side)
    assert [type(layer).__name__ for layer in network.body] == ["Conv2d", "ReLU", "AvgPool2d"] * 2 + [
        "Flatten",
        "Linear",
        "ReLU",
    ]
    assert network.body[0].kernel_size == network.body[3].kernel_size == (kernel, kernel)
    assert [network.body[:end](x).shape[1:] for end in (3, 6)] == pooled
    assert network.body(x).shape == (2, hidden) and network(x).shape == (2, classes)
    assert (network.head[0].p > 0) == dropout


@pytest.mark.parametrize(
    "options, floor", [({}, 0.75), ({"muon_lr": 0.02, "lr": 1e-9}, 0.5)], ids=["adamw", "muon alone"]
)
def test_a_network_learns(scans, device, options, floor):
    learner = Cnn(recipe=Recipe(steps=100, **options), device=str(device))
    [model] = learner.fit(scans.inputs, 11, [fit_of(scans, 200, 0)])
    prediction = model.predict(scans.inputs[200:])
    assert prediction.outputs.shape == (1597, 11) and prediction.embeddings.shape == (1597, 128)
    assert (prediction.outputs.argmax(1) == scans.labels[200:]).float().mean() > floor


def test_a_model_does_not_depend_on_its_companions(scans, device):
    learner = Cnn(LeNet(dropout=0.5), STRONG, str(device))
    state = torch.get_rng_state()
    fits = [fit_of(scans, 50, 0), fit_of(scans, 70, 0), fit_of(scans, 50, 1)]
    together = [model.predict(scans.inputs[:99]).outputs for model in learner.fit(scans.inputs, 10, fits)]
    for fit, outputs in zip(fits, together, strict=True):
        [alone] = learner.fit(scans.inputs, 10, [fit])
        assert torch.equal(alone.predict(scans.inputs[:99]).outputs, outputs)
    assert not torch.equal(together[0], together[2])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_cuda_graph_takes_the_same_steps_as_eager_code(scans, cuda, precision):
    outputs = []
    for graphs in (True, False):
        learner = Cnn(LeNet(dropout=0.5), STRONG, str(cuda), precision, cuda_graphs=graphs)
        [model] = learner.fit(scans.inputs, 10, [fit_of(scans, 50, 0)])
        outputs.append(model.predict(scans.inputs[:99]).outputs)
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=0)


def test_a_prediction_does_not_depend_on_the_other_items(scans):
    [model] = Cnn(LeNet(dropout=0.5), STRONG, "cpu").fit(scans.inputs, 10, [fit_of(scans, 50, 0)])
    many = model.predict(scans.inputs[:9]).outputs
    one = model.predict(scans.inputs[4:5]).outputs
    torch.testing.assert_close(one, many[4:5], atol=1e-5, rtol=0)


def test_divergence_is_an_error(scans):
    [model] = Cnn(recipe=Recipe(steps=20, lr=1e30)).fit(scans.inputs, 10, [fit_of(scans, 50, 0)])
    with pytest.raises(CpalError, match="diverged"):
        model.predict(scans.inputs[:5])


def test_the_default_recipe_leaves_images_alone():
    images = torch.rand(5, 3, 8, 8, generator=seeded())
    assert torch.equal(augment(images, Recipe(), random_draws(5, seeded())), images)


def test_the_second_view_is_the_mirror_image():
    images = torch.rand(5, 3, 8, 8, generator=seeded())
    assert torch.equal(augment(images, Recipe(flip=True), tta_draws(2)[1]), images.flip(3))


def test_local_contrast_removes_lighting():
    surface = 100 + 100 * torch.rand(1, 1, 32, 32, generator=seeded())
    images = torch.cat([surface, surface * torch.linspace(-1.5, 0, 32).exp()]).byte()
    even, lit = normalise(images, Recipe(normalise="local_contrast"), channel_moments([images])).flatten(1)
    assert torch.cosine_similarity(even, lit, dim=0) > 0.98


def test_cutmix_weighs_labels_by_area():
    images = torch.arange(200.0).remainder(2).view(-1, 1, 1, 1).expand(-1, 1, 10, 12)
    mixed, targets = cutmix(images, torch.eye(2).repeat(100, 1), 0.5, seeded())
    torch.testing.assert_close(mixed.mean((1, 2, 3)), targets[:, 1])
    assert 70 < (targets.amax(1) < 1).sum() < 130
