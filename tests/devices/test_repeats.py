"""A seed gives the same results on a GPU each time, whatever the code around the call does with it."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

import cpal
from cpal.data import digits
from cpal.learners import Fit, resuming
from cpal.learners.cnn import Cnn
from cpal.learners.lenet import LeNet
from cpal.learners.lightning_process import silent_trainer
from cpal.learners.recipe import Recipe
from cpal.learners.resnet import SmallResNet
from tests.conftest import REAL

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not REAL["cuda"], reason="needs a real GPU's kernels")]

SCANS = digits(size=32)
FIT = Fit(torch.arange(256), SCANS.labels[:256], seed=0)
NETWORK = LeNet(5, (25, 65), 400, 0.5)
RECIPE = Recipe(steps=25, muon_lr=0.02, shift=0.1, cutmix=0.5)


def trainer(device):
    return silent_trainer(device, max_steps=RECIPE.steps)


def deterministic_trainer(device, **settings):
    """A user's module trains as under Lightning alone, so it must ask for kernels that repeat."""
    return silent_trainer(device, deterministic=True, max_epochs=4, **settings)


@pytest.fixture(autouse=True)
def any_algorithms(monkeypatch):
    """Such a Trainer leaves its switches on."""
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    yield
    torch.use_deterministic_algorithms(False)


LEARNERS = {
    "side by side": Cnn(NETWORK, RECIPE),
    "side by side in float32": Cnn(NETWORK, RECIPE, precision="float32"),
    "under a trainer": Cnn(NETWORK, RECIPE, trainer=trainer),
    "lightning": cpal.LightningLearner(partial(SmallResNet, (1, 32, 32), 10, width=16), deterministic_trainer),
}


def outputs(learner):
    [model] = learner.fit(SCANS.inputs, 10, [FIT])
    return model.predict(SCANS.inputs[-50:]).outputs


@pytest.mark.parametrize("name", LEARNERS)
def test_a_seed_trains_the_same_network_and_leaves_the_gpus_generator(name):
    first = outputs(LEARNERS[name])
    torch.rand(9, device="cuda")
    state = torch.cuda.get_rng_state()
    torch.testing.assert_close(outputs(LEARNERS[name]), first, atol=0, rtol=0)
    assert torch.equal(torch.cuda.get_rng_state(), state)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_graphs_side_by_side_train_exactly_the_networks_of_eager_code(precision):
    """A job may go on with the other setting. So many steps on so many streams would show a race between them."""
    fits = [replace(FIT, seed=seed) for seed in range(8)]
    results = []
    for graphs in (True, False):
        learner = Cnn(NETWORK, replace(RECIPE, steps=45), precision=precision, cuda_graphs=graphs)
        models = learner.fit(SCANS.inputs, 10, fits)
        results.append(torch.stack([model.predict(SCANS.inputs[-50:]).outputs for model in models]))
    torch.testing.assert_close(*results, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["side by side in float32", "under a trainer"])
def test_the_callers_autocast_and_cudnn_settings_do_not_reach_a_recipe(name):
    expected = outputs(LEARNERS[name])
    with torch.autocast("cuda"), torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        torch.testing.assert_close(outputs(LEARNERS[name]), expected, atol=0, rtol=0)


def test_a_killed_fit_goes_on_with_the_gpus_generator(tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "FIRST_SAVE_SECONDS", 0)
    monkeypatch.setattr(resuming, "SAVING_SHARE", 1e9)  # so it saves before each epoch
    epochs = []

    def count_and_stop(trainer, module):
        epochs.append(trainer.current_epoch)
        if epochs == [0, 1, 2, 3, 0, 1, 2]:
            raise KeyboardInterrupt

    def stopping(device):
        return deterministic_trainer(device, callbacks=[LambdaCallback(on_train_epoch_start=count_and_stop)])

    learner = replace(LEARNERS["lightning"], trainer=stopping, checkpoint_dir=tmp_path)
    unbroken = outputs(learner)
    with pytest.raises(KeyboardInterrupt):
        outputs(learner)
    torch.testing.assert_close(outputs(learner), unbroken, atol=0, rtol=0)
    assert epochs[7:] == [2, 3]
