import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from lightning.fabric.utilities import AttributeDict
from lightning.pytorch.callbacks import EMAWeightAveraging
from omegaconf import OmegaConf
from torch.utils.data import DataLoader, TensorDataset

import cpal
from cpal.errors import InputError
from tests import pretend
from tests.learners import stranger

pytestmark = pytest.mark.filterwarnings("ignore")


def expected_scores(module):
    [batch] = torch.utils.data.DataLoader(stranger.loader(51, 1).dataset, batch_size=51)
    p = module.net.eval()(2 * batch["x"]).softmax(1).detach().double()
    true = torch.nn.functional.one_hot(batch["y"]).bool()
    return (p.masked_fill(true, 0).amax(1) - p[true]) / 2


def stored_scores(path):
    module = stranger.Stranger.load_from_checkpoint(path)
    scores = stranger.callback(with_loader=False).load_checkpoint(path).calibration(module).scores
    torch.testing.assert_close(scores, expected_scores(module), atol=1e-6, rtol=0)
    return scores


@pytest.mark.parametrize("options", [{}, {"every_n_train_steps": 4}], ids=["epochs", "steps"])
def test_each_checkpoint_has_its_own_weights_scores(tmp_path, options):
    stranger.train([stranger.callback(), *stranger.checkpoints(tmp_path, **options)])
    assert not torch.allclose(stored_scores(tmp_path / "best.ckpt"), stored_scores(tmp_path / "final.ckpt"))


def test_averaged_weights_get_their_own_scores(tmp_path):
    stranger.train([stranger.callback(), EMAWeightAveraging(decay=0.9), *stranger.checkpoints(tmp_path)])
    assert len(stored_scores(tmp_path / "best.ckpt")) == 51


def test_two_processes_score_every_item_once(tmp_path):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    subprocess.run(
        [sys.executable, stranger.__file__, tmp_path], env=environment, check=True, timeout=200, cwd=tmp_path
    )
    assert len(stored_scores(tmp_path / "best.ckpt")) == len(stored_scores(tmp_path / "final.ckpt")) == 51


def test_training_is_undisturbed(tmp_path):
    watched = stranger.train([stranger.callback(), *stranger.checkpoints(tmp_path)])
    plain = stranger.train([])
    torch.testing.assert_close(watched.state_dict(), plain.state_dict(), atol=0, rtol=0)
    assert watched.net.training


def test_scores_follow_the_weights_or_are_refused(tmp_path):
    conformal = stranger.callback()
    module = stranger.train([conformal, *stranger.checkpoints(tmp_path)])
    with pytest.raises(InputError, match="No stored scores belong"):
        stranger.callback(with_loader=False).load_checkpoint(tmp_path / "best.ckpt").calibration(module)
    module.load_state_dict(torch.load(tmp_path / "best.ckpt")["state_dict"])
    torch.testing.assert_close(conformal.calibration(module).scores, stored_scores(tmp_path / "best.ckpt"))
    sets = conformal.prediction_sets(module, next(iter(stranger.loader(16, 2))))
    assert sets.shape == (16, 3) and sets.any(1).all()


def test_a_weights_only_checkpoint_says_so(tmp_path):
    stranger.train([stranger.callback(), *stranger.checkpoints(tmp_path, save_weights_only=True)])
    with pytest.raises(InputError, match="save_weights_only"):
        stranger.callback().load_checkpoint(tmp_path / "best.ckpt")


def test_pairs_and_one_logit_need_no_functions():
    class Binary(lightning.LightningModule):
        def forward(self, x):
            return x[:, 0]

    logits = torch.tensor([[2.0], [-1.0]])
    scores = cpal.ConformalCallback([(logits, torch.tensor([1, 1]))]).calibration(Binary()).scores
    torch.testing.assert_close(scores, 0.5 - logits[:, 0].double().sigmoid())


RAW = 100 + 10 * torch.randn(120, 3, generator=torch.Generator().manual_seed(0))
PAIRS = DataLoader(TensorDataset(RAW, RAW.argmax(1)), batch_size=40)


class Plain(lightning.LightningModule):
    def __init__(self, option=None):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.layer = torch.nn.Linear(3, 3)
        self.layer.load_state_dict({"weight": 5 * torch.eye(3), "bias": torch.zeros(3)})
        self.steps = 0

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch):
        self.steps += 1
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def predict_step(self, batch):
        return self.trainer.callbacks[-1].prediction_sets(self, batch, plain=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


class Normalising(lightning.LightningDataModule):
    def train_dataloader(self):
        return PAIRS

    predict_dataloader = train_dataloader

    def on_before_batch_transfer(self, batch, index):
        batch[0].sub_(100)
        return batch

    def on_after_batch_transfer(self, batch, index):
        x, y = batch
        return [x / 10 + self.trainer.training * torch.rand_like(x), y]


def fit(callbacks, folder, module=None, data=PAIRS, **options):
    module = module or Plain()
    trainer = lightning.Trainer(
        max_epochs=1, callbacks=callbacks, enable_checkpointing=False, **stranger.QUIET | options
    )
    trainer.fit(module, data)
    trainer.save_checkpoint(folder / "last.ckpt")
    return trainer, module


def test_a_data_modules_batch_hooks_apply_once(tmp_path):
    batches = list(PAIRS)
    conformal = cpal.ConformalCallback(batches)
    trainer, module = fit([conformal], tmp_path, data=Normalising())
    p = module((RAW - 100) / 10).double().softmax(1)
    expected = cpal.prediction_sets(p, RAW.argmax(1), p, plain=True)
    assert torch.equal(torch.cat([conformal.prediction_sets(module, each, plain=True) for each in batches]), expected)
    assert torch.equal(torch.cat(trainer.predict(module, datamodule=Normalising())), expected)

    with pytest.raises(InputError, match="datamodule="):
        cpal.ConformalCallback().load_checkpoint(tmp_path / "last.ckpt").prediction_sets(module, batches[0])
    loaded = cpal.ConformalCallback(datamodule=Normalising()).load_checkpoint(tmp_path / "last.ckpt")
    assert torch.equal(loaded.prediction_sets(module, batches[0], plain=True), expected[:40])
    assert torch.equal(loaded.prediction_sets(module, RAW, plain=True), expected)


def test_callbacks_share_a_trainer_and_its_checkpoints(tmp_path):
    settings = [{}, {"score": "aps"}, {"gamma": 1}, {"name": "few"}]
    callbacks = [cpal.ConformalCallback(list(PAIRS)[: 1 if "name" in each else 3], **each) for each in settings]
    module = fit(callbacks, tmp_path, data=Normalising())[1]
    for callback, each in zip(callbacks, settings, strict=True):
        loaded = cpal.ConformalCallback(datamodule=Normalising(), **each).load_checkpoint(tmp_path / "last.ckpt")
        assert torch.equal(loaded.calibration(module).scores, callback.calibration(module).scores)
    assert len({each.calibration(module).scores.sum().item() for each in callbacks}) == 4
    with pytest.raises(InputError, match="settings of one"):
        cpal.ConformalCallback(score="lac").load_checkpoint(tmp_path / "last.ckpt")


def test_the_only_scores_of_a_checkpoint_serve_any_callback(tmp_path):
    conformal = cpal.ConformalCallback(PAIRS, score="lac")
    module = fit([conformal], tmp_path)[1]
    trainer = lightning.Trainer(callbacks=[cpal.ConformalCallback()], enable_checkpointing=False, **stranger.QUIET)
    sets = trainer.predict(Plain(), PAIRS, ckpt_path=tmp_path / "last.ckpt")
    assert torch.equal(sets[0], conformal.prediction_sets(module, next(iter(PAIRS)), plain=True))


def test_a_callback_with_a_loader_never_takes_anothers_scores(tmp_path):
    fit([cpal.ConformalCallback(PAIRS, name="a")], tmp_path)
    other = cpal.ConformalCallback(list(PAIRS)[:1], name="b")
    module = Plain()
    trainer = lightning.Trainer(callbacks=[other], enable_checkpointing=False, **stranger.QUIET)
    trainer.predict(module, PAIRS, ckpt_path=tmp_path / "last.ckpt")
    assert len(other.load_checkpoint(tmp_path / "last.ckpt").calibration(module).scores) == 40


def test_what_is_no_loader_is_refused_at_once():
    for loader in (Normalising(), Normalising().train_dataloader, iter(PAIRS)):
        with pytest.raises(InputError, match="pass a DataLoader"):
            cpal.ConformalCallback(loader)


def test_a_loader_needs_no_length(tmp_path):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(PAIRS.dataset)

    conformal = cpal.ConformalCallback(DataLoader(Stream(), batch_size=50))
    assert len(conformal.calibration(fit([conformal], tmp_path)[1]).scores) == 120


DICTS = [OmegaConf.create({"a": [1]}), AttributeDict(a=1), defaultdict(list, a=[1])]


@pytest.mark.parametrize("option", [Path("data"), np.float32(0.5), np.eye(2), Plain, *DICTS])
def test_any_hyperparameter_may_be_in_the_checkpoint(tmp_path, option):
    conformal = cpal.ConformalCallback(PAIRS)
    module = fit([conformal], tmp_path, Plain(option))[1]
    loaded = cpal.ConformalCallback().load_checkpoint(tmp_path / "last.ckpt")
    assert torch.equal(loaded.calibration(module).scores, conformal.calibration(module).scores)


def test_loading_a_checkpoint_runs_none_of_its_code(tmp_path):
    class Touching:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    fit([cpal.ConformalCallback(PAIRS)], tmp_path, Plain(Touching()))
    (tmp_path / "touched").unlink(missing_ok=True)  # Lightning copies hyperparameters
    assert cpal.ConformalCallback().load_checkpoint(tmp_path / "last.ckpt").state_dict()
    assert not (tmp_path / "touched").exists()


def test_damaged_scores_are_refused(tmp_path):
    conformal = cpal.ConformalCallback(PAIRS)
    fit([conformal], tmp_path)
    path = tmp_path / "last.ckpt"
    scores = conformal.state_dict()["scores"].numpy().tobytes()
    for content in (
        path.read_bytes().replace(scores, bytes(len(scores))),
        path.read_bytes()[:999],
        path.read_bytes()[:-99],
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            cpal.ConformalCallback().load_checkpoint(path)


@pytest.mark.parametrize("loader, message", [(None, "calibration loader"), ([], "empty"), ([{"x": RAW}], "labels=")])
def test_a_callback_that_cannot_work_fails_before_the_first_step(tmp_path, loader, message):
    module = Plain()
    with pytest.raises(InputError, match=message):
        fit([cpal.ConformalCallback(loader)], tmp_path, module)
    assert module.steps == 0


@pytest.mark.parametrize(
    "change",
    [lambda w: w.neg_(), lambda w: w.copy_(w.flip(0)), lambda w: w.copy_(w.flip(1)), lambda w: w[0, 0].add_(1e-6)],
    ids=["negated", "rows swapped", "columns swapped", "one entry"],
)
def test_any_change_of_the_weights_is_seen(change):
    module = Plain()
    conformal = cpal.ConformalCallback(PAIRS)
    before = conformal.calibration(module)
    assert conformal.calibration(module) is before
    change(module.layer.weight.data)
    assert conformal.calibration(module) is not before


def test_it_works_on_any_gpu_and_under_autocast(gpu, tmp_path):
    conformal = cpal.ConformalCallback(PAIRS)
    batch = next(iter(PAIRS))
    devices = [gpu.index] if gpu.type == "cuda" else 1
    module = fit([conformal], tmp_path, data=Normalising(), accelerator=gpu.type, devices=devices)[1]
    expected = conformal.prediction_sets(module, batch)
    loaded = cpal.ConformalCallback(datamodule=Normalising()).load_checkpoint(tmp_path / "last.ckpt")
    with torch.autocast(gpu.type, torch.float16):
        assert torch.equal(loaded.prediction_sets(module.to(gpu), batch), expected)


def test_unchanged_weights_stay_on_the_gpu():
    module = Plain()
    conformal = cpal.ConformalCallback(PAIRS)
    batch = next(iter(PAIRS))
    module.unused = torch.nn.Linear(1000, 1000)
    with pretend.machine("cuda:0") as device:
        conformal.prediction_sets(module.to(device), batch)
        pretend.state.operations.clear()
        conformal.prediction_sets(module, batch)
    assert 0 < pretend.state.operations[device, "bytes moved"] < module.unused.weight.nbytes / 100


class Evaluated(Plain):
    def validation_step(self, batch):
        self.log("val_loss", torch.nn.functional.cross_entropy(self(batch[0]), batch[1]))

    def test_step(self, batch):
        pass


NOISY = TensorDataset(
    RAW / 20 - 5, (RAW + 8 * torch.randn(120, 3, generator=torch.Generator().manual_seed(1))).argmax(1)
)
HELD, OTHERS = (DataLoader(torch.utils.data.Subset(NOISY, rows), 25) for rows in (range(50), range(50, 120)))


@pytest.mark.parametrize("class_conditional", [False, True])
def test_it_logs_the_coverage_and_size_of_its_sets(class_conditional):
    conformal = cpal.ConformalCallback(HELD, epsilon=0.2, class_conditional=class_conditional)
    other = cpal.ConformalCallback(HELD, score="lac", name="lac")
    trainer = lightning.Trainer(callbacks=[conformal, other], enable_checkpointing=False, **stranger.QUIET)
    module = Evaluated()
    inputs, labels = NOISY.tensors
    p = module(inputs).double().softmax(1).detach()
    sets = cpal.prediction_sets(p[:50], labels[:50], p[50:], 0.2, plain=True, class_conditional=class_conditional)
    expected = cpal.set_metrics(sets, labels[50:])
    assert 0.6 < expected["coverage"] < 1 and expected["set_size"] != 1
    for stage, run in {"val": trainer.validate, "test": trainer.test}.items():
        [logged] = run(module, OTHERS, verbose=False)
        assert logged[f"{stage}_coverage"] == pytest.approx(expected["coverage"])
        assert logged[f"{stage}_set_size"] == pytest.approx(expected["set_size"])
        assert f"{stage}_coverage_lac" in logged and not module._forward_hooks


def test_a_test_set_without_labels_is_still_tested():
    trainer = lightning.Trainer(callbacks=[cpal.ConformalCallback(HELD)], enable_checkpointing=False, **stranger.QUIET)
    with pytest.warns(UserWarning, match="logs no coverage"):
        assert trainer.test(Evaluated(), DataLoader([(x, "a.png") for x in RAW], 60), verbose=False) == [{}]


@pytest.mark.parametrize(
    "monitor, validation, is_guaranteed",
    [("val_loss", OTHERS, True), ("val_set_size", OTHERS, False), ("val_loss", HELD, False)],
    ids=["apart", "its metric", "its items"],
)
def test_coverage_is_measured_if_its_items_have_chosen_the_model(tmp_path, monitor, validation, is_guaranteed):
    conformal = cpal.ConformalCallback(HELD)
    best = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, monitor=monitor)
    module = Evaluated()
    lightning.Trainer(max_epochs=1, callbacks=[conformal, best], **stranger.QUIET).fit(module, OTHERS, validation)
    loaded = cpal.ConformalCallback().load_checkpoint(best.best_model_path)
    assert conformal.guaranteed == loaded.guaranteed == is_guaranteed
    if not is_guaranteed:
        with pytest.warns(UserWarning, match=f"measured.*{monitor}"):
            loaded.prediction_sets(module, RAW)


def test_it_takes_a_data_modules_calibration_loader(tmp_path):
    class WithCalibration(Normalising):
        def calibration_dataloader(self):
            return PAIRS

    conformal = cpal.ConformalCallback()
    module = fit([conformal], tmp_path, data=WithCalibration())[1]
    expected = cpal.ConformalCallback(PAIRS, datamodule=Normalising()).calibration(module)
    assert torch.equal(conformal.calibration(module).scores, expected.scores)


def test_it_feeds_select(tmp_path):
    conformal = cpal.ConformalCallback(HELD, score="aps")
    module = Plain()
    inputs, labels = NOISY.tensors
    p = module(inputs).double().softmax(1).detach()
    expected = cpal.select(
        "cpal_lr", 9, outputs=p[50:], embeddings=inputs[50:], calibration=(p[:50], labels[:50]), score="aps"
    )
    arguments = conformal.select_arguments(module, OTHERS, labelled=HELD)
    assert torch.equal(cpal.select("cpal_lr", 9, **arguments), expected)
    assert torch.equal(arguments["labelled_labels"], labels[:50]) and conformal.guaranteed
    fit([conformal], tmp_path)
    assert "steered" in conformal.caveat
    with pytest.raises(InputError, match="shuffle=False"):
        conformal.select_arguments(module, DataLoader(NOISY, shuffle=True))


def test_a_modules_own_metric_prevails_and_odd_validation_batches_stop_nothing():
    class Own(Plain):
        def validation_step(self, batch):
            self.log("val_coverage", 0.25)

    def metrics(loader):
        trainer = lightning.Trainer(
            max_epochs=2, callbacks=[cpal.ConformalCallback(HELD)], enable_checkpointing=False, **stranger.QUIET
        )
        trainer.fit(Own(), PAIRS, loader)
        return trainer.callback_metrics

    assert metrics(OTHERS)["val_coverage"] == 0.25
    assert metrics(DataLoader([(torch.zeros(5), 0)])).keys() == {"val_coverage"}
    assert "val_set_size" in metrics(DataLoader([(RAW[0], 0), (RAW[1], -100)], 2))


class Noisy(TensorDataset):
    def __getitem__(self, row):
        return RAW[row] + torch.randn(3), 0


def test_calibration_items_that_train_or_are_augmented_have_no_guarantee(tmp_path):
    for loader, cause in {
        DataLoader(TensorDataset(*PAIRS.dataset.tensors)): "trained",
        DataLoader(Noisy(RAW[:9])): "augm",
    }.items():
        conformal = cpal.ConformalCallback(loader)
        fit([conformal], tmp_path)
        assert cause in conformal.caveat
    with pytest.raises(InputError, match="draws random numbers"):
        conformal.select_arguments(Plain(), loader)
