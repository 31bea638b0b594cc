"""Choose batch and block sizes that fit a device's free memory."""

import psutil
import torch
from torch import Tensor, nn

from cpal.numerics.modes import eval_mode

USABLE_SHARE = 0.5
"""The share of the free memory to plan with. The rest is for what the estimates leave out, and for other programs."""
ASSUMED_FREE_BYTES = 2**31
"""For a GPU whose driver does not report its free memory."""
INFERENCE_MEMORY_FACTOR = 16
"""A forward pass without gradients is assumed to need this many times its largest layer's output."""
ALWAYS_HELD_BYTES = 256 * 10**6
HELD_SHARE = 0.25
"""Of all memory, and not of what is free: the same job must hold its items in the same way each time."""
SMALL_ITEM_VALUES = 3 * 64 * 64


class GrowingRows:
    """Collects batches of rows in one tensor on the CPU, which doubles if more come than were expected.

    In a list, each small batch would keep the allocator from reusing the large block of images next to it.
    """

    def __init__(self, expected: int = 0) -> None:
        self._expected = expected
        self._rows = torch.empty(0)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def append(self, batch: Tensor) -> None:
        end = self._count + len(batch)
        if end > len(self._rows):
            grown = torch.empty(
                self._expected if end <= self._expected else 2 * end, *batch.shape[1:], dtype=batch.dtype
            )
            if self._count:
                grown[: self._count] = self._rows[: self._count]
            self._rows = grown
        self._rows[self._count : end] = batch.cpu()
        self._count = end

    def joined(self) -> Tensor:
        return self._rows if self._count == len(self._rows) else self._rows[: self._count].clone()


def free_memory(device: torch.device) -> int:
    """The bytes that are free on a device. Apple's GPUs share the machine's memory."""
    if device.type != "cuda":
        return psutil.virtual_memory().available
    try:
        unused, _ = torch.cuda.mem_get_info(device)
    except RuntimeError:
        return ASSUMED_FREE_BYTES
    cached_by_torch = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return unused + cached_by_torch


def is_worth_holding(items: int, values_each: int, bytes_per_value: int = 1) -> bool:
    """Whether inputs that could be read lazily should stay in memory.

    They do if they take little, or if they fit and each is so small that reading it would take longer than learning.
    """
    total_bytes = items * values_each * bytes_per_value
    fits = total_bytes <= HELD_SHARE * psutil.virtual_memory().total
    return total_bytes <= ALWAYS_HELD_BYTES or (values_each <= SMALL_ITEM_VALUES and fits)


def how_many_fit(device: torch.device, bytes_each: int, most: int) -> int:
    """How many things of this size fit in a device's memory, from 1 to `most`.

    A count below `most` is rounded down to a power of two. A small change in free memory then seldom changes the
    count, and with it how results round.
    """
    count = max(1, int(USABLE_SHARE * free_memory(device) / max(1, bytes_each)))
    if count >= most:
        return most
    return 2 ** (count.bit_length() - 1)


def block_size(device: torch.device, bytes_each: int, cpu: int, gpu: int) -> int:
    """The size of a block of work: `cpu`, which should suit the caches, or on CUDA as much of `gpu` as fits."""
    return how_many_fit(device, bytes_each, gpu) if device.type == "cuda" else cpu


def layer_output_bytes(network: nn.Module, example: Tensor) -> list[int]:
    """The bytes per item of a network's input, and of each layer's output.

    The example should be a batch of two items, since some networks cannot take one.
    """
    sizes = [example.nbytes]

    def record(_layer: nn.Module, _inputs: object, output: object) -> None:
        sizes.append(output.nbytes if isinstance(output, Tensor) else 0)

    layers = [module for module in network.modules() if not any(module.children())]
    hooks = [layer.register_forward_hook(record) for layer in layers]
    try:
        with eval_mode(network):
            network(example)
    finally:
        for hook in hooks:
            hook.remove()
    return [size // max(1, len(example)) for size in sizes]


def inference_batch_size(network: nn.Module, example: Tensor, most: int) -> int:
    """The batch size, up to `most`, at which the network can predict items like the example's on their device."""
    bytes_each = INFERENCE_MEMORY_FACTOR * max(layer_output_bytes(network, example))
    return how_many_fit(example.device, bytes_each, most)
