"""Dropout whose masks follow a seed: for Monte Carlo passes, and for networks that train side by side."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from cpal.numerics.modes import eval_mode

DROPOUT = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)


class SeededDropout(nn.Module):
    """Stands in for an `nn.Dropout`. With torch's global generator, networks that train together would interfere."""

    def __init__(self, original: nn.Dropout, rng: torch.Generator) -> None:
        super().__init__()
        self.original = original
        self.p = original.p  # attention layers read it
        self.rng = rng

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        is_kept = torch.rand(x.shape, generator=self.rng, device=x.device) >= self.p
        return x * is_kept / (1 - self.p)


def seed_dropout(network: nn.Module, rng: torch.Generator) -> None:
    """Replace each `nn.Dropout` by a `SeededDropout`."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Dropout):
                setattr(parent, name, SeededDropout(child, rng))


def restore_dropout(network: nn.Module) -> None:
    """Undo `seed_dropout`."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, SeededDropout):
                setattr(parent, name, child.original)


def dropout_layers(network: nn.Module) -> list[nn.Module]:
    """Those that drop anything."""
    return [layer for layer in network.modules() if isinstance(layer, DROPOUT) and layer.p > 0]


@contextmanager
def dropout_on(network: nn.Module, seed: int, device: torch.device) -> Iterator[None]:
    """All else is as in evaluation. The masks follow the seed, and torch's generators are left as they were."""
    with eval_mode(network), seeded(seed, device), _unfused_transformers():
        for layer in dropout_layers(network):
            layer.train()
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for a while."""
    gpus = [] if device.type == "cpu" else [_index(device)]
    with torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[gpus[0]].manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield


def _index(gpu: torch.device) -> int:
    if gpu.index is not None:
        return gpu.index
    return torch.cuda.current_device() if gpu.type == "cuda" else 0


@contextmanager
def _unfused_transformers() -> Iterator[None]:
    """In evaluation, torch's transformer layers run a fused kernel that never calls their dropout."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
