"""cpal's own LightningModules, under a plain Trainer."""

import pickle
from copy import deepcopy

import lightning
import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms.v2 import functional as transforms

from cpal.dataset_items.randomness import fixed_randomness
from cpal.errors import InputError
from cpal.learners import Fit
from cpal.learners.cnn import Cnn
from cpal.learners.lenet import LeNet
from cpal.learners.lightning_process import quiet_lightning
from cpal.learners.muon_adamw import MuonAdamW
from cpal.learners.recipe import Recipe, channel_moments, one_cycle
from cpal.learners.recipe_module import RecipeModule
from cpal.learners.resnet import SmallResNet, crop_and_mirror, random_crop_and_mirror
from cpal.learners.training_run import TrainingRun
from cpal.numerics.cores import one_thread_each
from cpal.numerics.devices import CPU
from cpal.train import CONFIGS

pytestmark = pytest.mark.filterwarnings("ignore:You defined a `validation_step`", "ignore:Be aware that when using")

SHAPE = (3, 10, 10)
LABELS = torch.arange(16) % 2
IMAGES = torch.randint(100, (16, *SHAPE), generator=torch.Generator().manual_seed(0)).byte()
IMAGES[LABELS == 1, 0] += 150
LOADER = DataLoader(TensorDataset(IMAGES, LABELS), batch_size=8)
TINY = LeNet(channels=(8, 8), hidden=16)
METRICS = {"train_loss", "val_loss", "val_acc"}


@pytest.fixture(autouse=True)
def seeded_and_quiet():
    with fixed_randomness(), quiet_lightning(), one_thread_each():
        yield


def trainer(**arguments):
    off = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return lightning.Trainer(accelerator="cpu", **off | arguments)


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_a_recipe_trains_with_clipping_accumulation_and_mixed_precision(tmp_path, precision):
    recipe = Recipe(steps=12, lr=0.02, muon_lr=0.02, flip=True, shift=0.1, cutmix=0.2)
    module = pickle.loads(pickle.dumps(RecipeModule(SHAPE, 2, TINY, recipe)))
    monitor = LearningRateMonitor("step")
    scaler = torch.amp.GradScaler("cpu", 2.0**10) if precision == "16-mixed" else None
    plain = trainer(
        **module.trainer_defaults,
        gradient_clip_val=0.5,
        accumulate_grad_batches=2,
        plugins=MixedPrecision(precision, "cpu", scaler),
        callbacks=[monitor],
        logger=CSVLogger(tmp_path),
        log_every_n_steps=1,
        check_val_every_n_epoch=12,
    )
    plain.fit(module, LOADER, LOADER)
    assert set(plain.callback_metrics) >= METRICS
    assert monitor.lrs["lr-MuonAdamW/muon"][::2] == [0.02 * one_cycle(step, 12) for step in range(12)]
    [tested] = plain.test(module, LOADER, verbose=False)
    assert tested["test_acc"] == 1 and tested["test_loss"] < 0.5
    torch.testing.assert_close(module.moments, channel_moments([IMAGES]))


@pytest.mark.parametrize("normalise", ["global", "local_contrast"])
def test_the_fast_path_and_a_plain_trainer_take_the_same_steps(monkeypatch, normalise):
    rows = torch.randint(16, (6 * 4,))
    monkeypatch.setattr(TrainingRun, "_shuffled_rows", lambda run, count: rows)
    learner = Cnn(TINY, Recipe(steps=6, batch_size=4, muon_lr=0.02, normalise=normalise), "cpu", "float32")
    fit = Fit(torch.arange(16), LABELS, seed=3)
    [fast] = learner.fit(IMAGES, 2, [fit])

    module = learner.module_for(IMAGES, 2, fit)
    module.set_moments(fast.moments, torch.uint8)
    trainer(max_steps=6).fit(module, DataLoader(TensorDataset(IMAGES[rows], LABELS[rows]), module.batch_size))
    torch.testing.assert_close(learner.model_of(module, IMAGES, CPU).weights(), fast.weights(), atol=0, rtol=0)
    for images in (IMAGES, IMAGES / 255):
        torch.testing.assert_close(module(images).softmax(1), fast.predict(IMAGES).outputs.float())


def test_a_checkpoint_resumes_to_the_same_weights_and_rebuilds_its_module(tmp_path):
    recipe = Recipe(steps=8, muon_lr=0.02)
    whole = RecipeModule(SHAPE, 2, TINY, recipe)
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=4)
    trainer(max_steps=8, callbacks=[saver], enable_checkpointing=True).fit(whole, LOADER)
    resumed = RecipeModule(SHAPE, 2, TINY, recipe)
    trainer(max_steps=8).fit(resumed, LOADER, ckpt_path=tmp_path / "step=4.ckpt", weights_only=True)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)

    loaded = RecipeModule.load_from_checkpoint(tmp_path / "step=8.ckpt", weights_only=True)
    assert loaded.recipe == recipe
    torch.testing.assert_close(loaded(IMAGES), whole(IMAGES))
    trainer(max_steps=1).fit(loaded, DataLoader(TensorDataset(IMAGES // 2, LABELS)))
    assert torch.equal(loaded.moments, whole.moments)


def test_data_that_a_recipe_cannot_use_is_refused():
    module = RecipeModule(SHAPE, 2, TINY, Recipe(normalise="local_contrast"))
    with pytest.raises(InputError, match="use up an iterator"):
        trainer(max_steps=1).fit(module, iter(LOADER))
    with pytest.raises(InputError, match=r"floats in \[0, 1\]"):
        trainer(max_steps=1).fit(module, DataLoader(TensorDataset(IMAGES / 128 - 1, LABELS)))


def test_moments_do_not_depend_on_the_batches():
    images = torch.rand(50, 2, 4, 4) + torch.arange(50).view(-1, 1, 1, 1)
    images[:, 1] = 0.3
    expected = torch.tensor([[images[:, 0].mean(), 0.3], [images[:, 0].std(correction=0), 1]])
    torch.testing.assert_close(channel_moments(images.split(7))[..., 0, 0], expected)


def set_gradients(*networks):
    for same in zip(*(network.parameters() for network in networks), strict=True):
        gradient = torch.randn(same[0].shape)
        for parameter in same:
            parameter.grad = torch.empty_like(parameter).copy_(gradient)


@pytest.mark.parametrize("has_bfloat16, tolerance", [(True, 1e-6), (False, 5e-3)])
def test_the_joined_optimiser_steps_as_torchs_own_two(monkeypatch, has_bfloat16, tolerance):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bfloat16})
    ours = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 9), nn.Linear(9, 5), nn.Linear(5, 2))
    theirs = deepcopy(ours)
    hidden = [theirs[1].weight, theirs[2].weight]
    others = [each for each in theirs.parameters() if all(each is not weight for weight in hidden)]
    optimisers = [
        MuonAdamW(ours.parameters(), lr=0.01, muon_lr=0.05, weight_decay=0.1),
        torch.optim.AdamW(others, lr=0.01, weight_decay=0.1),
        torch.optim.Muon(hidden, lr=0.05, weight_decay=0.1, momentum=0.9),
    ]
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.5) for optimiser in optimisers]
    for _ in range(4):
        set_gradients(ours, theirs)
        for stepper in (*optimisers, *schedulers):
            stepper.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=tolerance, rtol=0)


def test_the_optimisers_state_loads_into_another_memory_layout():
    first = nn.Sequential(*(nn.Conv2d(3, 3, 2) for _ in range(3))).to(memory_format=torch.channels_last)
    optimiser = MuonAdamW(first.parameters(), lr=0.01, muon_lr=0.05, weight_decay=0.1)
    set_gradients(first)
    optimiser.step()
    second = deepcopy(first).to(memory_format=torch.contiguous_format)
    loaded = MuonAdamW(second.parameters(), lr=1, muon_lr=1, weight_decay=1)
    loaded.load_state_dict(deepcopy(optimiser.state_dict()))
    set_gradients(first, second)
    optimiser.step()
    loaded.step()
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=1e-3, rtol=0)


def test_the_crop_is_torchvisions():
    images = torch.rand(12, 2, 5, 7)
    corners = torch.randint(7, (2, 12))
    is_mirrored = torch.arange(12) % 2 == 1
    for row, result in enumerate(crop_and_mirror(images, 3, corners, is_mirrored)):
        top, left = corners[:, row].tolist()
        expected = transforms.crop(transforms.pad(images[row], [3]), top, left, 5, 7)
        assert torch.equal(result, transforms.horizontal_flip(expected) if is_mirrored[row] else expected)


def test_each_image_draws_its_own_crop_on_its_device(device):
    images = torch.rand(1, 1, 3, 3).expand(400, -1, -1, -1).to(device)
    for padding, flip, kinds in [(1, True, 18), (1, False, 9), (0, False, 1)]:
        assert len(random_crop_and_mirror(images, padding, flip).cpu().unique(dim=0)) == kinds


def test_a_resnet_has_the_usual_size():
    with torch.device("meta"):
        module = SmallResNet((3, 32, 32), 10)
    assert sum(weight.numel() for weight in module.parameters()) == 11_173_962


def test_a_resnet_trains_on_a_batch_of_one_small_image():
    assert SmallResNet((3, 1, 2), 2, width=2).training_loss(IMAGES[:1, :, :1, :2], LABELS[:1]).isfinite()


def test_a_resnet_learns_and_its_checkpoint_rebuilds_it(tmp_path):
    images = IMAGES[..., :8, :8]
    module = SmallResNet([3, 8, 8], 2, width=4, lr=0.02, padding=1)
    plain = trainer(max_epochs=20, check_val_every_n_epoch=20, num_sanity_val_steps=0)
    loader = DataLoader(TensorDataset(images / 255, LABELS), batch_size=16)
    plain.fit(module, loader, loader)
    assert set(plain.callback_metrics) == METRICS and plain.callback_metrics["val_acc"] > 0.9
    assert plain.optimizers[0].param_groups[0]["lr"] == pytest.approx(0)

    plain.save_checkpoint(tmp_path / "last.ckpt")
    loaded = SmallResNet.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True)
    torch.testing.assert_close(loaded.eval()(images), module.eval()(images / 255))


@pytest.mark.parametrize("name", ["cnn", "cnn_yaleb", "cnn_ar", "cnn_caltech"])
def test_a_model_config_has_its_learners_network_and_recipe(name):
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        config = compose(overrides=[f"+model={name}", f"+learner={name}"])
    assert config.model.network == config.learner.network and config.model.recipe == config.learner.recipe
    module = instantiate(config.model, shape=(1, 24, 24), classes=3, _convert_="all")
    assert module.trainer_defaults == {"max_steps": config.learner.recipe.steps}


def test_a_narrow_shortcut_trains_with_its_channels_first():
    """With them last, torch's backward pass would damage the heap."""
    module = SmallResNet((3, 16, 16), 2, width=4)
    module.trainer = lightning.Trainer(accelerator="cpu", barebones=True)
    module.setup("fit")
    is_contiguous = {}
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d) and layer.kernel_size == (1, 1):
            layer.register_forward_hook(
                lambda layer, _, y: is_contiguous.update({layer.in_channels: y.is_contiguous()})
            )
    module(torch.rand(2, 3, 16, 16))
    assert is_contiguous == {4: True, 8: True, 16: False}
