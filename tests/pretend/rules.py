"""CPU tensors whose storage carries a device's name, under that device's rules."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from tests.pretend.state import state

CPU = torch.device("cpu")
MOVES = {"to", "cpu", "cuda", "type_as"}
INDEXING = {"__getitem__", "__setitem__", "index_put_", "index_put"}
ACROSS_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as"}
WITHOUT_CPU_NUMBERS = {"cat", "stack", "searchsorted", "isin"}
PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "mv", "addmm"}
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal"}
SIZED_BY_VALUES = {"nonzero", "unique", "bincount"}
CHECKED_ON_THE_HOST = {"linalg_cholesky", "linalg_solve", "linalg_eigh", "cholesky_inverse"}
WAITS = READS | SIZED_BY_VALUES | CHECKED_ON_THE_HOST | {"tensor", "new_tensor"}
ADDED_IN_ANY_ORDER = {"index_add", "index_add_", "scatter_add", "scatter_add_", "cumsum", "bincount"}


class Rules(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = func.__name__
        if name == "_parse_to" or func is torch.device:
            return func(*args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        source = device_of(tensors[0]) if tensors else CPU
        if name == "__get__" and (field := func.__self__.__name__) in ("device", "is_cuda", "is_cpu", "is_mps"):
            return source if field == "device" else source.type == field.removeprefix("is_")
        if name in MOVES:
            return _move(func, args, kwargs, source)

        if kwargs.get("device") is not None:
            target = resolved(kwargs["device"])
            kwargs["device"] = CPU
        elif name in ACROSS_DEVICES:
            target = device_of(tensors[-1]) if name == "__set__" else source
        elif name in INDEXING:
            target = source
            _check_indexing(name, args, source)
        else:
            target = next((device_of(each) for each in tensors if device_of(each) != CPU), CPU)
            if target != CPU:
                _check_operands(name, tensors, target)
                _check_kernel(name, tensors, kwargs, target)
        if (rng := kwargs.get("generator")) is not None:
            _check(rng.device.type == target.type, f"expected a {target.type} generator, got {rng.device}")
        if target != CPU:
            _check(target not in state.broken, "no kernel image is available for execution on the device")
            state.operations[target, name] += 1
            if name in WAITS:
                _wait(name)
        return _placed(func(*args, **kwargs), target)


def device_of(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(_holder(tensor), "pretend", CPU)


def resolved(device):
    """A bare "cuda" means this thread's current device."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cpu" or device.index is not None:
        return device
    return torch.device(device.type, state.thread.index)


def _holder(tensor):
    """Views share a storage, and so a device."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _placed(result, device):
    for each in tree_leaves(result) if device != CPU else ():
        if isinstance(each, Tensor):
            _check(device.type != "mps" or each.dtype != torch.float64, "MPS has no float64", TypeError)
            _holder(each).pretend = device
    return result


def _move(func, args, kwargs, source):
    def is_device(value):
        return type(value) in (str, int, torch.device)

    named = [*args[1:], kwargs.pop("device", None)]
    devices = [device_of(each) if isinstance(each, Tensor) else each for each in named]
    target = resolved(next(filter(is_device, devices), source if func.__name__ == "to" else func.__name__))
    on_the_cpu = Tensor.to if func.__name__ == "cuda" else func
    result = on_the_cpu(*(CPU if is_device(each) else each for each in args), **kwargs)
    if target != source:
        _wait("a transfer")
        state.operations[source if target == CPU else target, "bytes moved"] += result.nbytes
        result = result.clone() if result is args[0] else result
    return _placed(result, target)


def _check_indexing(name, args, device):
    indices = [each for each in tree_leaves(args[1]) if isinstance(each, Tensor)]
    lists = [each for each in indices if each.ndim]
    _check(all(device_of(each) in (CPU, device) for each in lists), f"indices are not on cpu or {device}")
    values = args[2] if args[2:] else None
    if (lists or isinstance(args[1], list)) and isinstance(values, Tensor) and values.ndim:
        _check(device_of(values) == device, f"{name} puts {device_of(values)} values into {device}")
    if device != CPU and any(each.dtype == torch.bool or not each.ndim or device_of(each) == CPU for each in indices):
        _wait("indexing")


def _check_operands(name, tensors, device):
    """All are on one device, except that most operations take a CPU tensor without dimensions as a number."""
    found = {device} | {device_of(each) for each in tensors if each.ndim or name in WITHOUT_CPU_NUMBERS}
    found |= {device_of(each) for each in tensors} - {CPU}
    in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
    if in_place:
        found.add(device_of(tensors[0]))
    _check(len(found) == 1, f"{name} got tensors on {sorted(map(str, found))}")


def _check_kernel(name, tensors, kwargs, device):
    _check(name not in ("numpy", "__array__"), f"can't convert a {device} tensor to numpy", TypeError)
    _check(name not in PRODUCTS or tensors[0].is_floating_point(), f"{name} is not implemented for integers")
    if device.type == "cuda" and name in ADDED_IN_ANY_ORDER:
        _check(not tensors[-1].is_floating_point(), f"{name} of floats differs from run to run")
    if device.type == "mps":  # a fault of the torch versions that cpal allows
        _check(kwargs.get("memory_format") != torch.channels_last, "MPS gets channels-last gradients wrong")


def _wait(cause):
    is_forbidden = state.thread.capturing or state.no_thread_may_wait
    _check(not is_forbidden, f"{cause} waits for the device during graph capture")
    state.waits += 1


def _check(condition, message, error=RuntimeError):
    if not condition:
        raise error(f"[pretend GPU] {message}")
