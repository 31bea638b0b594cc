"""Set torch's global modes aside while cpal works, so that a result never depends on the code around a call."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import nn

P = ParamSpec("P")
R = TypeVar("R")

EXACT = ("ieee", "none")
"""The values of an `fp32_precision` that round nothing away."""


def default_modes(function: Callable[P, R]) -> Callable[P, R]:
    """Run a function as in a fresh process. A generator gives its caller's modes back whenever it yields."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with full_precision(), _default_tensors():
            return function(*args, **kwargs)

    @wraps(function)
    def iterate(*args: P.args, **kwargs: P.kwargs) -> Any:
        steps: Any = function(*args, **kwargs)
        end = object()
        while (step := default_modes(next)(steps, end)) is not end:
            yield step

    return iterate if inspect.isgeneratorfunction(function) else call


@contextmanager
def full_precision() -> Iterator[None]:
    """No autocast, and float32 products that are not rounded to TF32 or bfloat16."""
    backends: Any = torch.backends
    with ExitStack() as stack:
        for kind in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        operations = backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv
        if any(operation.fp32_precision not in EXACT for operation in operations):
            for operation in operations:
                stack.enter_context(_unrounded(operation))
            # torch keeps an older switch beside those, and raises if it is read while they disagree.
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        yield


@contextmanager
def exact_convolutions(device: torch.device) -> Iterator[None]:
    """On CUDA, cuDNN's deterministic kernels, without the TF32 that it uses by default."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(_set(cudnn, "benchmark", False))
            stack.enter_context(_set(cudnn, "deterministic", True))
            # A network may read this older switch, which raises unless it agrees with the newer ones.
            with suppress(RuntimeError):  # the caller has already made them disagree
                stack.enter_context(_set(cudnn, "allow_tf32", False))
            stack.enter_context(_unrounded(cudnn))
            if cudnn.conv.fp32_precision not in EXACT:
                stack.enter_context(_unrounded(cudnn.conv))
        yield


@contextmanager
def eval_mode(module: nn.Module) -> Iterator[None]:
    """No gradients either. Each sub-module's mode and the CPU's random stream are left as they were."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        for part, training in modes:
            part.training = training


@contextmanager
def _set(owner: Any, name: str, value: bool) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def _unrounded(operation: Any) -> Iterator[None]:
    before = operation.fp32_precision
    operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        operation.fp32_precision = "none"  # a precision that was inherited goes on being inherited
        if operation.fp32_precision != before:
            operation.fp32_precision = before


@contextmanager
def _default_tensors() -> Iterator[None]:
    """New tensors are float32, on the CPU, and can have gradients."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        if (dtype := torch.get_default_dtype()) != torch.float32:
            stack.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        yield
