"""What `Cnn` offers beside training: its journal, lazy reading, its weights and dropout passes."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from cpal.dataset_items import DatasetItems
from cpal.items import TensorItems
from cpal.learners import LEARNERS, Fit, LoadContext, training_run
from cpal.learners.cnn import Cnn
from cpal.learners.journal import Journal
from cpal.learners.lenet import LeNet
from cpal.learners.recipe import Recipe, one_cycle
from cpal.learners.recipe_module import RecipeModule
from cpal.numerics.devices import CPU
from cpal.numerics.dropout import dropout_on
from tests import pretend

IMAGES = torch.randint(256, (30, 1, 6, 6), generator=torch.Generator().manual_seed(0)).byte()
FIT = Fit(torch.arange(8), torch.arange(8) % 2, seed=0)
QUICK = Cnn(LeNet(channels=(4,), hidden=16, dropout=0.5), Recipe(steps=3, batch_size=4), precision="float32")


class Noisy(torch.utils.data.Dataset):
    """With a random transform."""

    def __init__(self):
        self.read = set()

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, row):
        self.read.add(row)
        return IMAGES[row] + torch.rand(1, 6, 6)


def trained(learner, inputs=IMAGES, fit=FIT):
    [model] = learner.fit(inputs, 2, [fit])
    return model


def assert_same(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_each_network_logs_to_its_own_journal_and_trains_as_without(tmp_path):
    journals = [Journal(tmp_path / name) for name in "ab"]
    learner = replace(QUICK, recipe=Recipe(steps=22, batch_size=4))
    model, _ = learner.fit(IMAGES, 2, [replace(FIT, seed=seed, journal=journals[seed]) for seed in (0, 1)])
    assert_same(model.weights(), trained(learner).weights())
    for journal in journals:
        rates = {row["train/step"]: row["train/lr"] for row in journal.read()}
        assert rates == {step + 1: learner.recipe.lr * one_cycle(step, 22) for step in (19, 21)}
    assert journals[0].read()[0]["train/loss"] != journals[1].read()[0]["train/loss"]
    assert LEARNERS.rebuild(LEARNERS.describe(learner)) == learner


def test_a_graph_logs_the_loss_of_eager_code(cuda, tmp_path):
    eager, replayed = (Journal(tmp_path / name) for name in "ab")
    learner = replace(QUICK, recipe=Recipe(steps=6, batch_size=4), device=str(cuda))
    trained(replace(learner, cuda_graphs=False), fit=replace(FIT, journal=eager))
    trained(replace(learner, cuda_graphs=True), fit=replace(FIT, journal=replayed))
    assert replayed.read()[-1] == pytest.approx(eager.read()[-1], rel=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_steps_never_wait_for_the_device(dtype):
    recipe = Recipe(batch_size=4, muon_lr=0.02, flip=True, shift=0.1, cutmix=0.5)
    with pretend.machine("cuda:1") as device:
        module = replace(QUICK, recipe=recipe).module_for(IMAGES, 2, FIT).to(device)
        run = training_run.TrainingRun(module, IMAGES[:8].to(device), FIT.labels.to(device), 0, dtype)
        run.take_steps(range(1))  # the first makes the optimiser's state
        waits = pretend.state.waits
        run.take_steps(range(1, 3))
        run.log(2)
        assert pretend.state.waits == waits


def test_it_reads_only_the_labelled_items_and_fixes_their_random_transform():
    dataset = Noisy()
    items = DatasetItems(dataset)
    QUICK.check(items)
    model = trained(QUICK, items)
    assert dataset.read - {9, 19, 29} == set(FIT.ids.tolist())  # those three show whether all have one shape
    assert_same(model.predict(items).outputs, trained(QUICK, items).predict(items).outputs)
    assert_same(model.predict(items).outputs, model.predict(items.read_all()).outputs)


def test_large_images_are_kept_as_bytes_and_augmented_a_step_at_a_time(monkeypatch):
    learner = replace(QUICK, recipe=replace(QUICK.recipe, normalise="local_contrast"))
    expected = trained(learner).weights()
    sizes = []

    def normalised(module, images, original=RecipeModule.normalised):
        sizes.append(len(images))
        return original(module, images)

    monkeypatch.setattr(RecipeModule, "normalised", normalised)
    monkeypatch.setattr(training_run, "MAX_NORMALISED_BYTES", 0)
    monkeypatch.setattr(training_run, "SMALL_IMAGE_VALUES", 1)
    torch.testing.assert_close(trained(learner).weights(), expected)
    assert sizes == [4, 4, 4]


def test_large_floats_become_bytes_only_if_that_loses_nothing(monkeypatch):
    floats = IMAGES / 255
    expected = trained(QUICK, floats).predict(floats).outputs
    monkeypatch.setattr(training_run, "MAX_NORMALISED_BYTES", 0)
    monkeypatch.setattr(training_run, "SMALL_IMAGE_VALUES", 35)
    assert_same(training_run.read_labelled(TensorItems(floats)), IMAGES)
    assert_same(training_run.read_labelled(TensorItems(floats - 0.5)), floats - 0.5)
    torch.testing.assert_close(trained(QUICK, floats).predict(floats).outputs, expected, atol=1e-4, rtol=0)


def test_auto_follows_items_that_lie_on_a_gpu():
    with pretend.machine("cuda:1") as device:
        items = TensorItems(IMAGES.to(device))
        model = trained(QUICK, items)
        assert model.moments.device == QUICK.with_weights(items, 2, model.weights()).moments.device == device


def test_its_weights_give_the_model_again_and_start_a_warm_fit():
    model = trained(QUICK)
    again = QUICK.with_weights(IMAGES, 2, model.weights())
    assert_same(again.predict(IMAGES).outputs, model.predict(IMAGES).outputs)

    unmoved = replace(QUICK, recipe=Recipe(steps=1, lr=1e-30))
    fit = Fit(FIT.ids + 8, FIT.labels, seed=1, last_weights=model.weights)
    assert_same(trained(replace(unmoved, warm_start=True), fit=fit).weights(), model.weights())
    assert not torch.equal(trained(unmoved, fit=fit).moments, model.moments)


def test_dropout_passes_follow_their_seed_also_after_loading():
    model = trained(QUICK)
    restored = Cnn.restore(model.state(), LoadContext((1, 6, 6), 2))
    assert model.predict(IMAGES).has_dropout and restored.predict(IMAGES).has_dropout
    state = torch.get_rng_state()
    passes = model.dropout_passes(IMAGES, 3, seed=0)
    assert passes.shape == (3, 30, 2) and not torch.equal(passes[0], passes[1])
    assert_same(restored.dropout_passes(TensorItems(IMAGES), 3, seed=0), passes)
    assert not torch.equal(model.dropout_passes(IMAGES, 3, seed=1), passes)
    assert torch.equal(state, torch.get_rng_state())
    assert not trained(replace(QUICK, network=LeNet(channels=(4,)))).predict(IMAGES).has_dropout


def test_the_body_runs_for_each_pass_only_if_it_has_dropout():
    in_body = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(36, 2))
    for network, expected in [(QUICK.network, 1), (in_body, 3)]:
        model = trained(replace(QUICK, network=network))
        sizes = []
        model.network.body.register_forward_hook(lambda _, __, output, sizes=sizes: sizes.append(len(output)))
        model.dropout_passes(IMAGES, 3, seed=0)
        assert sizes.count(len(IMAGES)) == expected


def test_dropout_passes_follow_their_seed_on_a_gpu_and_drop_whole_channels(gpu):
    layer = nn.Dropout2d(0.25)
    draws = []
    for seed in (0, 0, 1):
        with dropout_on(layer, seed, gpu):
            draws.append(layer(torch.ones(50, 40, 2, 2, device=gpu)).cpu())
    assert torch.equal(draws[0], draws[1]) and not torch.equal(draws[0], draws[2])
    assert torch.equal(draws[0].amin((2, 3)), draws[0].amax((2, 3)))
    assert (draws[0] == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert draws[0].mean() == pytest.approx(1, abs=0.04)


def test_a_transformers_dropout_is_turned_on():
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.5, batch_first=True)
    tokens = torch.rand(2, 3, 4)
    with dropout_on(layer, 0, CPU):
        assert not torch.equal(layer(tokens), layer(tokens))
