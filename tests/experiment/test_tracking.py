import json
import logging
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import MagicMock, Mock

import pandas as pd
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger
from typer.testing import CliRunner

from cpal.cli import app
from cpal.errors import CpalError, InputError
from cpal.experiment import job, wandb_runs
from cpal.experiment.dashboard import build_workspace, jobs_below, save_workspace, settings_note
from cpal.experiment.tracking import terminal, tracker, wandb_sink
from cpal.experiment.tracking.claims import Claims
from cpal.learners.journal import Journal
from cpal.learners.journal_callback import JournalCallback
from cpal.strategies.pool import Strategy
from tests.experiment.test_lightning_jobs import CNN
from tests.experiment.test_lightning_jobs import job as lightning_job
from tests.learners.projects import Pairs, points, trainer

HERE = "tests.experiment.test_tracking"
OFFLINE = "wandb.mode=offline"


@pytest.fixture(autouse=True)
def fresh_wandb():
    """W&B reads the environment once for each process."""
    yield
    wandb_runs.import_wandb().teardown()


def read_run(path):
    program = Path(wandb_runs.import_wandb().__file__).parent / "bin" / "wandb-core"  # `wandb leet`, without Python
    arguments = ["leet", "inspect", "--no-observability", "--json", "--run-file", *path.glob("*.wandb"), path.parent]
    text = subprocess.run([program, *arguments], capture_output=True).stdout
    records = {}
    for record in map(json.loads, text.splitlines()):
        records.setdefault(record["type"], []).append(record[record["type"]])
    return records


def offline_runs(folder):
    """The records of each offline run, by its name."""
    runs = [records for records in map(read_run, folder.rglob("offline-run-*")) if records]
    by_name = {records["run"][0]["display_name"]: records for records in runs}
    assert len(by_name) == len(runs)
    return by_name


def rows_of(records, key="labels"):
    return [each["item"] for each in records.get("history", []) if key in each["item"]]


def column(records, key):
    return [row[key] for row in rows_of(records, key)]


def config_of(records):
    return records["run"][0]["config"]["update"]


def test_each_strategy_and_seed_is_a_run(run, photos, tmp_path):
    results = run("data=folder", f"data.root={photos}", "learner=rlsdla", "data.size=4", "trials=2", OFFLINE)
    runs = offline_runs(tmp_path)
    assert set(runs) == {f"photos, rlsdla, {arm}, seed {seed}" for arm in ("cpal_lr", "random") for seed in (0, 1)}
    groups = {(each["run"][0]["run_group"], config_of(each)["strategy"]) for each in runs.values()}
    assert len(groups) == len(dict(groups)) == 2
    records = runs["photos, rlsdla, cpal_lr, seed 1"]
    ours = results.query("strategy == 'cpal_lr' and seed == 1")
    assert column(records, "labels") == ours["labels"].tolist()
    for key in ("accuracy", "coverage", "set_size", "val_e", "sin_p", "avg_c"):
        assert column(records, f"test/{key}") == pytest.approx(ours[key].tolist())
    assert column(records, "select/eta") == pytest.approx(ours["eta"].dropna().tolist())
    axes = {each.get("glob_name"): each.get("step_metric") for each in records["metric"]}
    assert (axes["test/*"], axes["train/*"]) == ("labels", "train/step")
    assert {"seed": 1, "eta": "auto", "lam": 0.3, "k": 10, "solver": "newton"}.items() <= config_of(records).items()

    assert {"environment", "stats", "output", "output_raw"}.isdisjoint(records) and records["run"][0]["host"] == "none"
    assert str(tmp_path) not in json.dumps(records["run"]) and "git" not in records["run"][0]
    files = [path for path in tmp_path.glob("run/wandb/offline-run-*/files/**/*") if path.is_file()]
    assert [path.suffixes for path in files] == [[".table", ".json"]] * 2
    assert json.loads(files[0].read_text())["columns"] == ["rank", "id", "label"]


def test_runs_beyond_those_that_may_be_open_are_logged_at_the_end(run, small, tmp_path, monkeypatch):
    for module in (tracker, wandb_sink):
        monkeypatch.setattr(module, "MOST_LIVE", 2)
    run(*small, "budgets=[8]", "strategy=margin", "baselines=[]", "logger=csv", OFFLINE)
    assert [len(rows_of(records)) for records in offline_runs(tmp_path).values()] == [2] * 3
    assert [len(pd.read_csv(path)) for path in tmp_path.rglob("metrics.csv")] == [2] * 3


def test_many_seeds_are_one_run_with_their_mean_and_spread(run, small, tmp_path):
    by_labels = run(*small, "trials=11", "budgets=[8]", "strategy=margin", "baselines=[]", OFFLINE).groupby("labels")[
        "accuracy"
    ]
    [(name, records)] = offline_runs(tmp_path).items()
    assert name.endswith("margin, seeds 0 to 10")
    assert column(records, "test/accuracy") == pytest.approx(by_labels.mean().tolist())
    assert column(records, "test/accuracy_std") == pytest.approx(by_labels.std().tolist())


class Watching(Pairs):
    """In its third fit, it reads its own run back until that shows this fit's first step."""

    seen = None
    folder = None

    def on_train_epoch_end(self):
        deadline = time.monotonic() + 20
        while len(self.trainer.train_dataloader.dataset) == 27 and not Watching.seen and time.monotonic() < deadline:
            for records in offline_runs(self.folder).values():
                Watching.seen = records if 11 in column(records, "train/step") else None
            time.sleep(0.1)


def test_a_run_reads_back_while_its_job_is_going(run, tmp_path, monkeypatch):
    monkeypatch.setattr(Watching, "folder", tmp_path)
    results = run(*lightning_job(f"{HERE}.Watching"), "baselines=[]", OFFLINE)
    assert "exit" not in Watching.seen
    assert column(Watching.seen, "test/accuracy") == pytest.approx(results["accuracy"].tolist()[:2])
    assert len(column(Watching.seen, "train/loss")) == len(column(Watching.seen, "train/lr")) == 3


class Drawing(Pairs):
    def on_train_end(self):
        self.logger.log_image("weights", [torch.zeros(1, 4, 4, dtype=torch.uint8)])
        self.logger.log_metrics({"direct": 7})


def test_the_wandb_logger_is_the_jobs_own_run(run, tmp_path, interrupted):
    settings = [*lightning_job(f"{HERE}.Drawing"), "baselines=[]", "budgets=[6]", "logger=wandb"]
    run(*settings, "trainer.log_every_n_steps=1", OFFLINE)
    [records] = offline_runs(tmp_path).values()
    assert [row["train/step"] for row in rows_of(records, "module/train_loss")] == list(range(1, 11))
    assert column(records, "module/direct") == [7, 7] and json.dumps(records["history"]).count("images/separated") == 2
    interrupted(lambda: run(*settings, "budgets=[6,12]", OFFLINE, into="stopped"))
    for project in ("cpal", "other"):
        run(*settings, "budgets=[6,12]", OFFLINE, f"wandb.project={project}", into="stopped")
    assert len(list(tmp_path.glob("stopped/wandb/offline-run-*"))) == 2
    assert any(tmp_path.glob("stopped/superseded/1/offline-run-*/files/media/images/*"))
    run(*settings, "seed=1", into="disabled")
    assert not (tmp_path / "disabled" / "wandb").exists()


def test_the_journal_has_each_steps_own_loss_and_rate(tmp_path):
    class Scheduled(Pairs):
        def training_step(self, batch):
            loss = torch.nn.functional.cross_entropy(self(batch[0]), batch[1])
            steps[self.global_step + 1] = (loss.item(), self.optimizers().param_groups[0]["lr"])
            return loss

        def configure_optimizers(self):
            scheduler = torch.optim.lr_scheduler.ExponentialLR(torch.optim.SGD(self.parameters(), 0.1), 0.5)
            return [scheduler.optimizer], [{"scheduler": scheduler, "interval": "step"}]

    steps = {}
    journal = Journal(tmp_path / "fit.jsonl")
    settings = {"max_steps": 4, "accumulate_grad_batches": 2, "log_every_n_steps": 2}
    loader = torch.utils.data.DataLoader(points(), 4)
    trainer(callbacks=[JournalCallback(journal)], **settings)().fit(Scheduled(), loader)
    logged = {row["train/step"]: (row["train/loss"], row["train/lr"]) for row in journal.read()}
    assert logged == {step: pytest.approx(steps[step]) for step in (1, 2, 4)}


def test_manual_steps_show_their_loss_and_each_validation_counts_once(tmp_path):
    class Manual(Pairs):
        def setup(self, stage):
            self.automatic_optimization = False

        def training_step(self, batch):
            self.log("train/loss", 0.25)

        def validation_step(self, batch):
            self.log("val_loss", 1.0)

    journal = Journal(tmp_path / "fit.jsonl")
    loader = torch.utils.data.DataLoader(points(), 80)
    settings = {"check_val_every_n_epoch": 2, "log_every_n_steps": 2}
    trainer(5, callbacks=[JournalCallback(journal)], **settings)().fit(Manual(), loader, loader)
    table = pd.DataFrame(journal.read()).set_index("train/step")
    assert table["train/loss"].dropna().to_dict() == dict.fromkeys([1, 2, 4, 6, 8, 10], 0.25)
    assert table["module/val_loss"].dropna().index.tolist() == [4, 8]


def test_a_fit_that_goes_on_writes_no_step_again(tmp_path):
    path = tmp_path / "fit.jsonl"
    for steps in ([1, 2, 3], [2, 3, 4]):
        journal = Journal(path)
        for step in steps:
            journal.write({"loss": 1 / step}, step)
    path.write_text(path.read_text() + '{"train/st')
    assert [row["train/step"] for row in Journal(path).read()] == [1, 2, 3, 4]


def test_csv_and_tensorboard_get_the_same_rows_even_from_the_cache(run, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = [*CNN, "learner.recipe.steps=25", "budgets=[10,20]"]
    run(*settings, into="first")
    run(*settings, "logger=[csv,tensorboard]", OFFLINE)
    [records] = offline_runs(tmp_path).values()
    assert column(records, "train/step") == [20, 25, 45, 50, 70, 75]
    folder = tmp_path / "run" / "logs" / "cpal_lr" / "seed-0" / "all-rounds"
    table = pd.read_csv(folder / "csv" / "version_0" / "metrics.csv")
    events = EventAccumulator(str(folder / "tensorboard" / "version_0")).Reload()
    for key in {key for each in records["history"] for key in each["item"] if key[0] != "_"}:
        assert table[key].dropna().tolist() == pytest.approx(column(records, key))
        assert [event.value for event in events.Scalars(key)] == pytest.approx(column(records, key))


def test_loggers_write_only_in_the_jobs_own_thread(run, monkeypatch):
    """Another thread's file would join the transaction in which Lightning saves a checkpoint, and break it."""
    threads = set()
    monkeypatch.setattr(tracker, "SECONDS_BETWEEN_LOOKS", 0.001)
    monkeypatch.setattr(CSVLogger, "save", lambda logger: threads.add(threading.current_thread()))
    run(*CNN, "learner.recipe.steps=25", "logger=csv")
    assert threads == {threading.current_thread()}


def test_the_terminal_shows_the_round_the_loss_and_the_time_left(run, monkeypatch, caplog):
    monkeypatch.setattr(terminal, "SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(tracker, "SECONDS_BETWEEN_LOOKS", 0.01)
    with caplog.at_level(logging.INFO):
        run(*CNN, "learner.recipe.steps=25", "budgets=[10,20]", "protocol=rounds")
    assert pd.Series(caplog.messages).str.fullmatch(r"Round 1 of 2, loss [\d.]+, about \d+ s left").any()


def test_slow_picks_are_not_taken_for_slow_training(plan, small, monkeypatch):
    monkeypatch.setattr(terminal, "time", Mock(monotonic=Mock(side_effect=[0, 1, 21, 22, 42, 42])))
    shown = terminal.Terminal(plan(*small))  # three trials, two strategies and three budgets, chosen at once
    for _ in range(2):
        shown.add([0, 0], was_trained=True)
        shown.chose(2)
    assert shown.status() == f"Round 0 of 3, about {20 + 1 + 18} s left"


class Mine(Strategy):
    def __init__(self, seed=3, weights="/home/someone/weights.pt"):
        self.seed = seed
        self.weights = weights
        self.calls = 0
        self.helper = object()

    def select(self, pool, size, rng):
        self.calls += 1
        return pool.ids[:size]


def test_a_strategys_settings_replace_none_of_the_jobs_and_show_no_path(run, small, tmp_path):
    for _ in range(2):
        results = run(*small, "trials=1", "strategy=random", f"strategy._target_={HERE}.Mine", "baselines=[]", OFFLINE)
    assert results["setting"].str.endswith("calls=0 helper=<object object>").all()
    [records] = offline_runs(tmp_path).values()
    assert {"seed": 0, "strategy_seed": 3, "weights": "(a path)"}.items() <= config_of(records).items()
    assert "someone" not in json.dumps(records["run"])


def test_pictures_are_logged_when_asked(run, photos, tmp_path):
    run(
        "data=folder",
        f"data.root={photos}",
        "learner=svm",
        "budgets=[3]",
        "trials=1",
        "wandb.mode=offline",
        "wandb.images=true",
    )
    for records in offline_runs(tmp_path).values():
        assert sum(entry["path"].endswith(".png") for entry in records["artifact"][0]["manifest"]["contents"]) == 3


@pytest.fixture
def interrupted(monkeypatch):
    """Start a job, and stop it at its third model."""

    def start(run_job):
        measure = job.measure
        calls = iter([measure, measure, Mock(side_effect=KeyboardInterrupt)])
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(job, "measure", lambda *arguments: next(calls)(*arguments))
            run_job()

    return start


def test_no_row_is_logged_twice(run, small, tmp_path, interrupted):
    settings = [*small, "trials=1", "logger=csv", OFFLINE]
    interrupted(lambda: run(*settings))
    assert sorted(len(rows_of(records)) for records in offline_runs(tmp_path).values()) == [1, 2]
    for _ in range(2):
        run(*settings)
    labels = [219, 227, 231, 235]
    assert [column(records, "labels") for records in offline_runs(tmp_path).values()] == [labels] * 2
    assert [pd.read_csv(path)["labels"].tolist() for path in tmp_path.rglob("metrics.csv")] == [labels] * 2


@pytest.fixture
def service(monkeypatch):
    """In place of W&B's: the rows of each run by its id. A run that is resumed has their last values as its summary."""
    rows = {}

    def init(id, resume, **settings):
        had = rows.setdefault(id, [])
        summary = {key: value for row in had for key, value in row.items()}
        return MagicMock(resumed=resume == "allow" and bool(had), summary=summary, log=had.append)

    monkeypatch.setattr(wandb_runs.import_wandb(), "init", init)
    return rows


def test_an_online_run_goes_on_and_a_finished_job_uploads_the_same(run, tmp_path, service, interrupted):
    settings = [*CNN, "learner.recipe.steps=25", "budgets=[10,20]"]
    interrupted(lambda: run(*settings, "wandb.mode=online"))
    run(*settings, "wandb.mode=online")
    run(*settings, into="later")
    run(*settings, "wandb.mode=online", into="later")
    for rows in service.values():
        assert [row.get("train/step", "round") for row in rows] == [20, 25, "round", 45, 50, "round", 70, 75, "round"]
    assert len(service) == 2
    (tmp_path / "later" / "metrics.jsonl").unlink()
    run(*settings, "wandb.mode=online", into="later")
    with pytest.raises(InputError, match=r"metrics\.jsonl is missing"):
        run(*settings, "wandb.mode=online", "wandb.project=other", into="later")


def test_a_baseline_is_not_logged_again_after_a_strategy_is_edited(run, small, tmp_path, service):
    for _ in range(2):
        run(*small, "trials=1", "wandb.mode=online")
        manifest = tmp_path / "run" / "run.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"origin": "other code"}))
    assert [len(rows) for rows in service.values()] == [4, 4]


def test_a_service_that_refuses_stops_the_job_before_training(run, small, tmp_path, monkeypatch):
    wandb = wandb_runs.import_wandb()
    monkeypatch.setattr(wandb, "init", Mock(side_effect=wandb.errors.CommError("No such entity.")))
    with pytest.raises(CpalError, match="No such entity"):
        run(*small, "wandb.mode=online")
    assert not (tmp_path / "run" / "fits").exists()


def test_the_baseline_of_a_job_that_failed_is_logged_by_the_next(plan, small, tmp_path, interrupted):
    def start(lam):
        job.run_job(plan(*small, "trials=1", f"strategy.lam={lam}", OFFLINE), tmp_path / str(lam), sweep=tmp_path)

    interrupted(lambda: start(1))
    start(2)
    start(1)
    assert [len(rows_of(records)) for records in offline_runs(tmp_path).values()] == [4] * 3


def test_one_of_many_jobs_gets_each_claim(tmp_path):
    def claim_all(name):
        claims = Claims(tmp_path, tmp_path / name)
        return claims.token, [run for run in "abcdefghij" if claims.claim(run)]

    with ThreadPoolExecutor(8) as jobs:
        tokens, runs = zip(*jobs.map(claim_all, "12345678"), strict=True)
    assert len(set(tokens)) == 1 and sorted(run for each in runs for run in each) == list("abcdefghij")


def test_online_without_a_login_stops_before_training(command, small, tmp_path):
    done = command(*small, "wandb.mode=online")
    assert done.returncode == 1 and "wandb login" in done.stderr and not list(tmp_path.rglob("run.json"))


@pytest.mark.parametrize(
    "asked, variable, mode",
    [
        ("online", "offline", "offline"),
        ("online", "dryrun", "offline"),
        ("online", "disabled", "disabled"),
        ("offline", "disabled", "disabled"),
        ("offline", "online", "offline"),
        ("disabled", "offline", "disabled"),
    ],
)
def test_the_variable_only_ever_lowers_the_mode(plan, small, monkeypatch, asked, variable, mode):
    monkeypatch.setenv("WANDB_MODE", variable)
    monkeypatch.setattr(wandb_runs.import_wandb(), "login", pytest.fail)
    settings = plan(*small, f"wandb.mode={asked}").settings.wandb
    wandb_runs.check_wandb(settings)
    assert wandb_runs.effective_mode(settings) == mode


def test_a_job_that_is_kept_offline_starts_offline_runs(run, small, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    init = Mock(side_effect=ZeroDivisionError)
    monkeypatch.setattr(wandb_runs.import_wandb(), "init", init)
    with pytest.raises(ZeroDivisionError):
        run(*small, "trials=1", "wandb.mode=online")
    assert init.call_args.kwargs["mode"] == "offline"
    with pytest.raises(InputError, match="WANDB_MODE=offline"):
        wandb_runs.require_login()


@pytest.mark.parametrize("setting", ["project=a/b", "project=''", "entity=team/project", f"group={'g' * 129}"])
def test_a_name_that_would_fail_is_refused_at_once(plan, small, setting):
    with pytest.raises(InputError, match=f"wandb.{setting.partition('=')[0]}"):
        wandb_runs.check_wandb(plan(*small, "wandb.mode=offline", f"wandb.{setting}").settings.wandb)


@pytest.mark.parametrize("name, value", [("WANDB_MODE", "of"), ("WANDB_TAGS", "t" * 99), ("WANDB_PROJECT", "a/b")])
def test_a_variable_that_would_fail_is_refused_at_once(plan, small, monkeypatch, name, value):
    with monkeypatch.context() as patch, pytest.raises(InputError, match=name):
        patch.setenv(name, value)
        wandb_runs.check_wandb(plan(*small, "wandb.mode=offline").settings.wandb)


def test_a_sweep_logs_its_baseline_once_and_data_for_every_panel(command, tmp_path):
    pytest.importorskip("wandb_workspaces")
    experiment = ["+experiment=ar_cnn", "data=generated_faces", "data.size=28"]
    shortened = [
        "learner.recipe.steps=2",
        "trials=1",
        "budgets=[10]",
        "split.pool=80",
        "split.test=100",
        "conformal.size=29",
    ]
    done = command("-m", *experiment, *shortened, "strategy.eta=0.01,0.1", "strategy.lam=0,2", "hydra.sweep.dir=sweep")
    assert done.returncode == 0, done.stderr
    runs = offline_runs(tmp_path).values()
    assert sorted(config_of(records)["strategy"] for records in runs) == ["cpal_lr"] * 4 + ["random"]
    assert len({records["run"][0]["run_group"] for records in runs}) == 5

    workspace = build_workspace("team", "cpal", jobs_below(tmp_path / "sweep"))
    used = [*workspace.runset_settings.groupby]
    for panel in (panel for section in workspace.sections for panel in section.panels):
        for axis in (getattr(panel, name, None) for name in ("x", "y", "z", "columns")):
            used += [getattr(each, "metric", each) for each in (axis if isinstance(axis, list) else [axis]) if each]
    names = {getattr(each, "name", each) for each in used}
    assert {"test/coverage", "train/loss", "train/lr", "eta", "lam", "select/residual"} <= names
    assert "eta_scale" not in names
    for records in (each for each in runs if config_of(each)["strategy"] == "cpal_lr"):
        assert names <= {*config_of(records), *(key for each in records["history"] for key in each["item"])}
    assert "test/val_e" in workspace._to_model().spec.model_dump_json(by_alias=True)
    with pytest.raises(InputError, match="wandb login"):
        save_workspace("team", "cpal")


def test_a_preview_lists_every_panel_without_a_login_or_a_connection(run, small, tmp_path, monkeypatch):
    pytest.importorskip("wandb_workspaces")
    run(*small, "trials=1", "budgets=[8]", "baselines=[]", "grid.eta_scale=[0.1,1]", "grid.lam=[0,1]")
    monkeypatch.setattr(socket.socket, "connect", pytest.fail)
    shown = CliRunner().invoke(app, ["dashboard", "--preview", "--jobs", str(tmp_path)], catch_exceptions=False).output
    assert shown.startswith(f"Settings are those that vary in {tmp_path}: eta_scale and lam.\n")
    assert settings_note(tmp_path, []) == f"No setting varies in {tmp_path}, so none is plotted."
    assert "\nTraining\n  Loss: train/loss against train/step\n" in shown
    assert "  By eta_scale: validation/accuracy against eta_scale (log scale)\n" in shown
    assert "  By eta_scale and lam: lam against eta_scale, coloured by validation/accuracy\n" in shown
    assert "parallel axes of eta_scale, lam, validation/accuracy\n" in shown
    sections = build_workspace("team", "cpal", jobs_below(tmp_path)).sections
    assert shown.count("\n  ") == sum(len(section.panels) for section in sections)
    assert "--preview" in str(CliRunner().invoke(app, ["dashboard"]).exception)


def test_the_workspace_plots_a_learners_setting_if_that_is_what_varies(run, small, tmp_path):
    pytest.importorskip("wandb_workspaces")
    for value in (1, 100):
        run(*small, "trials=1", f"learner.estimator.C={value}", into=str(value))
    sections = {section.name: section for section in build_workspace("team", "cpal", jobs_below(tmp_path)).sections}
    parallel, scatter = sections["Settings"].panels
    assert [each.metric.name for each in parallel.columns] == ["learner.estimator.C", "validation/accuracy"]
    assert (scatter.x.name, scatter.log_x) == ("learner.estimator.C", True)
