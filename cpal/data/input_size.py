"""Make a timm network see the whole of a picture of any size.

A layer that cuts its input into patches drops what is left over at the right and the bottom: with patches of 14,
8 of 64 rows and columns. So pictures are enlarged to the next size that leaves nothing over.
"""

from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cpal.errors import InputError, require

MOST_ADDED = 64
"""Pixels on a side. No common network shrinks its input by a larger factor."""


@dataclass(frozen=True)
class Enlarge:
    """A forward pre-hook, which leaves the names of the network's weights as they are."""

    size: tuple[int, int]

    def __call__(self, network: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return functional.interpolate(inputs[0], self.size, mode="bicubic")


def adapt_to_size(network: Any, name: str, size: tuple[int, int], channels: int, whole_picture: bool) -> None:
    """Prepare the network for images of (height, width), and set its `enlarged_to`, which is None if they fit."""
    own = tuple(network.pretrained_cfg["input_size"][1:])
    is_fixed = network.pretrained_cfg.get("fixed_input_size")
    seen = size
    if is_fixed and not hasattr(network, "set_input_size"):
        require(size == own, f"{name} takes only images of {own[0]} pixels a side. Use that size.")
    elif whole_picture:
        sides = {side: _next_whole_side(network, name, side, channels) for side in set(size)}
        seen = sides[size[0]], sides[size[1]]
    if is_fixed and seen != own:
        network.set_input_size(img_size=seen)
    network.enlarged_to = None if seen == size else seen
    if network.enlarged_to:
        network.register_forward_pre_hook(Enlarge(seen))


@torch.no_grad()
def _next_whole_side(network: Any, name: str, least: int, channels: int) -> int:
    """Found by running a copy, since timm's networks have no common way to state their patches."""
    for side in range(least, least + MOST_ADDED):
        trial = _watched_copy(network)
        with suppress(RuntimeError, AssertionError, ValueError, IndexError, ZeroDivisionError):
            if trial.pretrained_cfg.get("fixed_input_size"):
                trial.set_input_size(img_size=(side, side))
            trial(torch.zeros(1, channels, side, side))
            return side
    own = network.pretrained_cfg["input_size"][1]
    raise InputError(f"{name} cannot take images of {least} pixels a side. Use its own size, {own}.")


def _watched_copy(network: Any) -> Any:
    """It shares the network's weights, and fails where a layer would drop part of its input."""
    copy = deepcopy(network, memo={id(weights): weights for weights in network.parameters()})
    for layer in copy.modules():
        if isinstance(layer, nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d):
            layer.register_forward_hook(_require_no_remainder)
    return copy.eval()


def _require_no_remainder(layer: Any, inputs: tuple[Tensor], output: Tensor) -> None:
    if isinstance(layer.padding, str):  # only with a stride of 1
        return
    kernel, stride, padding = np.array(layer.kernel_size), np.array(layer.stride), np.array(layer.padding)
    window = (kernel - 1) * getattr(layer, "dilation", 1) + 1
    covered = (np.array(output.shape[-2:]) - 1) * stride + window - padding
    # A window narrower than its stride is a shortcut, beside a layer that sees everything.
    if ((covered < inputs[0].shape[-2:]) & (window >= stride)).any():
        raise ValueError("The layer drops the last rows or columns of its input.")
