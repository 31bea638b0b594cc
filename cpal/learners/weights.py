"""Tell whether a module's weights have changed, and swap in others for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from cpal.store import digest


class WeightsDigest:
    """Hashes a module's weights. It copies them off a GPU only when their checksums, made there, have changed."""

    def __init__(self) -> None:
        self._checksums = ""
        self._digest = ""

    def __call__(self, module: nn.Module) -> str:
        tensors = list(_tensors(module).values())
        checksums = digest(_checksums(tensors))
        if checksums != self._checksums:
            self._digest = digest(*tensors)
            self._checksums = checksums
        return self._digest


@contextmanager
def swapped_weights(module: nn.Module, state_dict: dict[str, Any]) -> Iterator[None]:
    """Give the module the weights of a `state_dict`, and then its own again. Tensors that they share are left alone."""
    own = _tensors(module)
    different = [name for name in own if name in state_dict and state_dict[name].data_ptr() != own[name].data_ptr()]
    originals = {name: own[name].clone() for name in different}
    try:
        for name in different:
            own[name].copy_(state_dict[name])
        yield
    finally:
        for name in different:
            own[name].copy_(originals[name])


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in module.state_dict().items() if isinstance(value, Tensor)}


def _checksums(tensors: list[Tensor]) -> Tensor:
    """The bytes of a few sums for each tensor, which are computed on its own device."""
    sums = [torch.zeros(0, dtype=torch.uint8)]  # so that there is something to concatenate
    for tensor in tensors:
        if tensor.numel():
            sums.append(_sum_of_bits(tensor).view(torch.uint8))
            sums.append(_weighted_row_sums(tensor).view(torch.uint8))
    device = sums[-1].device
    return torch.cat([each.to(device) for each in sums])


def _sum_of_bits(tensor: Tensor) -> Tensor:
    """(1,) the wrapping sum of the values' bits as integers, which shows the slightest change of one value."""
    dtype = torch.int32 if tensor.element_size() >= 4 else torch.uint8
    return tensor.flatten().contiguous().view(dtype).sum(0, keepdim=True, dtype=dtype)


def _weighted_row_sums(tensor: Tensor) -> Tensor:
    """(rows,) sums with a different weight for each column, which show swapped values and changed signs."""
    values = tensor if tensor.is_floating_point() else tensor.float()
    rows = values.reshape(len(torch.atleast_1d(tensor)), -1).contiguous()
    column_weights = torch.arange(1, rows.shape[1] + 1, dtype=torch.float32, device=rows.device).sin()
    return rows @ column_weights.to(rows.dtype)
