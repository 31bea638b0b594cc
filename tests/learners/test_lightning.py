"""`LightningLearner` trains a module as Lightning alone would."""

import json
import os
import random
import subprocess
import sys
from functools import partial

import lightning
import numpy as np
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import cpal
from cpal.errors import InputError
from cpal.learners import resuming
from cpal.learners.cnn import Cnn, Recipe
from cpal.strategies import Strategy
from cpal.strategies.dropout import mutual_information
from tests.learners import projects
from tests.learners.projects import LABELS, POINTS, QUIET, Pairs, Validating, points, trainer

pytestmark = pytest.mark.filterwarnings("ignore")
TAUGHT = list(range(40, 0, -2))


def taught(learner, items=POINTS, validation=0, calibration=0, **settings):
    active = cpal.ActiveLearner(items, 3, learner=learner, **{"strategy": "margin", "seed": 7} | settings)
    held = [*active.validation_sample(validation)] if validation else []
    held += [*active.calibration_sample(calibration)] if calibration else []
    ids = held + [row for row in TAUGHT if row not in held]
    active.teach(ids, LABELS[ids])
    return active


def plain_fit(make_module, make_trainer, dataset, rows=TAUGHT, validation=None, **loading):
    lightning.seed_everything(7)
    module = make_module()
    held = None if validation is None else DataLoader(Subset(dataset, sorted(validation)), **loading)
    make_trainer().fit(module, DataLoader(Subset(dataset, sorted(rows)), shuffle=True, **loading), held)
    return module


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # `seed_everything` leaves its seed there


def jitter(x):
    return x + 0.1 * torch.randn_like(x) + 0.01 * (random.random() + np.random.rand())


class Jittered(TensorDataset):
    def __getitem__(self, row):
        x, y = super().__getitem__(row)
        return jitter(x), y


@pytest.mark.parametrize(
    "options, workers",
    [({}, 0), ({}, 2), ({"precision": "bf16-mixed", "gradient_clip_val": 0.1, "accumulate_grad_batches": 2}, 0)],
    ids=["plain", "workers", "trainer arguments"],
)
def test_a_fit_gives_the_weights_of_a_plain_one(options, workers):
    make_trainer = trainer(2, **options)
    learner = cpal.LightningLearner(Pairs, make_trainer, train_transform=jitter, batch_size=8, num_workers=workers)
    before = torch.get_rng_state(), random.getstate(), dict(os.environ)
    module = taught(learner).model().module
    assert torch.equal(torch.get_rng_state(), before[0]) and random.getstate() == before[1]
    assert os.environ.get("PL_GLOBAL_SEED") == before[2].get("PL_GLOBAL_SEED")
    plain = plain_fit(Pairs, make_trainer, Jittered(POINTS, LABELS), batch_size=8, num_workers=workers)
    assert_same_weights(module, plain)


def test_the_other_package_name_works_too():
    def make_trainer():
        callbacks = [pytorch_lightning.callbacks.EarlyStopping("val_loss"), cpal.ConformalCallback()]
        return pytorch_lightning.Trainer(max_epochs=2, callbacks=callbacks, **QUIET)

    active = taught(cpal.LightningLearner(projects.OldPackage, make_trainer), validation=10, calibration=10)
    assert {"val_loss", "val_acc", "val_coverage"} <= active.model().module.trainer.callback_metrics.keys()


def test_the_best_checkpoint_of_the_validation_sample_is_the_model():
    def make_trainer():
        callbacks = [EarlyStopping("val_distance", patience=2), ModelCheckpoint(monitor="val_distance")]
        return trainer(9, callbacks=callbacks, enable_checkpointing=True)()

    active = taught(cpal.LightningLearner(Validating, make_trainer, batch_size=10), validation=10)
    validation = active.validation_sample(10).tolist()
    module = active.model().module
    assert module.trainer.current_epoch == 4
    rows = set(TAUGHT) - set(validation)
    assert_same_weights(module, plain_fit(Validating, trainer(2), points(), rows, validation, batch_size=10))
    assert not set(active.query(200)) & set(validation)


def test_the_two_samples_are_disjoint_in_either_order():
    first, second = (cpal.ActiveLearner(POINTS, 3) for _ in range(2))
    validation = first.validation_sample(80)
    first.teach(validation, LABELS[validation])
    calibration = first.calibration_sample(79)
    assert np.array_equal(second.calibration_sample(79), calibration)
    assert np.array_equal(second.validation_sample(80), validation) and not set(validation) & set(calibration)
    with pytest.raises(InputError, match="before any query"):
        taught("logistic").validation_sample(5)


def test_a_warm_start_goes_on_from_the_last_round_also_after_loading(tmp_path):
    starts = []

    class Watched(Pairs):
        def on_train_start(self):
            starts.append(self.head.weight.detach().clone())

    learner = cpal.LightningLearner(Watched, trainer(1), warm_start=True)
    active = taught(learner)
    first = active.model().module.head.weight
    active.save(tmp_path / "active.pt")
    for each in (active, cpal.ActiveLearner.load(tmp_path / "active.pt", learner)):
        each.teach([99], LABELS[[99]])
        each.model()
    assert torch.equal(starts[1], first) and torch.equal(starts[2], first) and not torch.equal(starts[0], first)


@pytest.mark.parametrize("limit", [{"max_epochs": 6}, {"max_epochs": None, "max_steps": 12}], ids=["epochs", "steps"])
@pytest.mark.parametrize("validation", [0, 5])
def test_a_killed_fit_goes_on_as_if_it_had_not_been(tmp_path, monkeypatch, limit, validation):
    monkeypatch.setattr(resuming, "FIRST_SAVE_SECONDS", 0)
    monkeypatch.setattr(resuming, "SAVING_SHARE", 1)
    epochs = []

    class Counted(projects.Killed):
        def on_train_epoch_start(self):
            epochs.append(self.current_epoch)

        def configure_optimizers(self):
            if "max_steps" in limit:  # Lightning then skips a plateau's step in the first resumed epoch
                return super().configure_optimizers()
            optimiser = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)
            plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, "max", factor=0.8, patience=0)
            return {"optimizer": optimiser, "lr_scheduler": {"scheduler": plateau, "monitor": "train_loss"}}

    def active():
        learner = cpal.LightningLearner(
            Counted, trainer(**limit), train_transform=jitter, batch_size=10, checkpoint_dir=tmp_path / "fits"
        )
        return taught(learner, validation=validation)

    unbroken = active().model().module
    os.environ["STOP_IN_EPOCH"] = "3"
    with pytest.raises(KeyboardInterrupt):
        active().model()
    del os.environ["STOP_IN_EPOCH"]
    epochs.clear()
    assert_same_weights(active().model().module, unbroken)
    assert epochs == [3, 4, 5] and not list((tmp_path / "fits").iterdir())


def test_a_resumed_fit_keeps_its_best_checkpoint_and_no_other_fit_resumes_from_it(tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "FIRST_SAVE_SECONDS", 0)
    monkeypatch.setattr(resuming, "SAVING_SHARE", 1e-9)  # so it saves once, after the first epoch
    scores = iter([5, 4, 9, 9, 1, 1, 1])  # as on a GPU, the replay of the second epoch is not the same
    first_epochs = []

    class Unrepeatable(projects.Killed):
        def on_train_start(self):
            first_epochs.append(self.current_epoch)

        def on_train_epoch_end(self):
            self.log("score", float(next(scores)))

    def fit(**settings):
        def make_trainer():
            return trainer(callbacks=[ModelCheckpoint(monitor="score")], enable_checkpointing=True)()

        return taught(cpal.LightningLearner(Unrepeatable, make_trainer, checkpoint_dir=tmp_path, **settings)).model()

    for settings in ({}, {"train_transform": torch.tanh}):
        os.environ["STOP_IN_EPOCH"] = "0" if settings else "2"
        with pytest.raises(KeyboardInterrupt):
            fit(**settings)
    del os.environ["STOP_IN_EPOCH"]
    assert_same_weights(fit().module, plain_fit(Pairs, trainer(1), points(), batch_size=64))
    assert first_epochs == [0, 0, 1]


def test_two_processes_agree_on_the_picks(tmp_path):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    subprocess.run([sys.executable, projects.__file__, tmp_path], env=environment, check=True, timeout=200)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second and first["processes"] == 2
    assert len({row for batch in first["picks"] for row in batch}) == 54


def test_the_samples_stay_apart_when_the_seed_changes_between_them():
    for order in (("calibration_sample", "validation_sample"), ("validation_sample", "calibration_sample")):
        active = cpal.ActiveLearner(POINTS[:40], 3)
        first = getattr(active, order[0])(19)
        active.seed = 1
        assert len({*first, *getattr(active, order[1])(19)}) == 38


def test_a_callbacks_own_items_take_no_guarantee_from_the_calibration_sample():
    def make_trainer():
        noisy = torch.utils.data.DataLoader(Noisy(), 8)
        return trainer(1, callbacks=[cpal.ConformalCallback(noisy)])()

    class Noisy(list):
        def __len__(self):
            return 16

        def __getitem__(self, row):
            return POINTS[row] + torch.randn(POINTS.shape[1]), LABELS[row]

    active = cpal.ActiveLearner(POINTS, 3, learner=cpal.LightningLearner(Pairs, make_trainer))
    ids = active.calibration_sample(19)
    active.teach(ids, LABELS[ids])
    active.teach(range(30), LABELS[:30])
    assert "augmented" in active.model().conformal.caveat
    assert active.guaranteed


class Scaled(Pairs):
    def __init__(self, scale=1.0, is_kept=False):
        super().__init__()
        self.scale = scale
        if is_kept:
            self.save_hyperparameters()

    def forward(self, x):
        return super().forward(self.scale * x)


def test_a_saved_module_is_built_as_it_was_or_refused(tmp_path):
    path = tmp_path / "model.pt"
    active = taught(cpal.LightningLearner(partial(Scaled, -1.0, is_kept=True), trainer(1)))
    active.predictor().save(path)
    assert np.array_equal(cpal.load_model(path, network=Scaled).outputs(POINTS), active.predict_proba())
    taught(cpal.LightningLearner(partial(Scaled, -1.0), trainer(1))).predictor().save(path)
    cpal.load_model(path, network=partial(Scaled, -1.0)).save(path)
    with pytest.raises(InputError, match="other outputs"):
        cpal.load_model(path, network=Scaled)


def test_a_class_that_cannot_take_its_hyperparameters_back_is_built_without(tmp_path):
    class Child(Scaled):
        def __init__(self, **others):
            super().__init__(scale=2.0, is_kept=True, **others)

    active = taught(cpal.LightningLearner(Child, trainer(1)))
    active.predictor().save(tmp_path / "model.pt")
    assert np.array_equal(cpal.load_model(tmp_path / "model.pt", network=Child).outputs(POINTS), active.predict_proba())


def test_a_cnns_own_network_is_checked_too(tmp_path):
    def network(activation):
        return lambda shape, classes: nn.Sequential(nn.Flatten(), nn.Linear(192, 8), activation, nn.Linear(8, classes))

    active = taught(Cnn(network(nn.Tanh()), Recipe(steps=2)), projects.IMAGES)
    active.predictor().save(tmp_path / "model.pt")
    loaded = cpal.load_model(tmp_path / "model.pt", network=network(nn.Tanh()))
    assert np.array_equal(loaded.outputs(projects.IMAGES), active.predict_proba())
    with pytest.raises(InputError, match="other outputs"):
        cpal.load_model(tmp_path / "model.pt", network=network(nn.ReLU()))


def test_the_callback_makes_sets_for_a_loader_and_refuses_a_dataset():
    loader = torch.utils.data.DataLoader(projects.points(), 50)
    conformal = cpal.ConformalCallback(loader)
    module = Pairs()
    assert torch.equal(conformal.prediction_sets(module, loader), conformal.prediction_sets(module, POINTS))
    with pytest.raises(InputError, match="Wrap the Dataset"):
        conformal.prediction_sets(module, loader.dataset)


def test_no_accumulated_batches_are_refused():
    with pytest.raises(InputError, match="accumulate_grad_batches"):
        taught(cpal.LightningLearner(Pairs, trainer(1, accumulate_grad_batches=0))).model()


def test_embeddings_are_the_last_linear_layers_input_unless_the_module_says_otherwise():
    class Embedding(Pairs):
        def embed(self, x):
            return x[:, :2]

    active = taught(cpal.LightningLearner(Pairs, trainer(1)))
    module = active.model().module
    prediction = active.own_prediction()
    torch.testing.assert_close(prediction.embeddings, module.body(POINTS))
    torch.testing.assert_close(prediction.head(prediction.embeddings).softmax(1).double(), prediction.outputs)
    own = taught(cpal.LightningLearner(Embedding, trainer(1))).own_prediction()
    assert torch.equal(own.embeddings, POINTS[:, :2]) and own.head is None


class Spy(Strategy):
    def select(self, pool, size, rng):
        self.pool = pool
        return pool.ids[:size]


def test_the_callback_makes_the_scores_that_cpal_lr_uses():
    learner = cpal.LightningLearner(Pairs, lambda: trainer(1, callbacks=[cpal.ConformalCallback(score="lac")])())
    spy = Spy()
    active = taught(learner, calibration=19, strategy=spy, steer=True)
    active.query(5)
    model = active.model()
    calibration = model.conformal.calibration(model.module)
    held = sorted(active.calibration_sample(19))
    true_probabilities = model.module(POINTS[held]).softmax(1)[range(19), LABELS[held]]
    torch.testing.assert_close(calibration.scores.float(), 1 - true_probabilities)
    assert torch.equal(spy.pool.p_values, calibration.p_values(spy.pool.outputs))
    assert "steered" in model.conformal.caveat


@pytest.mark.parametrize("monitor, is_guaranteed", [("val_loss", True), ("val_set_size", False)])
def test_coverage_is_measured_once_the_calibration_items_have_chosen_a_model(tmp_path, monitor, is_guaranteed):
    learner = cpal.LightningLearner(Pairs, lambda: trainer(2, callbacks=[EarlyStopping(monitor)])())
    active = taught(learner, validation=10, calibration=19)
    assert active.guaranteed == active.predictor().guaranteed == active.model().conformal.guaranteed == is_guaranteed
    active.save(tmp_path / "active.pt")
    assert cpal.ActiveLearner.load(tmp_path / "active.pt", "logistic").guaranteed == is_guaranteed


def test_bald_uses_the_networks_own_dropout():
    active = taught(cpal.LightningLearner(partial(Pairs, dropout=0.5), trainer()), strategy="bald")
    active.strategy = cpal.strategies.make_strategy("bald", passes=300)
    picks = active.query(10)
    module = active.model().module
    assert not any(layer.training for layer in module.modules())
    module.body[3].train()
    torch.manual_seed(0)
    information = mutual_information(torch.stack([module(POINTS) for _ in range(2000)]).detach())
    information[TAUGHT] = -1
    assert set(picks) <= set(information.topk(25).indices.tolist())


def test_the_callers_tf32_reaches_training_and_not_scoring():
    seen = {}

    class Watched(Pairs):
        def forward(self, x):
            seen[self.training] = torch.get_float32_matmul_precision()
            return super().forward(x)

    torch.set_float32_matmul_precision("high")
    try:
        taught(cpal.LightningLearner(Watched, trainer(1))).query(1)
        assert seen == {True: "high", False: "highest"} and torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"


def test_a_network_that_the_factory_closes_over_stays_untrained():
    body = Pairs().body
    before = body[1].weight.detach().clone()

    def make_module():
        module = Pairs()
        module.body[1].weight = nn.Parameter(body[1].weight.data)  # as `Embedding.from_pretrained` does
        return module

    assert not torch.equal(taught(cpal.LightningLearner(make_module, trainer(1))).model().module.body[1].weight, before)
    assert torch.equal(body[1].weight, before)


def test_a_last_batch_of_one_does_not_stop_batch_normalisation():
    assert taught(cpal.LightningLearner(Pairs, trainer(1), batch_size=19)).model().module.global_step == 1


def test_a_saved_model_needs_its_code_again(tmp_path):
    path = tmp_path / "model.pt"
    learner = cpal.LightningLearner(Pairs, trainer(1), eval_transform=torch.tanh)
    active = taught(learner)
    active.predictor().save(path)
    for without in ({"network": Pairs}, {"learner": cpal.LightningLearner(Pairs, trainer(1))}):
        with pytest.raises(InputError, match="has a transform"):
            cpal.load_model(path, **without)
    assert np.array_equal(cpal.load_model(path, learner=learner).outputs(POINTS), active.predict_proba())

    active.learner = cpal.LightningLearner(Pairs, trainer(1))
    active.predictor().save(path)
    with pytest.raises(InputError, match="network="):
        cpal.load_model(path)
    with pytest.raises(InputError, match="not those of this Pairs"):
        cpal.load_model(path, network=partial(Pairs, inputs=5))
    assert np.array_equal(cpal.load_model(path, network=Pairs).outputs(POINTS), active.predict_proba())


def test_it_trains_and_predicts_on_any_gpu(gpu):
    devices = [gpu.index] if gpu.type == "cuda" else 1
    learner = cpal.LightningLearner(Pairs, trainer(8, accelerator=gpu.type, devices=devices))
    active = taught(learner, strategy="bald", device=gpu)
    assert len(active.query(5)) == 5 and active.model().module.device == gpu
    assert (active.predict() == LABELS.numpy()).mean() > 0.6


def test_a_module_may_build_layers_in_setup_and_leave_weights_out_of_checkpoints():
    class Late(Validating):
        def setup(self, stage):
            self.head = nn.Linear(16, 3)
            self.strict_loading = False
            self.epochs = self.trainer.max_epochs + 1

        def on_save_checkpoint(self, checkpoint):
            del checkpoint["state_dict"]["head.bias"]

    def make_trainer():
        return trainer(callbacks=[ModelCheckpoint(monitor="val_distance")], enable_checkpointing=True)()

    learner = cpal.LightningLearner(Late, make_trainer)
    assert len(cpal.ActiveLearner(POINTS, 3, learner=learner).query(3)) == 3
    assert len(taught(learner, validation=5).query(3)) == 3


def ending_in(function):
    def forward(self, x):
        return function(Pairs.forward(self, x))

    return type("Squashed", (Pairs,), {"forward": forward})


USED = EarlyStopping("train_loss")


@pytest.mark.parametrize(
    "module, make_trainer, message",
    [
        (Pairs, lightning.Trainer(**QUIET), "fresh Trainer"),
        (Pairs, trainer(1, callbacks=[USED]), "EarlyStopping has been used"),
        (partial(nn.Linear, 4, 3), trainer(), "no LightningModule"),
        (lightning.LightningModule, trainer(), "needs a method training_step"),
        (ending_in(torch.sigmoid), trainer(1), "gives probabilities"),
        (ending_in(lambda logits: logits.softmax(1).view(-1, 3)), trainer(1), "gives probabilities"),
        (projects.OldPackage, trainer(), "Import both from one"),
        (Pairs, lambda: trainer(callbacks=[cpal.ConformalCallback(logits=print)])(), "not to its callback"),
        (lambda width: Pairs(), trainer(), "needs a value for width"),
        (partial(Pairs, num_classes=5), trainer(1), "gives 5 logits"),
        (Pairs, lambda: trainer(callbacks=[EarlyStopping("val_loss")])(), "no validation items"),
        (Pairs, lambda: trainer(1, callbacks=[EarlyStopping("lost")])(), "`lost` which is not available"),
        (
            Pairs,
            lambda: trainer(1, callbacks=[ModelCheckpoint(monitor="lost")], enable_checkpointing=True)(),
            "by lost",
        ),
    ],
)
def test_a_mistake_is_named(module, make_trainer, message):
    with pytest.raises(InputError, match=message):
        active = taught(cpal.LightningLearner(module, make_trainer))
        active.query(1)
        active.teach([99], [0])
        active.query(1)
