"""A user's own module as `learner.network`, and signals while it trains."""

import os
import signal
import sys
from functools import cache

import lightning
import pytest
import torch
from torch import nn

from cpal.errors import InputError
from cpal.learners import Fit
from cpal.learners.cnn import Cnn
from cpal.learners.lenet import Network
from cpal.learners.recipe import Recipe

HERE = "tests.learners.test_own_networks"
IMAGES = torch.rand(8, 1, 14, 14, generator=torch.Generator().manual_seed(0))


def perceptron():
    return nn.Sequential(nn.Flatten(), nn.Linear(196, 10), nn.Linear(10, 10))


@cache
def pretrained():
    return perceptron()


def with_head(shape, classes, body):
    return Network(body, nn.Linear(10, classes))


class OnlyForward(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = perceptron()

    def forward(self, images):
        return self.layers(images)


class OwnStep(OnlyForward):
    def training_step(self, batch):
        raise NotImplementedError


class OwnOptimiser(OnlyForward):
    def configure_optimizers(self):
        raise NotImplementedError


def first_layers(learner, seeds):
    models = learner.fit(IMAGES, 2, [Fit(torch.arange(8), torch.arange(8) % 2, seed) for seed in seeds])
    return [next(model.network.parameters()).detach() for model in models]


@pytest.mark.parametrize(
    "network, is_fresh",
    [
        (f"{{_target_:{HERE}.perceptron}}", True),
        (f"{{_target_:{HERE}.OnlyForward}}", True),
        (f"{{_target_:{HERE}.with_head,_partial_:true,body:{{_target_:{HERE}.perceptron}}}}", True),
        (f"{{_target_:{HERE}.pretrained}}", False),
    ],
    ids=["module", "LightningModule", "nested", "pretrained"],
)
def test_each_seed_draws_its_own_first_weights(plan, network, is_fresh):
    unmoved = ["learner.recipe.steps=1", "learner.recipe.lr=1e-30"]
    learner = plan("learner=module", f"++learner.network={network}", *unmoved).fitter.learner
    first, again, other = first_layers(learner, [0, 0, 1])
    assert torch.equal(first, again) and first.data_ptr() != again.data_ptr()
    assert torch.equal(first, other) != is_fresh


@pytest.mark.parametrize("kind, method", [(OwnStep, "training_step"), (OwnOptimiser, "configure_optimizers")])
def test_training_code_that_would_be_ignored_is_refused(plan, kind, method):
    with pytest.raises(InputError, match=f"its own {method}.*learner=lightning"):
        plan("learner=module", f"learner.network._target_={HERE}.{kind.__name__}")
    for network in (kind(), lambda shape, classes: kind()):
        with pytest.raises(InputError, match=f"its own {method}"):
            first_layers(Cnn(network), [0])


@pytest.mark.parametrize("requeues", [False, True])
def test_a_launchers_signal_handlers_stay_in_charge(requeues):
    """As submitit's: it ignores SIGTERM, and exits in its own way on the signal to requeue."""
    heard = []
    module = perceptron()

    def send(layer, _):
        if layer.training and not heard:
            os.kill(os.getpid(), signal.SIGTERM)
            os.kill(os.getpid(), signal.SIGUSR2 if requeues else 0)

    module[1].register_forward_pre_hook(send)
    learner = Cnn(module, Recipe(steps=45, batch_size=4))
    handlers = {signal.SIGTERM: lambda *_: heard.append("SIGTERM"), signal.SIGUSR2: lambda *_: sys.exit(-1)}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        if requeues:
            with pytest.raises(SystemExit, match="-1"):
                first_layers(learner, [0])
        else:
            assert torch.equal(*first_layers(learner, [0]), *first_layers(learner, [0])) and heard
        assert signal.getsignal(signal.SIGTERM) is handlers[signal.SIGTERM]
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
