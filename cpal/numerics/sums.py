"""Sums that come out the same in every run. On CUDA, torch's own add in whatever order its threads arrive."""

from torch import Tensor


def group_sums(groups: Tensor, values: Tensor, count: int) -> Tensor:
    """(count, ...) the sum of the (n, ...) values in each group.

    >>> import torch
    >>> group_sums(torch.tensor([2, 0, 2]), torch.tensor([1.0, 2.0, 4.0]), 3).tolist()
    [2.0, 0.0, 5.0]
    """
    sums = values.new_zeros(count, *values.shape[1:])
    # Each of these is deterministic on its own kind of device alone.
    return sums.index_put_((groups,), values, accumulate=True) if values.is_cuda else sums.index_add_(0, groups, values)


def running_sums(values: Tensor) -> Tensor:
    """`cumsum` of finite values along the last dimension.

    >>> import torch
    >>> running_sums(torch.tensor([1.0, 0.0, 2.5])).tolist()
    [1.0, 1.0, 3.5]
    """
    if not values.is_cuda:
        return values.cumsum(-1)
    # Integers add up alike in any order, and 62 bits are finer than a double.
    precise = values.double()
    unit = precise.abs().sum(-1, keepdim=True).clamp_(min=1e-280).log2_().ceil_().sub_(62).exp2_()
    return ((precise / unit).round_().long().cumsum(-1) * unit).to(values.dtype)
