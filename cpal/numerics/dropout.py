"""Dropout whose masks follow a seed: for Monte Carlo passes, and for networks that train side by side."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from cpal.numerics.modes import eval_mode
from cpal.numerics.tensors import generator

CHANNEL_DROPOUT = (nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)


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
        return _dropped(x, self.p, x.shape, self.rng)


def _dropped(x: Tensor, p: float, mask_shape: tuple[int, ...], rng: torch.Generator) -> Tensor:
    is_kept = torch.rand(mask_shape, generator=rng, device=x.device) >= p
    return x * is_kept / (1 - p)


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
    kinds = (nn.Dropout, *CHANNEL_DROPOUT)
    return [layer for layer in network.modules() if isinstance(layer, kinds) and 0 < layer.p < 1]


@contextmanager
def dropout_on(network: nn.Module, seed: int, device: torch.device) -> Iterator[None]:
    """All else is as in evaluation. The masks come from a generator of their own, which follows the seed."""
    rng = generator(seed, "dropout", device)

    def drop(layer: Any, inputs: Any, output: Tensor) -> Tensor:
        by_channel = (*output.shape[:2], *[1] * (output.ndim - 2))
        return _dropped(output, layer.p, by_channel if isinstance(layer, CHANNEL_DROPOUT) else output.shape, rng)

    with eval_mode(network), _unfused_transformers(), ExitStack() as hooks:
        for layer in dropout_layers(network):
            hooks.enter_context(layer.register_forward_hook(drop))
        yield


@contextmanager
def _unfused_transformers() -> Iterator[None]:
    """In evaluation, torch's transformer layers run a fused kernel that never calls their dropout."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
