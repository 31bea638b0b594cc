"""Nothing is multiplied at a precision that the hardware would have to emulate."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import cpal
from cpal import progress
from cpal.learners import Fit
from cpal.learners.cnn import Cnn
from cpal.learners.lenet import LeNet
from cpal.learners.recipe import Recipe
from cpal.learners.training_run import TrainingRun
from cpal.numerics.devices import fast_dtype
from tests import pretend

IMAGES = torch.randint(256, (4, 1, 10, 10), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
FIT = Fit(torch.arange(4), torch.arange(4) % 2, seed=0)
LEARNER = Cnn(LeNet(3, (2, 2), 4), Recipe(steps=1, batch_size=2, muon_lr=0.02))


class Products(TorchDispatchMode):
    """Notes the types of matrix products and convolutions."""

    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in ("mm", "addmm", "bmm", "baddbmm", "mv", "convolution"):
            self.dtypes.add(args[0].dtype)
        return func(*args, **kwargs or {})


@pytest.fixture
def old_cpu(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})


@pytest.mark.parametrize(
    "name, capability, expected",
    [
        ("cpu", None, {torch.float32}),
        ("mps", None, {torch.float32}),
        ("cuda:0", (6, 1), {torch.float32}),
        ("cuda:0", (7, 5), {torch.float16, torch.float32}),
        ("cuda:0", (8, 0), {torch.bfloat16}),
    ],
)
def test_a_step_with_muon_keeps_to_the_hardwares_precisions(old_cpu, name, capability, expected):
    module = LEARNER.module_for(IMAGES, 2, FIT)
    device = torch.device(name)
    with pretend.machine("mps" if name == "mps" else "cuda:0"):
        pretend.state.capability = capability
        run = TrainingRun(module.to(device), IMAGES.to(device), FIT.labels.to(device), 0, fast_dtype(device))
        with Products() as products:
            run.take_steps(range(1))
    assert products.dtypes == expected


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_inputs_in_half_precision_are_widened_first(old_cpu, dtype):
    features = torch.randn(12, 3, generator=torch.Generator().manual_seed(0)).to(dtype)
    with Products() as products:
        cpal.select("cpal_lr", 2, embeddings=features, outputs=features, kind="logits")
    assert products.dtypes and products.dtypes <= {torch.float32, torch.float64}


@pytest.mark.parametrize("precision, is_warned", [("bfloat16", True), ("float32", False), ("auto", False)])
def test_asking_for_an_emulated_precision_gives_a_warning(old_cpu, caplog, precision, is_warned):
    progress.log_once.cache_clear()
    list(Cnn(LEARNER.network, LEARNER.recipe, "cpu", precision).fit(IMAGES, 2, [FIT]))
    assert ("no hardware for" in caplog.text) == is_warned
