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

MAX_ENLARGEMENT = 64
"""The most pixels that a side is enlarged by. No common network has a larger total stride."""


@dataclass(frozen=True)
class Enlarge:
    """Resizes a network's input. It is a forward pre-hook, since a wrapper would change the names of the weights."""

    size: tuple[int, int]

    def __call__(self, network: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return functional.interpolate(inputs[0], self.size, mode="bicubic")


def adapt_to_size(network: Any, name: str, size: tuple[int, int], channels: int, whole_picture: bool) -> None:
    """Prepare the network for images of (height, width), and set its `enlarged_to`, which is None if they fit."""
    native_size = tuple(network.pretrained_cfg["input_size"][1:])
    is_fixed = network.pretrained_cfg.get("fixed_input_size")
    input_size = size
    if is_fixed and not hasattr(network, "set_input_size"):
        require(size == native_size, f"{name} takes only images of {native_size[0]} pixels a side. Use that size.")
    elif whole_picture:
        height, width = size
        enlarged = {side: _next_whole_side(network, name, side, channels) for side in {height, width}}
        input_size = (enlarged[height], enlarged[width])
    if is_fixed and input_size != native_size:
        network.set_input_size(img_size=input_size)
    network.enlarged_to = None if input_size == size else input_size
    if network.enlarged_to:
        network.register_forward_pre_hook(Enlarge(input_size))


@torch.no_grad()
def _next_whole_side(network: Any, name: str, least: int, channels: int) -> int:
    """The smallest side from `least` up at which no layer drops pixels.

    It is found by running a copy, since timm's networks have no common way to state their patches.
    """
    for side in range(least, least + MAX_ENLARGEMENT):
        trial = _strict_copy(network)
        with suppress(RuntimeError, AssertionError, ValueError, IndexError, ZeroDivisionError):
            if trial.pretrained_cfg.get("fixed_input_size"):
                trial.set_input_size(img_size=(side, side))
            trial(torch.zeros(1, channels, side, side))
            return side
    native_size = network.pretrained_cfg["input_size"][1]
    raise InputError(f"{name} cannot take images of {least} pixels a side. Use its own size, {native_size}.")


def _strict_copy(network: Any) -> Any:
    """A copy that shares the network's weights, and raises where a layer would drop part of its input."""
    copy = deepcopy(network, memo={id(weights): weights for weights in network.parameters()})
    for layer in copy.modules():
        if isinstance(layer, nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d):
            layer.register_forward_hook(_require_no_remainder)
    return copy.eval()


def _require_no_remainder(layer: Any, inputs: tuple[Tensor], output: Tensor) -> None:
    if isinstance(layer.padding, str):  # "same" and "valid" come only with a stride of 1
        return
    kernel = np.array(layer.kernel_size)
    stride = np.array(layer.stride)
    padding = np.array(layer.padding)
    window = (kernel - 1) * getattr(layer, "dilation", 1) + 1
    covered = (np.array(output.shape[-2:]) - 1) * stride + window - padding
    drops_edge = covered < inputs[0].shape[-2:]
    # A window narrower than its stride belongs to a skip connection, beside a layer that sees everything.
    is_main_path = window >= stride
    if (drops_edge & is_main_path).any():
        raise ValueError("The layer drops the last rows or columns of its input.")
