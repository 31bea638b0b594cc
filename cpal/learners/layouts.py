"""Lay out a network's weights for training."""

import torch
from torch import Tensor, nn

from cpal.numerics.devices import image_layout

LEAST_SAFE_CHANNELS = 16


def lay_out(network: nn.Module, device: torch.device) -> None:
    """In the device's quickest layout, apart from any layer that would then damage the process's memory.

    On the CPU, torch's backward pass of a strided 1 x 1 convolution over few channels writes out of bounds if they
    come last. The shortcuts of a narrow ResNet are such.
    """
    network.to(memory_format=image_layout(device))
    for layer in filter(_is_unsafe, network.modules() if device.type == "cpu" else ()):
        layer.to(memory_format=torch.contiguous_format)
        if _channels_first not in layer._forward_pre_hooks.values():
            layer.register_forward_pre_hook(_channels_first)


def _is_unsafe(layer: nn.Module) -> bool:
    if not isinstance(layer, nn.Conv2d):
        return False
    is_narrow = layer.in_channels // layer.groups < LEAST_SAFE_CHANNELS
    return is_narrow and layer.kernel_size == (1, 1) and layer.stride != (1, 1)


def _channels_first(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (inputs[0].to(memory_format=torch.contiguous_format), *inputs[1:])
