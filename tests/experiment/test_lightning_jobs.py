"""Jobs that train a user's LightningModule, by the groups model, trainer, callbacks and logger."""

import pandas as pd
import pytest
import torch
import torchvision

import cpal
from cpal.errors import InputError
from cpal.experiment.tables import read_csv
from cpal.learners import resuming
from cpal.store import caching
from tests.learners import projects

pytestmark = pytest.mark.filterwarnings("ignore")
HERE = "tests.experiment.test_lightning_jobs"
THEIRS = "tests.learners.projects"
SMALL = ["trials=1", "budgets=[6,12]", "protocol=rounds", "conformal.size=19", "learner.batch_size=8"]
FITS = []


class Watched(projects.Killed):
    def on_train_start(self):
        validation = self.trainer.val_dataloaders
        sizes = len(self.trainer.train_dataloader.dataset), len(validation.dataset) if validation else 0
        FITS.append({"sizes": sizes, "first": self.head.weight.detach().clone(), "epoch": self.current_epoch})

    def on_train_end(self):
        FITS[-1]["last"] = self.head.weight.detach().clone()


class Composed(Watched):
    """As lightning-hydra-template's: a network and an optimiser from the config, among its hyperparameters."""

    def __init__(self, body, optimiser):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.body = body

    def configure_optimizers(self):
        return self.hparams.optimiser(self.parameters())


def job(module=f"{HERE}.Watched", epochs=2):
    data = ["data=dataset", f"data.train._target_={THEIRS}.points"]
    return [*data, "learner=lightning", f"model._target_={module}", f"trainer.max_epochs={epochs}", *SMALL]


@pytest.fixture(autouse=True)
def no_fits_yet():
    FITS.clear()


def picks(folder):
    return read_csv(folder / "picks.csv")["id"].tolist()


def test_each_trial_seeds_a_fresh_module_and_all_that_its_config_nests(run):
    body = "+model.body={_target_:torch.nn.Linear,in_features:4,out_features:16}"
    optimiser = "+model.optimiser={_target_:torch.optim.SGD,_partial_:true,lr:0.1}"
    settings = ["trials=2", "baselines=[]", "split.validation=10", "callbacks=early_stopping"]
    results = run(*job(f"{HERE}.Composed"), body, optimiser, *settings)
    assert [fit["sizes"] for fit in FITS] == [(15, 10)] * 2 + [(21, 10)] * 2 + [(27, 10)] * 2
    assert all(torch.equal(fit["first"], FITS[i % 2]["first"]) for i, fit in enumerate(FITS))
    assert not torch.equal(FITS[0]["first"], FITS[1]["first"])
    assert results["labels"].min() == 15 + 19 + 10


def test_loggers_write_each_fit_below_the_jobs_folder(run, tmp_path):
    settings = ["split.validation=10", "callbacks=[early_stopping,lr_monitor]", "trainer.log_every_n_steps=1"]
    plain = run(*job(), *settings[:1], "callbacks=early_stopping", into="plain")
    logged = run(*job(), *settings, "logger=[csv,tensorboard]")
    pd.testing.assert_frame_equal(plain.drop(columns="select_seconds"), logged.drop(columns="select_seconds"))
    logs = tmp_path / "run" / "logs"
    fits = sorted(str(path.relative_to(logs)) for path in logs.glob("*/*/acquired-*"))
    assert fits == [
        *(f"cpal_lr/seed-0/acquired-{count}" for count in (12, 6)),
        "initial/seed-0/acquired-0",
        *(f"random/seed-0/acquired-{count}" for count in (12, 6)),
    ]
    metrics = pd.read_csv(logs / fits[0] / "csv" / "version_0" / "metrics.csv")
    assert {"train_loss", "val_loss", "val_coverage", "val_set_size", "lr-SGD"} <= set(metrics)
    assert any((logs / fits[0]).glob("tensorboard/*/events.*")) and not any(tmp_path.rglob("*.ckpt"))


def test_a_warm_start_follows_its_own_arm(run):
    run(*job(), "learner.warm_start=true")
    initial, *later = FITS
    assert all(torch.equal(fit["first"], initial["last"]) for fit in later[:2])
    assert all(torch.equal(fit["first"], before["last"]) for fit, before in zip(later[2:], later, strict=False))
    assert not torch.equal(later[0]["last"], later[1]["last"])


def test_a_killed_fit_goes_on_from_its_checkpoint(run, tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "FIRST_SAVE_SECONDS", 0)
    monkeypatch.setattr(resuming, "SAVING_SHARE", 1)
    settings = [*job(epochs=5), "baselines=[]", "split.validation=10", "callbacks=early_stopping"]
    settings.append("callbacks.early_stopping.monitor=val_distance")
    with caching(False, 0):
        run(*settings, into="unbroken")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP_IN_EPOCH", "3")
        run(*settings)
    FITS.clear()
    run(*settings)
    assert [fit["epoch"] for fit in FITS] == [3, 0, 0] and picks(tmp_path / "run") == picks(tmp_path / "unbroken")


def test_a_fit_that_starts_again_keeps_nothing_of_the_killed_one(run, tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "FIRST_SAVE_SECONDS", 1e9)
    settings = [*job(epochs=4), "baselines=[]", "budgets=[6]", "callbacks=model_checkpoint"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP_IN_EPOCH", "2")
        run(*settings)
    run(*settings)
    assert [path.name[:7] for path in (tmp_path / "run" / "logs" / "initial").rglob("*.ckpt")] == ["epoch=3"]


def test_bald_runs_a_stored_network_without_training_it_again(run, tmp_path):
    run(*job(), "strategy=bald", "baselines=[]", into="first")
    FITS.clear()
    run(*job(), "strategy=bald", "baselines=[]", "cache_gb=4", into="second")
    assert not FITS and picks(tmp_path / "first") == picks(tmp_path / "second")


def test_random_all_keeps_the_validation_items_to_stop_by(run):
    run(*job(), "strategy=random", "baselines=[random_all]", "budgets=[6]", "split.validation=10")
    assert {fit["sizes"] for fit in FITS} == {(15, 10), (21, 10), (15 + 19, 10), (21 + 19, 10)}


def test_a_data_module_is_a_data_set_whose_own_validation_labels_go_unused(run, tmp_path):
    data = ["data=digits", f"data._target_={THEIRS}.PhotoData", "~data.size", "trainer.max_epochs=4"]
    results = run(*job(f"{THEIRS}.Dicts")[2:], *data, "baselines=[]")
    assert results["accuracy"].iloc[-1] > 0.9 and set(results["data"]) == {"PhotoData"}
    model = cpal.load_model(tmp_path / "run" / "model.pt", network=projects.Dicts, datamodule=projects.PhotoData())
    predicted = torch.tensor([int(name) for name in model.predict(projects.NORMALISE(projects.IMAGES[120:]))])
    assert (predicted == projects.LABELS[120:]).double().mean() == results["accuracy"].iloc[-1]


def test_other_training_settings_are_other_models(plan):
    changes = ["trainer.max_epochs=3", "+model.lr=0.2", "callbacks=model_checkpoint", f"model._target_={THEIRS}.Pairs"]
    keys = [plan(*job(), change).learner_key for change in [*changes, "seed=0", "logger=csv"]]
    assert len(set(keys)) == len(changes) + 1


def test_the_other_package_name_works_too(run, tmp_path):
    run(*job(f"{THEIRS}.OldPackage"), "baselines=[]", "split.validation=10", "callbacks=early_stopping", "logger=csv")
    assert "val_acc" in next((tmp_path / "run").rglob("metrics.csv")).read_text()


def test_ddp_trains_a_fit_in_two_processes(run, tmp_path, monkeypatch):
    for name, value in {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "MASTER_PORT": ""}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("MASTER_PORT")
    settings = [
        "split.initial_per_class=0",
        "budgets=[32]",
        "baselines=[]",
        "trainer.strategy=ddp",
        "trainer.devices=2",
    ]
    results = run(*job(f"{THEIRS}.Validating", 9), *settings, "callbacks=model_checkpoint")
    [checkpoint] = (tmp_path / "run" / "logs").rglob("*.ckpt")
    assert checkpoint.name == "epoch=8-step=18.ckpt" and results["accuracy"].iloc[-1] > 0.6  # two steps in each epoch


@pytest.mark.parametrize(
    "overrides, message",
    [
        (["learner=lightning"], "model is not set"),
        (["model=resnet18"], "needs learner=lightning"),
        (["learner=logistic", "trainer.max_epochs=3"], "for networks"),
        (["logger=wandb", "+logger.wandb.project=mine"], "keys of wandb"),
        ([*job(), "+trainer.max_epoch=3"], "Did you mean max_epochs"),
        ([*job(), "trainer.precision=17"], "trainer: .*17"),
        ([*job(), "+model.rate=3"], "model.rate is not a setting"),
        (job(f"{HERE}.Composed"), r"\+model.body=VALUE"),
        ([*job(), "callbacks=early_stopping"], "split.validation"),
        ([*job(), "callbacks=model_checkpoint", "callbacks.model_checkpoint.mode=best"], "model_checkpoint: `mode`"),
        ([*job(), "callbacks=early_stopping", "callbacks.early_stopping.patience=ten"], "patience: .* integer"),
        ([*job(), "trainer.max_epochs=ten"], "max_epochs: .* integer"),
        ([*job(), "trainer.val_check_interval=100"], "val_check_interval"),
        ([*job(), "+trainer.logger=true"], "a group of its own"),
        ([*job(), "+callbacks.patience=3"], "_target_"),
        ([*job(), "callbacks=lr_monitor"], "no logger"),
        ([*job(), "trainer.devices=2", "+trainer.num_nodes=2"], "one machine"),
    ],
)
def test_a_bad_setting_is_named_before_any_training(run, overrides, message):
    with pytest.raises(InputError, match=message):
        run(*overrides)
    assert not any("last" in fit for fit in FITS)


CNN = ["trials=1", "budgets=[10]", "baselines=[]", "split.pool=100", "split.test=200", "learner.recipe.lr=0.02"]


def test_the_groups_work_for_the_papers_networks(run, tmp_path):
    settings = ["split.validation=30", "callbacks=[early_stopping,lr_monitor]", "logger=csv", "trainer.max_steps=30"]
    results = run(*CNN, *settings, "trainer.gradient_clip_val=5")
    metrics = pd.read_csv(next((tmp_path / "run" / "logs" / "initial").rglob("metrics.csv")))
    assert {"train_loss", "val_acc", "val_coverage"} <= set(metrics) and metrics["step"].max() == 29
    assert results["accuracy"].min() > 0.6
    digits = cpal.data.digits()
    predicted = cpal.load_model(tmp_path / "run" / "model.pt").predict(digits.inputs)
    assert (torch.tensor([int(name) for name in predicted]) == digits.labels).double().mean() > 0.6


def test_a_logger_alone_keeps_the_fast_path_and_its_results(run, tmp_path):
    plain, logged = (run(*CNN, "learner.recipe.steps=25", f"logger={name}", into=name) for name in ("none", "csv"))
    assert plain["accuracy"].equals(logged["accuracy"])
    metrics = pd.read_csv(next((tmp_path / "csv").rglob("metrics.csv")))
    assert metrics["train/step"].dropna().tolist() == [20, 25, 45, 50]


@pytest.mark.parametrize("model", [["model=resnet18", "model.width=2"], ["model=cnn"]], ids=["resnet18", "cnn"])
def test_a_model_of_cpals_own_loads_by_itself(run, tmp_path, model):
    run(*CNN[:-1], "learner=lightning", *model, "trainer.max_epochs=1")
    assert cpal.load_model(tmp_path / "run" / "model.pt").outputs(cpal.data.digits().inputs[:3]).shape == (3, 10)


def test_a_cnn_can_start_cold_and_go_on_warm(run):
    settings = ["split.initial_per_class=0", "protocol=rounds", "budgets=[20,40]", "learner.recipe.steps=3"]
    warm, fresh = (run(*CNN, *settings, f"learner.warm_start={on}", into=on)["accuracy"] for on in ("true", "false"))
    assert warm[1] == fresh[1] and warm[2] != fresh[2]


def test_how_a_datasets_inputs_are_read_is_part_of_its_fingerprint(photos):
    pictures = torchvision.datasets.ImageFolder(photos)
    dicts = [{"good": x, "other": -x, "label": y} for x, y in projects.points()]
    data = [cpal.data.from_dataset(pictures, **each) for each in ({}, {"size": 8}, {"grey": True})]
    data += [cpal.data.from_dataset(dicts, input_key=key) for key in ("good", "other")]
    assert len({each.fingerprint for each in data}) == 5


def test_a_saved_model_gives_its_transform_whole_pictures(run, photos, tmp_path):
    data = ["data.train._target_=torchvision.datasets.ImageFolder", f"+data.train.root={photos}", "data.size=4"]
    transform = "+learner.train_transform={_target_:torchvision.transforms.ToTensor}"
    run(*job(f"{THEIRS}.Pairs"), *data, transform, "+model.inputs=1440", "baselines=[]", "budgets=[6]")
    learner = cpal.LightningLearner(
        lambda: projects.Pairs(inputs=1440), projects.trainer(), train_transform=torchvision.transforms.ToTensor()
    )
    model = cpal.load_model(tmp_path / "run" / "model.pt", learner=learner)
    assert model.predict([photos / "red" / "00.png", photos / "blue" / "00.png"]) == ["red", "blue"]
    assert model.predict(torchvision.datasets.ImageFolder(photos))[::40] == ["blue", "green", "red"]


def test_a_users_config_that_cpals_own_would_hide_is_named(command, tmp_path):
    for name, content in {"logger/csv": "mine: {_target_: builtins.dict}", "logger/all": "defaults: [csv]"}.items():
        (tmp_path / "conf" / "logger").mkdir(parents=True, exist_ok=True)
        (tmp_path / "conf" / f"{name}.yaml").write_text(content)
    done = command("--config-dir", "conf", "logger=all")
    assert done.returncode and "csv.yaml would go unused" in done.stderr
