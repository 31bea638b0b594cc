"""Reset torch's global modes while cpal works, so that a result never depends on the code around a call.

Those are autocast, TF32, the gradient and inference modes, and the default dtype and device.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any

import torch
from torch import nn

FULL_PRECISIONS = ("ieee", "none")
"""The values of an `fp32_precision` that round nothing away."""

_suspended: ContextVar[tuple[str, list[str]] | None] = ContextVar("suspended", default=None)
"""The matrix precision that `full_precision` found: torch's older switch, and that of each operation."""


def default_modes[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function to run in torch's default modes. A generator restores its caller's whenever it yields."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with full_precision(), _default_tensors():
            return function(*args, **kwargs)

    @wraps(function)
    def iterate(*args: P.args, **kwargs: P.kwargs) -> Any:
        steps: Any = function(*args, **kwargs)
        end = object()
        advance = default_modes(next)
        while (step := advance(steps, end)) is not end:
            yield step

    return iterate if inspect.isgeneratorfunction(function) else call


@contextmanager
def full_precision() -> Iterator[None]:
    """No autocast, and float32 products that are not rounded to TF32 or bfloat16."""
    with ExitStack() as stack:
        for device_type in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        found = [operation.fp32_precision for operation in _matrix_operations()]
        if any(precision not in FULL_PRECISIONS for precision in found):
            for operation in _matrix_operations():
                stack.enter_context(_with_precision(operation, "ieee"))
            # torch keeps an older switch beside those, and raises if it is read while they disagree.
            older_switch = torch.get_float32_matmul_precision()
            stack.callback(torch.set_float32_matmul_precision, older_switch)
            stack.callback(_suspended.reset, _suspended.set((older_switch, found)))
            torch.set_float32_matmul_precision("highest")
        yield


@contextmanager
def callers_precision() -> Iterator[None]:
    """Bring back the TF32 that `full_precision` has suspended, for a user's own training code."""
    suspended = _suspended.get()
    with ExitStack() as stack:
        if suspended:
            older_switch, precisions = suspended
            stack.callback(torch.set_float32_matmul_precision, "highest")
            torch.set_float32_matmul_precision(older_switch)
            for operation, precision in zip(_matrix_operations(), precisions, strict=True):
                stack.enter_context(_with_precision(operation, precision))
        yield


def _matrix_operations() -> list[Any]:
    backends: Any = torch.backends
    return [backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv]


@contextmanager
def exact_convolutions(device: torch.device) -> Iterator[None]:
    """On CUDA, cuDNN's deterministic kernels, without the TF32 that it uses by default."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(_temporarily(cudnn, "benchmark", False))
            stack.enter_context(_temporarily(cudnn, "deterministic", True))
            # A network may read this older switch, which raises unless it agrees with the newer ones.
            with suppress(RuntimeError):  # the caller has already made them disagree
                stack.enter_context(_temporarily(cudnn, "allow_tf32", False))
            stack.enter_context(_with_precision(cudnn, "ieee"))
            if cudnn.conv.fp32_precision not in FULL_PRECISIONS:
                stack.enter_context(_with_precision(cudnn.conv, "ieee"))
        yield


@contextmanager
def eval_mode(module: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Each sub-module's mode and the CPU's random state are restored after it."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        for part, training in modes:
            part.training = training


@contextmanager
def _temporarily(owner: Any, name: str, value: bool) -> Iterator[None]:
    """Set an attribute, and restore it afterwards."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def _with_precision(operation: Any, precision: str) -> Iterator[None]:
    """Run a backend's operation at some float32 precision, and restore its setting afterwards."""
    before = operation.fp32_precision
    operation.fp32_precision = precision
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
        dtype = torch.get_default_dtype()
        if dtype != torch.float32:
            stack.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        yield
