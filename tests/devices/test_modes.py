"""A result never depends on the modes that the caller has put torch in, and those stay as they were."""

from contextlib import contextmanager
from functools import cache, partial

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import cpal
from cpal.data.backbone import Backbone
from cpal.learners import Fit
from cpal.learners.cnn import Cnn
from cpal.learners.lightning_process import silent_trainer
from cpal.learners.logistic import Logistic
from cpal.learners.recipe import Recipe
from cpal.numerics.modes import exact_convolutions

X, Y = (each[:120] for each in load_digits(return_X_y=True))
FEATURES = torch.tensor(X).float().repeat(2, 1)  # each has an exact copy
LABELS = torch.tensor(Y).repeat(2)
LOGITS = torch.randn(240, 10, generator=torch.Generator().manual_seed(0))
IMAGES = FEATURES.view(-1, 1, 8, 8).repeat(1, 1, 4, 4).byte()
FIT = Fit(torch.arange(30), LABELS[:30], 0)


@contextmanager
def setting(read, write, value):
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)


def attribute(owner, name, value):
    return setting(lambda: getattr(owner, name), lambda each: setattr(owner, name, each), value)


@contextmanager
def older_precision(value):
    try:
        torch.set_float32_matmul_precision(value)
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"


MODES = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "inference": torch.inference_mode,
    "no_grad": torch.no_grad,
    "tf32": lambda: attribute(torch.backends, "fp32_precision", "tf32"),
    "bfloat16 products": lambda: attribute(torch.backends.mkldnn.matmul, "fp32_precision", "bf16"),
    "medium": lambda: older_precision("medium"),
    "float64": lambda: setting(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "another default device": lambda: torch.device("meta"),
}


def modes_now():
    backends = torch.backends
    precisions = [each.fp32_precision for each in (backends, backends.cuda.matmul, backends.mkldnn.matmul)]
    convolutions = backends.cudnn.conv.fp32_precision, backends.cudnn.deterministic
    gradients = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    return precisions, convolutions, gradients, torch.is_autocast_enabled("cpu"), torch.get_default_dtype()


def active(learner):
    active = cpal.ActiveLearner(FEATURES, 10, learner=learner)
    for _ in range(2):
        ids = active.query(8)
        active.teach(ids, LABELS.numpy()[ids])
    return torch.from_numpy(active.predict_proba())


def fitted(learner, inputs):
    before = modes_now()
    models = learner.fit(inputs, 10, [FIT])
    model = next(models)
    assert modes_now() == before
    return model.predict(inputs[:9]).outputs


def everything(backbone):
    return {
        "graph": active("graph"),
        "logistic": active("logistic"),
        "logistic alone": fitted(Logistic(), FEATURES),
        "cnn": fitted(Cnn(recipe=Recipe(steps=2, batch_size=8), precision="float32"), IMAGES),
        "backbone": Backbone(backbone, 32).transform(IMAGES[:2], {}),
        "maxherding": cpal.select("maxherding", 20, embeddings=FEATURES),
        "badge": cpal.select("badge", 20, embeddings=FEATURES, outputs=LOGITS),
        "relevance": cpal.relevance(FEATURES[:60], LOGITS[:60, 0].abs()),
        "sets": cpal.prediction_sets(LOGITS[:99], LABELS[:99], LOGITS[99:], score="aps"),
    }


@pytest.mark.parametrize("mode", MODES)
def test_results_and_modes_stay(mode, backbone, expected=cache(everything)):  # noqa: B008
    plain = modes_now()
    with MODES[mode]():
        before = modes_now()
        results = everything(backbone)
        assert modes_now() == before
    assert modes_now() == plain
    torch.testing.assert_close(results, expected(backbone), atol=0, rtol=0)


@pytest.mark.parametrize("mode", ["no_grad", "tf32"])
def test_cudnn_is_exact_for_a_network_and_then_as_it_was(mode):
    cudnn = torch.backends.cudnn
    with MODES[mode]():
        before = modes_now()
        with exact_convolutions(torch.device("cuda")):
            assert (cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.allow_tf32) == ("ieee", True, False)
        assert modes_now() == before and cudnn.allow_tf32


@pytest.mark.parametrize("trainer", [None, partial(silent_trainer, max_steps=1)], ids=["side by side", "alone"])
def test_a_recipe_trains_with_exact_kernels(cuda, trainer):
    def note(layer, _):
        if layer.training and torch.is_grad_enabled():
            seen.add((backends.cudnn.deterministic, backends.cudnn.allow_tf32, backends.cuda.matmul.fp32_precision))

    seen = set()
    backends = torch.backends
    module = nn.Sequential(nn.Conv2d(1, 2, 32), nn.Flatten(), nn.Linear(2, 10))
    module[0].register_forward_pre_hook(note)
    with MODES["medium"]():
        fitted(Cnn(module, Recipe(steps=1), str(cuda), trainer=trainer), IMAGES)
    assert seen == {(True, False, "ieee")}


def test_tf32_is_off_while_a_strategy_works():
    class Watching:
        needs_model = False

        def select(self, pool, size, rng):
            seen.append((torch.backends.cuda.matmul.fp32_precision, torch.get_float32_matmul_precision()))
            return pool.ids[:size]

    seen = []
    for mode in ("tf32", "medium"):
        with MODES[mode]():
            cpal.select(Watching(), 1, embeddings=FEATURES)
    assert seen == [("ieee", "highest")] * 2
