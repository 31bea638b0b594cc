"""Tell whether a module's weights have changed, and lend it others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from cpal.store import digest


class WeightsDigest:
    """The digest of a module's state. It downloads and hashes the weights only when their checksums have changed."""

    def __init__(self) -> None:
        self._checksums = ""
        self._digest = ""

    def __call__(self, module: nn.Module) -> str:
        tensors = list(_tensors(module).values())
        if (checksums := digest(_checksums(tensors))) != self._checksums:
            self._digest = digest(*tensors)
            self._checksums = checksums
        return self._digest


@contextmanager
def wearing(module: nn.Module, weights: dict[str, Any]) -> Iterator[None]:
    """Lend the module those of the weights that are not already its own."""
    own = _tensors(module)
    others = {
        name: weights[name] for name in own if name in weights and weights[name].data_ptr() != own[name].data_ptr()
    }
    kept = {name: own[name].clone() for name in others}
    try:
        for name, value in others.items():
            own[name].copy_(value)
        yield
    finally:
        for name, value in kept.items():
            own[name].copy_(value)


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in module.state_dict().items() if isinstance(value, Tensor)}


def _checksums(tensors: list[Tensor]) -> Tensor:
    """A few numbers for each tensor, made where it is."""
    sums = [torch.zeros(0, dtype=torch.uint8)]
    for tensor in filter(torch.numel, tensors):
        values = tensor.flatten().contiguous()
        # The sum of the bits shows the slightest change, and an uneven sum of each row shows swaps and signs.
        bits = values.view(torch.int32 if values.element_size() >= 4 else torch.uint8)
        rows = (values if values.is_floating_point() else values.float()).view(len(torch.atleast_1d(tensor)), -1)
        uneven = torch.arange(1, rows.shape[1] + 1, dtype=torch.float32, device=rows.device).sin().to(rows.dtype)
        sums += [each.view(torch.uint8) for each in (bits.sum(0, keepdim=True, dtype=bits.dtype), rows @ uneven)]
    return torch.cat([each.to(sums[-1].device) for each in sums])
