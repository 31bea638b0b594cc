"""`cpal.train` on every GPU."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch
from omegaconf import OmegaConf
from torch import nn

import cpal
from cpal.data import digits
from cpal.dataset_items.randomness import fixed_randomness
from cpal.experiment.tables import read_csv
from cpal.learners import Fit
from cpal.learners.cnn import Cnn
from cpal.learners.lenet import LeNet
from cpal.learners.recipe import Recipe
from cpal.train import CONFIGS
from tests import pretend

SHORT = ["trials=1", "budgets=[10]", "split.pool=60", "split.test=60", "conformal.size=30", "cache=false"]
FEW_STEPS = ["learner.recipe.steps=6", "learner.recipe.batch_size=8", "learner.precision=float32"]
PAPER = {
    "yaleb_cnn": ["+experiment=yaleb_cnn", "data=digits", "learner.network.hidden=32"],
    "ar_cnn": ["+experiment=ar_cnn", "data=generated_faces", "data.size=24", "learner.network.hidden=32"],
}
SCANS = digits()
FITS = [Fit(torch.arange(40), SCANS.labels[:40], seed) for seed in range(3)]


@pytest.mark.parametrize("name", PAPER)
def test_the_papers_networks_give_the_cpus_picks_with_and_without_graphs(run, tmp_path, name):
    job = [*PAPER[name], *SHORT, *FEW_STEPS, "protocol=rounds", "budgets=[5,10]", "baselines=[]", "conformal.gammas=[]"]
    expected = run(*job, "device=cpu", into="cpu")
    for graphs in (False, True):
        with pretend.machine("cuda:0"):
            results = run(*job, f"learner.cuda_graphs={graphs}", into=str(graphs))
        assert len(pretend.state.graphs) == 3 * graphs
        pd.testing.assert_frame_equal(*(read_csv(tmp_path / each / "picks.csv") for each in ("cpu", str(graphs))))
        pd.testing.assert_series_equal(results["accuracy"], expected["accuracy"])


@pytest.mark.parametrize(
    "job",
    [
        [*FEW_STEPS, "learner/recipe=objects", "learner.recipe.views=2", "grid.lam=[0,1]"],
        ["learner=graph", "strategy=variance", "conformal.folds=2"],
        ["learner=logistic", "features=dinov2", "features.size=32", "strategy=badge", "data=folder", "split.pool=15"],
        ["learner=rlsdla", "learner.sparsity=3", "learner.epochs=1", "conformal.score=aps"],
        ["learner=svm", "strategy=uherding"],
    ],
    ids=["cnn", "graph", "backbone", "rlsdla", "svm"],
)
def test_a_job_runs_and_its_model_predicts_anywhere(run, gpu, job, backbone, photos, tmp_path):
    items = SCANS.inputs[:20]
    if "data=folder" in job:
        job = [*job, f"features.name='{backbone}'", f"data.root={photos}", "split.test=10"]
        items = sorted(photos.glob("*/0[01].png"))
    results = run(*SHORT, *job, "baselines=[]", f"device={gpu}")
    assert results["acquired"].max() == 10 and results["accuracy"].notna().all()
    there, here = (cpal.load_model(tmp_path / "run" / "model.pt", device=each) for each in (gpu, "cpu"))
    torch.testing.assert_close(there.outputs(items), here.outputs(items), atol=0.05, rtol=0)


@pytest.mark.parametrize("learner, operation", [("graph", "cholesky_inverse"), ("logistic", "cross_entropy")])
def test_learners_on_fixed_features_use_the_gpu_too(run, learner, operation):
    with pretend.machine("cuda:0") as device:
        run(*SHORT, f"learner={learner}", "strategy=random")
    assert pretend.state.operations[device, operation]


def test_the_cpu_setting_keeps_everything_off_the_gpu(run, backbone, photos):
    features = ["features=dinov2", f"features.name='{backbone}'", "features.size=32", "learner=graph"]
    with pretend.machine("cuda:0"):
        run(*SHORT, *FEW_STEPS, "device=cpu")
        run("data=folder", f"data.root={photos}", "trials=1", "budgets=[5]", *features, "device=cpu", into="features")
    assert not pretend.state.operations


def test_a_sweep_spreads_its_jobs_over_the_gpus(command):
    sweep = ["-m", *SHORT, *FEW_STEPS, "baselines=[]", "wandb.mode=disabled", "seed=0,1"]
    done = command("cuda:0", "cpal.train", *sweep, module="tests.pretend")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("Worked on: cuda:0 cuda:1\n")


def test_two_groups_of_graphs_train_as_eager_code_does(cuda):
    """The first one's graphs are gone when the second is captured."""
    fits = [Fit(torch.arange(40), SCANS.labels[:40], seed) for seed in range(18)]
    outputs = []
    for graphs in (True, False):
        learner = Cnn(LeNet(3, (2, 2), 4, 0.5), Recipe(steps=5, batch_size=4), str(cuda), "float32", graphs)
        outputs.append([model.predict(SCANS.inputs[:9]).outputs for model in learner.fit(SCANS.inputs, 10, fits)])
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)


def test_another_thread_may_use_the_gpu_while_a_graph_is_captured(cuda):
    """As a DataLoader's does, to pin memory."""

    def use_the_gpu():
        return torch.ones(2**22, device=cuda).sum().item()

    def forward(*_):
        if torch.cuda.is_current_stream_capturing():
            with ThreadPoolExecutor() as other:
                sums.append(other.submit(use_the_gpu).result())

    sums = []
    module = nn.Sequential(nn.Flatten(), nn.Linear(196, 8), nn.Linear(8, 10))
    module[1].register_forward_pre_hook(forward)
    learner = Cnn(module, Recipe(steps=5, batch_size=4), str(cuda), cuda_graphs=True)
    list(learner.fit(SCANS.inputs, 10, FITS[:1]))
    assert sums == [2**22]


@pytest.mark.parametrize("setting, gpus", [("auto", 2), ("cpu", 0)])
def test_a_launcher_asks_for_no_gpu_that_its_jobs_would_not_use(setting, gpus):
    launcher = OmegaConf.merge(OmegaConf.load(CONFIGS / "launcher" / "submitit_local.yaml"), {"device": setting})
    with pretend.machine("cuda:0"):
        assert launcher.hydra.launcher.gpus_per_node == gpus


def test_graphs_are_off_unless_asked_for():
    assert not Cnn().cuda_graphs
    assert not any("cuda_graphs: true" in path.read_text() for path in CONFIGS.rglob("*.yaml"))


@pytest.mark.parametrize("fails", [False, True])
def test_a_finished_graph_is_freed_at_once(fails):
    def forward(_, inputs):
        if fails and len(pretend.state.graphs) == 3:
            raise MemoryError

    module = nn.Sequential(nn.Flatten(), nn.Linear(196, 8), nn.Linear(8, 10))
    module[1].register_forward_pre_hook(forward)
    learner = Cnn(module, Recipe(steps=5, batch_size=4), cuda_graphs=True)
    gc.disable()
    try:
        with pretend.machine("cuda:0"):
            try:
                list(learner.fit(SCANS.inputs, 10, FITS))
            except MemoryError:
                assert fails
            assert [graph() for graph in pretend.state.graphs[: 3 - fails]] == [None] * (3 - fails)
    finally:
        gc.enable()


class Warming(nn.Module):
    """Its forward pass depends on a count that Python keeps."""

    def __init__(self):
        super().__init__()
        self.hidden, self.last, self.steps = nn.Linear(196, 8), nn.Linear(8, 10), 0

    def forward(self, images):
        self.steps += self.training
        return self.last(self.hidden(images.flatten(1)) * min(1, self.steps / 10))


def test_a_users_module_may_be_on_a_gpu_and_keep_state_in_python(gpu):
    module, outputs = Warming(), []
    for device in ("cpu", gpu):
        learner = Cnn(module.to(device), Recipe(steps=12, batch_size=8), str(device), "float32")
        [model] = learner.fit(SCANS.inputs, 10, FITS[:1])
        outputs.append(model.predict(SCANS.inputs[:9]).outputs)
        assert model.network.body.steps == 12 and module.steps == 0
    if torch.Generator is pretend.hardware.Generator:  # a real GPU draws other batches
        torch.testing.assert_close(*outputs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("options", [{}, {"muon_lr": 0.02, "lr": 1e-9}], ids=["adamw", "muon alone"])
def test_float16_learns_and_survives_an_overflow(cuda, options, monkeypatch):
    monkeypatch.setattr("cpal.learners.training_run.LOSS_SCALE", 2.0**24)  # the first steps overflow
    with fixed_randomness():  # from some first weights, one hidden layer alone cannot fit half of the items
        hidden = [nn.Linear(196, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU()]
        module = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(32, 10))
    learner = Cnn(module, Recipe(steps=100, batch_size=40, **options), str(cuda), "float16")
    [model] = learner.fit(SCANS.inputs, 10, FITS[:1])
    assert (model.predict(SCANS.inputs[:40]).outputs.argmax(1) == SCANS.labels[:40]).float().mean() > 0.5


def test_a_network_may_need_two_items_and_set_cudnns_flags(cuda):
    class Particular(nn.Sequential):
        def forward(self, images):
            with torch.backends.cudnn.flags(enabled=False):
                return super().forward(images)

    module = Particular(nn.Flatten(), nn.BatchNorm1d(196, track_running_stats=False), nn.Linear(196, 10))
    [model] = Cnn(module, Recipe(steps=2), str(cuda)).fit(SCANS.inputs, 10, FITS[:1])
    assert model.predict(SCANS.inputs[:9]).outputs.shape == (9, 10)


def test_training_leaves_the_current_gpu_as_it_was():
    with pretend.machine("cuda:1"):
        list(Cnn(recipe=Recipe(steps=1), device="cuda:1").fit(SCANS.inputs, 10, FITS[:1]))
        assert torch.cuda.current_device() == 0
