"""Run a network with its dropout on, and all else as in evaluation."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from cpal.numerics.modes import eval_mode

DROPOUT = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)


def dropout_layers(network: nn.Module) -> list[nn.Module]:
    """Those that drop anything."""
    return [layer for layer in network.modules() if isinstance(layer, DROPOUT) and layer.p > 0]


@contextmanager
def dropout_on(network: nn.Module, seed: int, device: torch.device) -> Iterator[None]:
    """The masks follow the seed, and torch's generators are left as they were."""
    with eval_mode(network), seeded(seed, device):
        for layer in dropout_layers(network):
            layer.train()
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for a while."""
    gpus = [] if device.type == "cpu" else [device.index or 0]
    with torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[gpus[0]].manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield
