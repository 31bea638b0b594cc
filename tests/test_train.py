"""`python -m cpal.train`, as a user starts it."""

import hashlib
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
from omegaconf import OmegaConf

from cpal.experiment.report.collect import collect
from cpal.experiment.tables import read_csv
from cpal.store import cache_folder

QUIET = "wandb.mode=disabled"


def results_below(folder):
    tables = [read_csv(path) for path in sorted(folder.rglob("results.csv"))]
    return pd.concat(tables, ignore_index=True).drop(columns="select_seconds")


def stored_fits(folder):
    return list(folder.glob("outputs/*/fits/[!.]*.pt"))


def stop_after(process, folder, fits, how):
    """Send a signal once so many fits are stored; returns the exit status."""
    while len(stored_fits(folder)) < fits:
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)
    process.send_signal(how)
    process.communicate(timeout=100)
    return process.returncode


def test_the_default_job_is_quiet_and_ends_with_its_table(command, tmp_path):
    done = command("trials=2", "learner.recipe.steps=40")
    assert (done.returncode, done.stderr) == (0, "")
    lines = [line for line in done.stdout.splitlines() if not line.startswith("Round ")]  # on a slow machine
    assert len(lines) < 21 and lines[5].split()[:6] == ["strategy", "acquired", "labels", "accuracy", "vs", "random"]
    assert "leads with a mean accuracy of" in " ".join(lines[-4:])
    [folder] = (tmp_path / "outputs").iterdir()
    files = {"results.csv", "picks.csv", "correct.npz", "learning_curve.png", "model.pt", "run.json"}
    files |= {"metrics.jsonl", "wandb"}
    assert {path.name for path in folder.iterdir()} == files


@pytest.mark.parametrize(
    "argument, message",
    [
        ("strategy.lambda=1", "strategy.lam"),
        ("trails=1", "Did you mean trials?"),
        ("+trails=1", "Did you mean trials?"),
        ("+experiment=yale_cnn", "yaleb_cnn"),
        ("trials=1,2", "has a comma. To sweep, add --multirun"),
        ("experiment=yaleb_cnn", "+experiment=yaleb_cnn"),
        ("budgets=[(1)]", "quote"),
        ("wandb.project=a/b", "wandb.project"),
        ("data=dataset", "data.train._target_"),
    ],
)
def test_a_bad_command_gets_one_line(command, tmp_path, argument, message):
    done = command(argument)
    assert done.returncode == 1 and message in done.stderr and done.stderr.count("\n") == 1
    assert not list(tmp_path.glob("outputs/*"))


def test_without_ar_it_offers_the_generated_faces(command):
    done = command("+experiment=ar_cnn", "trials=2", "data.root=~/no AR (é)")
    where, instead = done.stderr.splitlines()
    assert done.returncode == 1 and "no AR (é) does not exist" in where and "ARdatabase.html" in where
    assert instead.endswith("python -m cpal.train +experiment=ar_cnn trials=2 data=generated_faces")


def test_a_job_goes_on_after_any_stop_with_the_same_results(command, run, small, tmp_path):
    settings = [*small, "trials=40", "protocol=rounds", "baselines=[random,mclu]", QUIET]
    run(*settings, into="unbroken")
    advances = random.Random(0).sample(range(5, 50), 4)
    for more, how in zip(advances, [signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGKILL], strict=True):
        shutil.rmtree(cache_folder())
        fits = len(stored_fits(tmp_path)) + more  # a signal lands a few fits late, so count from here
        assert stop_after(command(*settings, wait=False), tmp_path, fits, how) != 0
    shutil.rmtree(cache_folder())
    finished = len(stored_fits(tmp_path))
    assert f"{finished} resumed from this folder" in command(*settings).stdout
    pd.testing.assert_frame_equal(results_below(tmp_path / "outputs"), results_below(tmp_path / "unbroken"))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_inside_lightning_is_not_success(command, tmp_path, how):
    process = command("trials=8", "threads=1", QUIET, wait=False)
    while not stored_fits(tmp_path) and process.poll() is None:
        time.sleep(0.01)
    time.sleep(0.15)  # well into the next fit
    assert stop_after(process, tmp_path, 1, how) in (128 + how, -how)


def test_a_job_goes_on_when_the_disk_has_room_again(run, small, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))  # writes fail half-way, as on a full disk
    try:
        with pytest.raises(OSError):
            run(*small)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (tmp_path / "run").rglob("*.*")] == ["run.json"]
    run(*small)
    shutil.rmtree(cache_folder())
    run(*small, into="unbroken")
    pd.testing.assert_frame_equal(results_below(tmp_path / "run"), results_below(tmp_path / "unbroken"))


def test_a_failed_job_spares_the_others_and_is_reported(command, small, tmp_path):
    done = command("-m", *small, "strategy.lam=0,-1,1", "cache=false", QUIET)
    [study], failures = collect(tmp_path / "multirun")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert len(study.folders) == 2 and len(failures) == 1 and "strategy.lam=-1" in failures[0]
    assert not cache_folder().exists()


@pytest.mark.parametrize("sweep", ["-m", "hydra.mode=MULTIRUN"])
def test_a_sweep_is_named_after_what_it_varies(command, tmp_path, sweep):
    """Its jobs are refused, which leaves their errors in their folders."""
    command(sweep, "wandb.group=été,b", "trials=0", "seed=0,1", "cache=false")
    [folder] = (tmp_path / "multirun").iterdir()
    assert folder.name == hashlib.sha256(b"seed=0,1 trials=0").hexdigest()[:8]
    errors = [path.read_text(encoding="utf-8") for path in folder.glob("digits-cnn-*/cpal-error.txt")]
    assert len(errors) == 2 and all("wandb.group='b'" in error for error in errors)


def test_every_launcher_gives_the_same_results(command, small, tmp_path):
    sweep = ["-m", *small, "strategy.lam=0,3", "threads=1", "cache=false", QUIET]
    launchers = [name for name in ("joblib", "submitit", "ray") if find_spec(name) and has_plugin(name)]
    if not launchers:
        pytest.skip("needs a launcher's extra")
    shutil.copy(Path(__file__).parent / "experiment" / "no_network.py", tmp_path / "sitecustomize.py")
    (tmp_path / "mine" / "strategy").mkdir(parents=True)
    (tmp_path / "mine" / "strategy" / "mine.yaml").write_text("defaults: [cpal_lr, _self_]\nk: ${trials}")
    sweep = ["--config-dir", "mine", *sweep, "baselines=[mine]"]
    assert command(*sweep).returncode == 0
    [folder] = (tmp_path / "multirun").iterdir()
    folder.rename(tmp_path / "basic")
    for name in launchers:
        done = command(*sweep, f"+launcher={name.replace('submitit', 'submitit_local')}")
        assert done.returncode == 0, done.stderr
        assert list((tmp_path / "multirun").iterdir()) == [folder]  # a launcher's workers know the sweep's name
        folder.rename(tmp_path / name)
        pd.testing.assert_frame_equal(
            results_below(tmp_path / name), results_below(tmp_path / "basic"), check_exact=True
        )
    assert set(results_below(tmp_path / "basic")["setting"]) == {"lam=0", "lam=3", "k=3"}

    assert not (tmp_path / "refused.txt").exists()
    if "ray" in launchers:
        watched = (tmp_path / "watched.txt").read_text()
        assert "default_worker.py" in watched and "agent.py" in watched and "dashboard.py" not in watched
        assert not list(Path.home().glob("*ray*"))


def test_the_slurm_config_requeues(command):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    launcher = OmegaConf.create(command("+launcher=slurm", "--cfg", "hydra", "--package", "hydra.launcher").stdout)
    assert launcher._target_.endswith("SlurmLauncher")
    assert launcher.additional_parameters.requeue and launcher.max_num_timeout > 0


def test_preparing_fills_the_cache_and_trains_nothing(command, photos, tmp_path):
    done = command("data=folder", f"data.root={photos}", "learner=rlsdla", "features=randomfaces", "prepare=true")
    assert done.returncode == 0 and not list(tmp_path.glob("outputs/*"))
    assert len(list(cache_folder().rglob("*.pt"))) == 2  # the images and their features


def has_plugin(name):
    return find_spec("hydra_plugins") and find_spec(f"hydra_plugins.hydra_{name}_launcher")


def test_the_library_loads_no_framework():
    code = (
        "import sys, cpal; cpal.p_values, cpal.prediction_sets, cpal.relevance, cpal.solve_box_qp; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"lightning", "hydra", "wandb", "timm", "matplotlib"}.isdisjoint(loaded)
