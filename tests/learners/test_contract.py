"""What every learner must do. A new one is covered as soon as it has its config and its line in the registry."""

from functools import partial

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate

import cpal
from cpal.data import digits
from cpal.items import TensorItems
from cpal.learners import LEARNERS
from cpal.learners.lightning_process import silent_trainer
from cpal.learners.recipe import Recipe
from cpal.learners.recipe_module import RecipeModule
from cpal.loop import Fitter
from cpal.numerics.devices import on_device
from cpal.train import CONFIGS

QUICKER = {"cnn": ["learner.recipe.steps=80", "learner.recipe.lr=0.02"], "rlsdla": ["learner.sparsity=8"]}
CLASSES = 10
TRAIN = 240
each_learner = pytest.mark.parametrize("name", LEARNERS.built_in)


@pytest.fixture(scope="module")
def scans():
    data = digits(14)
    return data.inputs[:400], data.labels[:400]


def configured(name):
    if name == "lightning":  # a job gives it these two, from groups of their own
        module = partial(RecipeModule, recipe=Recipe(steps=40, lr=0.02))
        return cpal.LightningLearner(module, lambda device: silent_trainer(device, max_steps=40))
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        return instantiate(compose("train", [f"learner={name}", *QUICKER.get(name, [])]).learner, _convert_="all")


def outputs_of(learner, images, labels, *training_sets):
    """For the items outside the pool, by a model for each set of rows."""
    fitter = Fitter(learner, TensorItems(images), CLASSES)
    fits = [fitter.make_fit(ids, labels, 5, torch.arange(TRAIN)) for ids in training_sets]
    return [fitter.predict(model, torch.arange(TRAIN, len(images))).outputs for model in fitter.train(fits)]


@each_learner
def test_its_config_builds_it(name):
    assert type(configured(name)) is LEARNERS[name]


@each_learner
@pytest.mark.parametrize("seen", [range(CLASSES), [3, 7], [4]], ids=len)
def test_it_learns_the_classes_that_it_sees_and_has_an_output_for_all(scans, name, seen):
    images, labels = scans
    is_seen = torch.isin(labels, torch.tensor(seen))
    [outputs] = outputs_of(configured(name), images, labels, is_seen[:TRAIN].nonzero()[:, 0])
    assert outputs.shape == (len(images) - TRAIN, CLASSES)
    assert (outputs.argmax(1) == labels[TRAIN:])[is_seen[TRAIN:]].float().mean() > 0.8


@each_learner
def test_a_model_depends_on_its_own_fit_alone(scans, name):
    """Not on the fits beside it, nor on torch's generator, nor on items outside its pool; and it changes nothing."""
    images, labels = scans
    learner = configured(name)
    before = images.clone(), repr(learner), torch.get_rng_state()
    [alone] = outputs_of(learner, images, labels, torch.arange(40))
    assert torch.equal(images, before[0]) and repr(learner) == before[1]
    assert torch.equal(torch.get_rng_state(), before[2])

    changed = images.clone()
    changed[-50:] = 0
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        _, untrained, in_company = outputs_of(learner, changed, labels, *map(torch.arange, (25, 0, 40)))
    assert torch.equal(in_company[:-50], alone[:-50])
    assert (untrained == 1 / CLASSES).all()


@each_learner
def test_an_items_outputs_do_not_depend_on_its_batch(scans, name, device):
    images, labels = scans
    fitter = Fitter(on_device(configured(name), str(device)), TensorItems(images), CLASSES)
    [model] = fitter.train([fitter.make_fit(torch.arange(40), labels, 0, torch.arange(TRAIN))])
    together = fitter.predict(model, torch.arange(TRAIN, TRAIN + 9))
    alone = fitter.predict(model, torch.tensor([TRAIN + 4]))
    torch.testing.assert_close(alone.outputs.cpu(), together.outputs[4:5].cpu(), atol=1e-4, rtol=0)
    if together.kind == "probabilities":
        assert torch.allclose(together.outputs.sum(1).cpu(), torch.tensor(1.0).double())


@each_learner
def test_it_runs_rounds_and_is_saved_and_loaded(scans, name, tmp_path):
    images, labels = scans
    learner = configured(name)
    active = cpal.ActiveLearner(images[:120], CLASSES, learner=learner, strategy="badge")
    held_out = active.calibration_sample(29)
    active.teach(held_out, labels[held_out])
    for _ in range(2):
        ids = active.query(15)
        active.teach(ids, labels[ids])
    new = images[TRAIN:]

    active.predictor().save(tmp_path / "model.pt")
    model = cpal.load_model(tmp_path / "model.pt")
    assert torch.equal(model.outputs(new), active.predictor().outputs(new))
    assert model.predict(new) == active.predict(new).tolist()
    expected_sets = [np.flatnonzero(row).tolist() for row in active.prediction_sets(new, 0.2)]
    assert [sorted(each) for each in model.prediction_sets(new, 0.2)] == expected_sets and model.guaranteed

    active.save(tmp_path / "active.pt")
    has_plain_settings = LEARNERS.describe(learner) is not None
    loaded = cpal.ActiveLearner.load(tmp_path / "active.pt", learner=None if has_plain_settings else learner)
    assert loaded.learner == active.learner and np.array_equal(loaded.query(5), active.query(5))
