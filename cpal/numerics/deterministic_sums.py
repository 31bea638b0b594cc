"""Deterministic sums. On CUDA, torch's `index_add_` and `cumsum` add in whatever order their threads arrive."""

from torch import Tensor


def group_sums(groups: Tensor, values: Tensor, count: int) -> Tensor:
    """(count, ...) the sum of the (n, ...) values in each of `count` groups, from their (n,) group indices.

    >>> import torch
    >>> group_sums(torch.tensor([2, 0, 2]), torch.tensor([1.0, 2.0, 4.0]), 3).tolist()
    [2.0, 0.0, 5.0]
    """
    sums = values.new_zeros(count, *values.shape[1:])
    # Each of these is deterministic on its own kind of device alone.
    if values.is_cuda:
        return sums.index_put_((groups,), values, accumulate=True)
    return sums.index_add_(0, groups, values)


def running_sums(values: Tensor) -> Tensor:
    """`cumsum` of finite values along the last dimension.

    >>> import torch
    >>> running_sums(torch.tensor([1.0, 0.0, 2.5])).tolist()
    [1.0, 1.0, 3.5]
    """
    if not values.is_cuda:
        return values.cumsum(-1)
    # Integers add up alike in any order, so the sum is taken in fixed point. Its 62 bits are finer than a double.
    precise = values.double()
    largest_sum = precise.abs().sum(-1, keepdim=True).clamp_(min=1e-280)
    unit = largest_sum.log2_().ceil_().sub_(62).exp2_()
    integer_sums = (precise / unit).round_().long().cumsum(-1)
    return (integer_sums * unit).to(values.dtype)
