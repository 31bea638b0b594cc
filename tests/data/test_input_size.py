import pytest
import timm
import torch
from timm.models._hub import save_for_hf
from torch.nn import functional

from cpal.data.backbone import Backbone, pretrained_network
from cpal.data.input_size import adapt_to_size
from cpal.errors import InputError
from cpal.learners.pretrained import Timm
from cpal.saved.predictor import load_model
from tests.released.format_1 import downgrade_model

PIXELS = torch.rand(2, 3, 40, 40, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def cropping_backbone(tmp_path_factory):
    """A network that takes any size without complaint, and cuts it into patches of 4."""
    folder = tmp_path_factory.mktemp("convnext")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        save_for_hf(timm.create_model("test_convnext"), str(folder), safe_serialization=True)
    return f"local-dir:{folder}"


@pytest.mark.parametrize(
    "name, size, enlarged",
    [
        ("test_vit", (8, 8), (16, 16)),
        ("test_vit", (40, 64), (48, 64)),
        ("test_vit", (48, 48), None),
        ("test_convnext", (28, 28), (32, 32)),
        ("test_convnext", (66, 62), (96, 64)),
        ("test_convnext", (64, 64), None),
        ("test_resnet", (30, 45), None),
        ("test_efficientnet", (29, 50), None),
    ],
)
def test_every_corner_counts(name, size, enlarged):
    network = timm.create_model(name, num_classes=0).eval()
    adapt_to_size(network, name, size, 3, whole_picture=True)
    images = torch.zeros(5, 3, *size)
    images[range(4), :, [0, 0, -1, -1], [0, -1, 0, -1]] = torch.nan
    assert network(images).isnan().any(1).tolist() == [True] * 4 + [False]
    assert network.enlarged_to == enlarged


def test_a_size_that_fits_gives_timms_own_features(backbone):
    plain = timm.create_model(backbone, pretrained=True, num_classes=0).eval()
    plain.set_input_size(img_size=(48, 48))
    larger = functional.interpolate(PIXELS, 48, mode="bicubic")
    assert torch.equal(pretrained_network(backbone, (48, 48)).eval()(larger), plain(larger))
    assert torch.equal(pretrained_network(backbone, (40, 40)).eval()(PIXELS), plain(larger))
    assert torch.equal(Timm(backbone)((3, 40, 40), 2).eval().body(PIXELS), plain(larger))
    assert Backbone(backbone, 48).fingerprint == Backbone(backbone, 48, whole_picture=False).fingerprint


def test_the_cache_keeps_cropped_features_apart(cropping_backbone):
    cropping, whole = (Backbone(cropping_backbone, 35, whole_picture=each) for each in (False, True))
    cropping.fit(PIXELS)
    assert torch.equal(whole.fit(PIXELS)[0], whole.transform(PIXELS, {}))


def test_a_size_that_cannot_work_is_refused_with_one_that_does():
    mixer = timm.create_model("mixer_s32_224", num_classes=0, img_size=224)
    with pytest.raises(InputError, match="only images of 224"):
        adapt_to_size(mixer, "mixer", (64, 64), 3, whole_picture=True)
    mixer.pretrained_cfg["fixed_input_size"] = False
    mixer.blocks = torch.nn.Identity()
    with pytest.raises(InputError, match="Use its own size, 224"):
        adapt_to_size(mixer, "mixer", (64, 64), 3, whole_picture=True)


@pytest.mark.parametrize("learner", ["logistic", "timm"])
def test_a_model_that_was_trained_without_the_edges_goes_on_without(run, photos, cropping_backbone, tmp_path, learner):
    node = "learner.network" if learner == "timm" else "features"
    own = ["learner.recipe.steps=2"] if learner == "timm" else ["features=dinov2", "features.size=40"]
    common = ["data=folder", f"data.root={photos}", "data.size=40", "trials=1", "budgets=[3]", "baselines=[]"]
    run(*common, f"learner={learner}", *own, f"{node}.name='{cropping_backbone}'", f"+{node}.whole_picture=false")
    path = tmp_path / "run" / "model.pt"
    files = sorted(photos.glob("*/00.png"))
    expected = load_model(path).outputs(files)
    downgrade_model(path)
    assert torch.equal(load_model(path).outputs(files), expected)
