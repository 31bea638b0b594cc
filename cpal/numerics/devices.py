"""Where work runs, and at which precision."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from cpal.errors import require
from cpal.progress import say_once

T = TypeVar("T")

Device = str | torch.device
""" "auto", "cpu", "cuda", "cuda:N" or "mps"."""

CPU = torch.device("cpu")
NAME = re.compile(r"auto|cpu|cuda(:\d+)?|mps(:0)?")


def resolve_device(setting: Device, inputs: Tensor | None = None) -> torch.device:
    """The device that a setting means, with its index, so that it means the same in every thread.

    "auto" is the GPU that the inputs are on, or else the first that works, or else the CPU.

    >>> resolve_device("cpu")
    device(type='cpu')
    """
    name = str(setting).strip().lower()
    require(NAME.fullmatch(name), f"There is no device {setting}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    if name == "cpu":
        return CPU
    if name == "auto":
        return inputs.device if inputs is not None and inputs.is_cuda else _first_that_works()
    gpus = _gpus()
    matching = [gpu for gpu in gpus if name in (gpu.type, str(gpu))]
    found = ", ".join(map(str, gpus)) or "no GPU"
    require(matching, f"The device is set to {name}, but torch finds {found}. Choose another, or auto.")
    fault = _fault(matching[0])
    require(not fault, f"{matching[0]} does not work ({fault}). Choose the device cpu, or install a torch for it.")
    return matching[0]


def float64_device(setting: Device, inputs: Tensor | None = None) -> torch.device:
    """The same for work in double precision, which Apple's GPUs lack."""
    device = resolve_device(setting, inputs)
    return CPU if device.type == "mps" else device


def check_device(setting: Device) -> None:
    """Refuse a device that cannot be used. "auto" always can, and so wakes no GPU."""
    if setting != "auto":
        resolve_device(setting)


def device_setting(part: object) -> Device:
    """That of a learner or a feature extractor. One without such a setting gets its inputs on the CPU."""
    setting = str(getattr(part, "device", CPU))
    return setting if NAME.fullmatch(setting) else CPU


def on_device(part: T, setting: Device) -> T:
    """A learner or a feature extractor with its `device` set, if it has that setting and has left it open."""
    is_open = is_dataclass(part) and getattr(part, "device", None) == "auto"
    return replace(part, device=str(setting)) if is_open and setting != "auto" else part  # type: ignore[type-var]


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
        with suppress(RuntimeError):  # that one may be full, or taken
            torch.cuda.set_device(before)


def moved(value: Any, device: torch.device) -> Any:
    """The same dicts, lists and tuples, with every tensor in them on a device."""
    if isinstance(value, dict):
        return {key: moved(each, device) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(moved(each, device) for each in value)
    return value.to(device) if isinstance(value, Tensor) else value


def fast_dtype(device: torch.device) -> torch.dtype:
    """The precision at which a network runs quickest there."""
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]  # tensor cores came with 7, and bfloat16 with 8
        return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else torch.float32
    return torch.bfloat16 if device == CPU and torch.cpu._is_avx512_bf16_supported() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Run a network at that precision. A CUDA graph cannot use autocast's cache."""
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype, cache_enabled=False)


def image_layout(device: torch.device) -> torch.memory_format:
    """Channels-last is quicker, but gives wrong gradients on Apple's GPUs (pytorch 175189)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def time_to_ask(step: int, device: torch.device, every: int) -> bool:
    """Whether a loop should read at this step if it is done. That is free on the CPU, but waits for a GPU."""
    return device == CPU or step % every == 0


def hardware(device: torch.device) -> str:
    """Differs where results may round differently."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type} {torch.backends.cpu.get_cpu_capability()} {fast_dtype(device)}"


def _gpus() -> list[torch.device]:
    """All that torch finds, the current one first."""
    if torch.cuda.is_available():
        indices = list(range(torch.cuda.device_count()))
        with suppress(RuntimeError):  # CUDA cannot start, as after a fork; the test kernel will say so
            indices.insert(0, indices.pop(torch.cuda.current_device()))
        return [torch.device("cuda", index) for index in indices]
    return [torch.device("mps", 0)] if torch.backends.mps.is_available() else []


def _first_that_works() -> torch.device:
    for gpu in _gpus():
        if not (fault := _fault(gpu)):
            return gpu
        say_once(f"{gpu} does not work ({fault}), so cpal does without it.")
    return CPU


def _fault(gpu: torch.device) -> str:
    """Why a GPU cannot run a kernel. torch also lists cards that it was not built for, and ones that are taken."""
    try:
        torch.ones(1, dtype=torch.float32, device=gpu).add_(1).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return ""
