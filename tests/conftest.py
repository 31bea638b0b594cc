import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from PIL import Image

from cpal.experiment.job import run_job
from cpal.experiment.plan import make_plan
from cpal.experiment.resources import WORKER_MODULES
from cpal.experiment.settings import parse_settings
from cpal.train import CONFIGS
from tests import pretend

multiprocessing.set_forkserver_preload(WORKER_MODULES)  # as in a job

ROOT = Path(__file__).parent.parent
REAL = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}


def _real(name):
    return pytest.param(name, marks=[pytest.mark.gpu, pytest.mark.skipif(not REAL[name], reason="needs that GPU")])


def _on(name):
    if name.startswith("pretend "):
        with pretend.machine(name.removeprefix("pretend ")) as device:
            yield device
    else:
        yield torch.device(name) if name == "cpu" else torch.device(name, 0)


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test reads or writes the user's cache or W&B login."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path_factory.getbasetemp() / "matplotlib"))
    for name in ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(home))
    for name in [name for name in os.environ if name.startswith("WANDB_")] + ["NETRC"]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def no_real_gpu(request, monkeypatch):
    """Only the tests marked `gpu` find one, so that all others give the same results on any machine."""
    if any(REAL.values()) and not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # for the commands that a test starts


@pytest.fixture(params=["cpu", "pretend cuda:1", _real("cuda")])
def device(request):
    """Each kind of device that has float64."""
    yield from _on(request.param)


@pytest.fixture(params=["pretend cuda:0", "pretend cuda:1", "pretend mps", _real("cuda"), _real("mps")])
def gpu(request):
    yield from _on(request.param)


@pytest.fixture(params=["pretend cuda:1", _real("cuda")])
def cuda(request):
    yield from _on(request.param)


def _plan(*overrides):
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        config = compose("train", ["wandb.mode=disabled", *overrides], return_hydra_config=True)
    learner = config.hydra.runtime.choices.learner
    job = OmegaConf.masked_copy(config, [key for key in config if key != "hydra"])
    return make_plan(parse_settings(OmegaConf.to_container(job, resolve=True)), learner)


@pytest.fixture(scope="session")
def plan():
    """The plan that some command-line overrides give."""
    return _plan


@pytest.fixture(scope="session")
def small():
    """Overrides for a job of a fraction of a second."""
    return ["+experiment=synthetic_svm", "trials=3", "split.pool=120", "split.test=200", "data.sigma=2.5"]


@pytest.fixture
def run(tmp_path):
    """Run a job in this process, in `tmp_path / into`."""
    return lambda *overrides, into="run": run_job(_plan(*overrides), tmp_path / into)


@pytest.fixture
def command(tmp_path):
    """Run `python -m cpal.train`, or another module, in `tmp_path`."""

    def start(*arguments, module="cpal.train", wait=True):
        path = os.pathsep.join([str(ROOT), str(tmp_path)])
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": path}, "text": True, "stdin": subprocess.DEVNULL}
        # A shell that runs the tests in the background makes its children ignore Ctrl-C.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        launch = subprocess.run if wait else subprocess.Popen
        return launch(
            [sys.executable, "-m", module, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
        )

    return start


@pytest.fixture(scope="module")
def browser():
    """One that reaches nothing but this machine."""
    from scripts.page_user import CHROMIUM, chromium

    if not CHROMIUM and not os.environ.get("REQUIRE_CHROMIUM"):
        pytest.skip("needs Chromium")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A tab of a new profile. A request to another machine, a dialog or a script's error fails the test."""
    own = ("file:", "data:", "blob:", "http://127.0.0.1:")
    faults = []
    with browser.new_context() as context:
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("dialog", lambda dialog: faults.append(dialog))
        context.on("request", lambda request: request.url.startswith(own) or faults.append(request))
        yield context.new_page()
    assert not faults


@pytest.fixture
def photos(tmp_path):
    """A folder of 40 noisy images in each of three colours."""
    rng = np.random.default_rng(0)
    for channel, name in enumerate(["red", "green", "blue"]):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for i in range(40):
            pixels = rng.integers(0, 150, (20, 24, 3), dtype=np.uint8)
            pixels[..., channel] += 100
            Image.fromarray(pixels).save(tmp_path / "photos" / name / f"{i:02}.png")
    return tmp_path / "photos"


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """The name of a tiny timm model with seeded random weights, which needs no download."""
    import timm
    from timm.models._hub import save_for_hf

    folder = tmp_path_factory.mktemp("backbone")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        save_for_hf(timm.create_model("test_vit"), str(folder), safe_serialization=True)
    return f"local-dir:{folder}"
