import json
import subprocess
import sys
from unittest.mock import Mock

import pytest

from cpal.errors import InputError
from cpal.experiment import tracking, wandb_runs
from cpal.experiment.dashboard import build_workspace, save_workspace


@pytest.fixture(autouse=True)
def fresh_wandb():
    """W&B reads the environment once for each process."""
    yield
    wandb_runs.import_wandb().teardown()


def offline_runs(folder):
    """The records of each offline run, by its name."""
    runs = []
    for path in folder.rglob("offline-run-*"):
        text = subprocess.check_output([sys.executable, "-m", "wandb", "leet", "inspect", "--json", path], text=True)
        records = {}
        for record in map(json.loads, text.splitlines()):
            records.setdefault(record["type"], []).append(record[record["type"]])
        runs.append((records["run"][0]["display_name"], records))
    assert len(dict(runs)) == len(runs)
    return dict(runs)


def rows_of(records):
    return [each["item"] for each in records["history"]]


def test_an_offline_run_reads_back(run, photos, tmp_path):
    results = run(
        "data=folder", f"data.root={photos}", "learner=rlsdla", "data.size=4", "trials=3", "wandb.mode=offline"
    )
    runs = offline_runs(tmp_path)
    assert set(runs) == {"photos, rlsdla, cpal_lr", "photos, rlsdla, random"}
    records, ours = runs["photos, rlsdla, cpal_lr"], results.query("strategy == 'cpal_lr'")
    for key in ("accuracy", "coverage", "set_size", "val_e", "sin_p", "avg_c"):
        logged = {row["labels"]: row[f"test/{key}"] for row in rows_of(records)}
        assert logged == pytest.approx(ours.groupby("labels")[key].mean().to_dict())
    assert {each.get("glob_name"): each.get("step_metric") for each in records["metric"]}["test/*"] == "labels"
    config = records["run"][0]["config"]["update"]
    assert (config["eta"], config["lam"]) == (pytest.approx(ours["eta"].median()), 0.3)

    assert {"environment", "stats", "output", "output_raw"}.isdisjoint(records) and records["run"][0]["host"] == "none"
    assert str(tmp_path) not in json.dumps(records["run"]) and "git" not in records["run"][0]
    files = [path for path in tmp_path.glob("run/wandb/offline-run-*/files/**/*") if path.is_file()]
    assert [path.suffixes for path in files] == [[".table", ".json"]] * 2
    assert json.loads(files[0].read_text())["columns"] == ["rank", "id", "label"]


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


def test_no_row_is_logged_twice(run, small, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(tracking, "_picks_table", lambda plan, picks: 1 / 0)
        run(*small, "wandb.mode=offline")
    for _ in range(2):
        run(*small, "wandb.mode=offline")
    assert [[row["labels"] for row in rows_of(records)] for records in offline_runs(tmp_path).values()] == [
        [219, 227, 231, 235]
    ] * 2


def test_a_sweep_has_a_run_for_each_job_and_strategy(command, small, tmp_path):
    assert command("-m", *small, "strategy.lam=0,2", "hydra.sweep.dir=penalty").returncode == 0
    runs = [records["run"][0] for job in tmp_path.glob("penalty/*/") for records in offline_runs(job).values()]
    assert len({each["run_id"] for each in runs}) == 4 and {each["run_group"] for each in runs} == {"sweep penalty"}
    assert {each["config"]["update"].get("lam") for each in runs} == {0, 2, None}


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


def test_every_panel_shows_what_is_logged(run, small, tmp_path):
    pytest.importorskip("wandb_workspaces")
    run(*small, "baselines=[]", "wandb.mode=offline")
    [records] = offline_runs(tmp_path).values()
    logged = {*rows_of(records)[-1], *records["run"][0]["config"]["update"]}
    workspace = build_workspace("team", "cpal")
    used = [*workspace.runset_settings.groupby]
    for panel in (panel for section in workspace.sections for panel in section.panels):
        for axis in (getattr(panel, name, None) for name in ("x", "y", "z", "columns")):
            used += [getattr(each, "metric", each) for each in (axis if isinstance(axis, list) else [axis]) if each]
    names = {getattr(each, "name", each) for each in used}
    assert (
        {"test/coverage", "test/set_size", "test/val_e", "eta", "lam", "strategy", "select/residual"} <= names <= logged
    )
    assert "test/val_e" in workspace._to_model().spec.model_dump_json(by_alias=True)
    with pytest.raises(InputError, match="wandb login"):
        save_workspace("team", "cpal")
