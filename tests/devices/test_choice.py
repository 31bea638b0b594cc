"""Which device is chosen, and how much work it is given."""

import threading
import time
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import cpal
from cpal.data.backbone import Backbone
from cpal.errors import InputError
from cpal.learners import Fit, parallel_training
from cpal.learners.cnn import Cnn
from cpal.learners.recipe import Recipe
from cpal.numerics.deterministic_sums import group_sums, running_sums
from cpal.numerics.devices import device_setting, fast_dtype, float64_device, resolve_device
from cpal.numerics.neighbours import nearest_neighbours
from cpal.strategies import STRATEGIES
from tests import pretend
from tests.pretend import state

RNG = torch.Generator().manual_seed(0)
IMAGES = torch.randint(256, (40, 3, 32, 32), dtype=torch.uint8, generator=RNG)


def test_auto_takes_the_current_gpu_or_that_of_the_inputs():
    with pretend.machine("cuda:1") as second:
        assert str(resolve_device("auto")) == str(resolve_device("CUDA")) == "cuda:0"
        assert resolve_device("auto", torch.zeros(1, device=second)) == second
        torch.cuda.set_device(1)
        assert resolve_device("auto") == resolve_device("cuda") == second
    with pretend.machine("mps") as apple:
        assert resolve_device("auto") == apple and float64_device("auto").type == "cpu"


def test_auto_passes_over_a_card_that_torch_has_no_kernels_for():
    with pretend.machine("cuda:0") as first:
        state.broken = {first}
        assert str(resolve_device("auto")) == "cuda:1"
        state.broken.add(torch.device("cuda:1"))
        assert resolve_device("auto").type == "cpu"
        with pytest.raises(InputError, match=r"cuda:0 does not work.*no kernel image.*cpu"):
            resolve_device("cuda")


def test_auto_takes_the_cpu_where_cuda_cannot_start(monkeypatch):
    def after_a_fork():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")

    with pretend.machine("cuda:0"), monkeypatch.context() as patches:
        state.broken = {torch.device("cuda", index) for index in (0, 1)}
        patches.setattr(torch.cuda, "current_device", after_a_fork)
        assert resolve_device("auto").type == "cpu"


def test_a_users_own_device_attribute_is_left_alone():
    parts = [SimpleNamespace(device=each) for each in (None, "gpu", "cuda:1")]
    assert [str(device_setting(part)) for part in parts] == ["cpu", "cpu", "cuda:1"]


@pytest.mark.parametrize("learner", ["graph", "logistic"])
def test_predictions_for_a_pool_do_not_stay_on_the_gpu(learner):
    with pretend.machine("cuda:0"):
        active = cpal.ActiveLearner(IMAGES.flatten(1)[:, :60], 2, learner=learner)
        active.teach([0, 1], [0, 1])
        assert active.own_prediction().embeddings.device.type == "cpu" and state.count("softmax")


@pytest.mark.parametrize("name, message", [("gpu", "Choose from"), ("cuda:2", "cuda:0, cuda:1"), ("mps", "finds cuda")])
def test_a_device_that_is_not_there_is_refused(plan, name, message):
    with pretend.machine("cuda:0"):
        for call in (lambda: cpal.ActiveLearner(torch.eye(3), 2, device=name), lambda: plan(f"device={name}")):
            with pytest.raises(InputError, match=message):
                call()


@pytest.mark.parametrize("capability, dtype", [((9, 0), "bfloat16"), ((7, 5), "float16"), ((6, 1), "float32")])
def test_a_network_runs_at_the_cards_quickest_precision(backbone, capability, dtype):
    seen = set()
    with pretend.machine("cuda:0") as device:
        state.capability = capability
        extractor = Backbone(backbone, 32)
        extractor.network.patch_embed.proj.register_forward_hook(lambda _, __, output: seen.add(output.dtype))
        extractor.embed(IMAGES[:2])
        assert seen == {fast_dtype(device)} == {getattr(torch, dtype)}


def test_features_that_overflow_float16_are_taken_in_float32(backbone):
    with pretend.machine("cuda:0"):
        state.capability = (7, 5)
        extractor = Backbone(backbone, 32)
        extractor.network.patch_embed.proj.weight.data *= 1e6
        assert extractor.embed(IMAGES[:2]).isfinite().all()


def test_a_gpu_embeds_one_batch_at_a_time_of_a_size_that_fits(backbone, monkeypatch):
    sizes, busy = [], threading.Lock()

    def watch(_, inputs):
        assert busy.acquire(blocking=False)
        sizes.append(len(inputs[0]))
        time.sleep(0.002)  # another thread gets its chance
        busy.release()

    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    with pretend.machine("cuda:0"):
        roomy = Backbone(backbone, 32).batch_size
        state.free_bytes = 2 * 2**20
        extractor = Backbone(backbone, 32)
        assert roomy >= 1024 and extractor.batch_size <= 4
        extractor.network.register_forward_pre_hook(watch)
        assert len(extractor.transform(IMAGES, {})) == 40 and set(sizes) == {extractor.batch_size}


def test_networks_at_once_and_predicted_batches_follow_free_memory(monkeypatch):
    groups, batches = [], []
    monkeypatch.setattr(parallel_training, "train_together", lambda runs, steps: groups.append(len(runs)))
    module = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2))
    module[0].register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    images, largest = torch.zeros(40, 3, 224, 224, dtype=torch.uint8), []
    fits = [Fit(torch.arange(2), torch.arange(2), seed) for seed in range(17)]
    with pretend.machine("cuda:0"):
        for state.free_bytes in (80 * 2**30, 2**27, 2**25):
            groups.clear()
            model, *_ = Cnn(module, Recipe(batch_size=4)).fit(images, 2, fits)
            batches.clear()
            model.predict(images)
            largest.append((max(groups), max(batches)))
    assert largest == [(16, 40), (4, 4), (1, 2)]


def test_neighbours_are_the_same_in_tiles_of_any_size():
    points = torch.randn(300, 8, generator=RNG)
    with pretend.machine("cuda:1") as device:
        state.free_bytes = 2**15
        rows = nearest_neighbours(points.to(device), points.to(device), 3)[1].cpu()
        assert state.count("addmm") > 10
    assert torch.equal(rows, torch.cdist(points, points).topk(3, largest=False).indices)


def test_sums_equal_torchs_own(device):
    values = torch.rand(3, 500, generator=RNG).double() * torch.tensor([[1e-200], [1.0], [-1e200]], dtype=torch.float64)
    values[:, ::3] = 0
    sums = running_sums(values.to(device)).cpu()
    torch.testing.assert_close(sums, values.cumsum(1), rtol=1e-12, atol=0)
    assert not sums.diff()[:, 2::3].any() and not running_sums(torch.zeros(4, device=device)).any()
    groups = torch.arange(500) % 7
    torch.testing.assert_close(group_sums(groups.to(device), values[1].to(device), 7).cpu(), groups.bincount(values[1]))


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_strategy_seldom_waits_for_a_gpu(name):
    rng = torch.Generator().manual_seed(0)
    embeddings, outputs = torch.randn(200, 16, generator=rng), torch.randn(200, 4, generator=rng)
    with pretend.machine("cuda:1") as device:
        cpal.select(name, 10, embeddings=embeddings, outputs=outputs, device=device)
    assert 0 < state.waits < 120
