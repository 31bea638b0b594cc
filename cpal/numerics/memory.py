"""How much work a device has room for."""

import psutil
import torch
from torch import Tensor, nn

from cpal.numerics.modes import eval_mode

SHARE = 0.5
"""Of the free memory. The rest is for what the estimates leave out, and for other programs."""
ASSUMED_FREE = 2**31
"""For a GPU whose driver does not tell."""
LAYERS_ALIVE = 16
"""A pass without gradients is taken to hold so many times its largest layer's output."""


def free_memory(device: torch.device) -> int:
    """In bytes. Apple's GPUs share the machine's memory."""
    if device.type != "cuda":
        return psutil.virtual_memory().available
    try:
        unused = torch.cuda.mem_get_info(device)[0]
    except RuntimeError:
        return ASSUMED_FREE
    return unused + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def how_many_fit(device: torch.device, bytes_each: int, most: int) -> int:
    """From 1 to `most`. Any fewer are a power of two, so that a small change in free memory changes no rounding."""
    count = max(1, int(SHARE * free_memory(device) / max(1, bytes_each)))
    return most if count >= most else 2 ** (count.bit_length() - 1)


def at_once(device: torch.device, bytes_each: int, cpu: int, gpu: int) -> int:
    """The size of a block of work: on the CPU what suits its caches, and on a GPU as much of `gpu` as fits."""
    return how_many_fit(device, bytes_each, gpu) if device.type == "cuda" else cpu


def layer_outputs(network: nn.Module, example: Tensor) -> list[int]:
    """The bytes of an item, and of what each layer makes of it. Give two, since some networks cannot take one."""
    sizes = [example.nbytes]

    def note(_layer: nn.Module, _inputs: object, output: object) -> None:
        sizes.append(output.nbytes if isinstance(output, Tensor) else 0)

    hooks = [layer.register_forward_hook(note) for layer in network.modules() if not any(layer.children())]
    try:
        with eval_mode(network):
            network(example)
    finally:
        for hook in hooks:
            hook.remove()
    return [size // max(1, len(example)) for size in sizes]


def inference_batch(network: nn.Module, example: Tensor, most: int) -> int:
    """How many items like the example's the network can take at a time, on their device."""
    return how_many_fit(example.device, LAYERS_ALIVE * max(layer_outputs(network, example)), most)
