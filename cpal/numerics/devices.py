"""Choose the device that work runs on, and the precision and memory layout that suit it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cpal.errors import require
from cpal.progress import log_once

Device = str | torch.device
""" "auto", "cpu", "cuda", "cuda:N" or "mps"."""

CPU = torch.device("cpu")
LIGHTNING_PRECISIONS = {torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed", torch.float32: "32-true"}
DEVICE_NAME = re.compile(r"auto|cpu|cuda(:\d+)?|mps(:0)?")


def resolve_device(setting: Device, inputs: Tensor | None = None) -> torch.device:
    """The device that a setting means, with its index, so that it means the same in every thread.

    "auto" is the GPU that the inputs are on, or else the first that works, or else the CPU.

    >>> resolve_device("cpu")
    device(type='cpu')
    """
    name = str(setting).strip().lower()
    require(DEVICE_NAME.fullmatch(name), f"There is no device {setting}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    if name == "cpu":
        return CPU
    if name == "auto":
        if inputs is not None and inputs.is_cuda:
            return inputs.device
        return _first_working_device()
    gpus = _gpus()
    matching = [gpu for gpu in gpus if name in (gpu.type, str(gpu))]
    found = ", ".join(map(str, gpus)) or "no GPU"
    require(matching, f"The device is set to {name}, but torch finds {found}. Choose another, or auto.")
    gpu = matching[0]
    failure = _failure(gpu)
    require(not failure, f"{gpu} does not work ({failure}). Choose the device cpu, or install a torch for it.")
    return gpu


def float64_device(setting: Device, inputs: Tensor | None = None) -> torch.device:
    """`resolve_device` for work in double precision. Apple's GPUs lack that, so the CPU takes their place."""
    device = resolve_device(setting, inputs)
    return CPU if device.type == "mps" else device


def check_device(setting: Device) -> None:
    """Refuse a device that cannot be used. "auto" always can, so checking it does not initialise a GPU."""
    if setting != "auto":
        resolve_device(setting)


def device_setting(part: object) -> Device:
    """The `device` setting of a learner or a feature extractor, or the CPU if it has no such setting."""
    setting = str(getattr(part, "device", CPU))
    return setting if DEVICE_NAME.fullmatch(setting) else CPU


def on_device[T](part: T, setting: Device) -> T:
    """A copy of a learner or a feature extractor with this `device`, if its own is "auto"; else the same object."""
    is_auto = is_dataclass(part) and getattr(part, "device", None) == "auto"
    if not is_auto or setting == "auto":
        return part
    return replace(part, device=str(setting))  # type: ignore[type-var]


def from_first_process(ids: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Its ids, in every process of the default group. `device` is this process's own."""
    if not torch.distributed.is_initialized():  # spawned processes have ended with their fit
        return ids
    shared = [ids.tolist()]
    with as_current(device):
        torch.distributed.broadcast_object_list(shared, src=0)
    return torch.tensor(shared[0], dtype=torch.long)


@contextmanager
def as_current(device: torch.device) -> Iterator[None]:
    """Make a GPU this thread's current one for a while, for code that says only "cuda"."""
    if device.type != "cuda":
        yield
        return
    before = torch.cuda.current_device()
    torch.cuda.set_device(device)
    try:
        yield
    finally:
        with suppress(RuntimeError):  # the former GPU may be full, or in exclusive use
            torch.cuda.set_device(before)


def move_to_device(value: Any, device: torch.device) -> Any:
    """A copy of nested dicts, lists and tuples, with every tensor in them moved to a device."""
    if isinstance(value, dict):
        return {key: move_to_device(each, device) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(move_to_device(each, device) for each in value)
    return value.to(device) if isinstance(value, Tensor) else value


def fast_dtype(device: torch.device) -> torch.dtype:
    """The precision at which a network runs quickest on a device."""
    if has_arithmetic(device, torch.bfloat16):
        return torch.bfloat16
    if device.type == "cuda" and has_arithmetic(device, torch.float16):
        return torch.float16
    return torch.float32


def has_arithmetic(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether a device is known to multiply matrices in hardware at a network's precision. Emulation is far slower."""
    if dtype not in (torch.bfloat16, torch.float16):
        return True
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)  # tensor cores came with 7, and bfloat16 with 8
        return generation >= (8 if dtype == torch.bfloat16 else 7)
    if device.type == "mps":
        return dtype == torch.float16
    instructions = "avx512_bf16" if dtype == torch.bfloat16 else "avx512_fp16"
    return device == CPU and bool(torch.cpu.get_capabilities().get(instructions))


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """A context in which a network runs at this precision. Its cache is off, since a CUDA graph cannot use it."""
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype, cache_enabled=False)


def image_layout(device: torch.device) -> torch.memory_format:
    """Channels-last is quicker, but gives wrong gradients on Apple's GPUs (pytorch 175189)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def should_check_convergence(step: int, device: torch.device, every: int) -> bool:
    """Whether a loop should test for convergence at this step. That is free on the CPU, but waits for a GPU."""
    return device == CPU or step % every == 0


def hardware_name(device: torch.device) -> str:
    """A description of the device, which differs between machines whose results may round differently."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type} {torch.backends.cpu.get_cpu_capability()} {fast_dtype(device)}"


def _gpus() -> list[torch.device]:
    """All GPUs that torch finds, the current one first."""
    if torch.cuda.is_available():
        indices = list(range(torch.cuda.device_count()))
        with suppress(RuntimeError):  # CUDA cannot start, as after a fork; `_failure` will say so
            current = indices.pop(torch.cuda.current_device())
            indices.insert(0, current)
        return [torch.device("cuda", index) for index in indices]
    return [torch.device("mps", 0)] if torch.backends.mps.is_available() else []


def _first_working_device() -> torch.device:
    for gpu in _gpus():
        failure = _failure(gpu)
        if not failure:
            return gpu
        log_once(f"{gpu} does not work ({failure}), so cpal does without it.")
    return CPU


def _failure(gpu: torch.device) -> str:
    """Why a GPU cannot run a kernel, or "". torch also lists cards that are busy, or that it was not built for."""
    try:
        torch.ones(1, dtype=torch.float32, device=gpu).add_(1).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return ""
