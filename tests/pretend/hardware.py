"""Make torch and Lightning find the pretend GPUs."""

import threading
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from lightning.fabric.accelerators import MPSAccelerator

from tests.pretend.graphs import Graph, capture
from tests.pretend.rules import Rules, device_of, resolved
from tests.pretend.state import state


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.pretend = torch.device(device)

    @property
    def device(self):
        return self.pretend


@contextmanager
def machine(name):
    """Two CUDA cards, or Apple's GPU, in every thread. Yields the named device; the current card is the first."""
    state.reset()
    device = resolved(name)
    patches = [
        patch.multiple(torch.cuda, **_cuda(cards=2 if device.type == "cuda" else 0)),
        patch.object(torch.backends.mps, "is_available", lambda: device.type == "mps"),
        patch.object(MPSAccelerator, "is_available", staticmethod(lambda: device.type == "mps")),
        patch.object(torch.accelerator, "current_accelerator", lambda check_available=False: None),
        patch.object(torch, "Generator", Generator),
        patch.object(torch._C, "_group_tensors_by_device_and_dtype", _group_for_optimisers),
        patch.object(torch.autocast, "__init__", _autocast_on_the_cpu),
        patch.object(torch.linalg, "lu_factor", _lu_factor),
        patch.object(threading.Thread, "run", _run_under_rules),
        Rules(),
    ]
    with ExitStack() as stack:
        for each in patches:
            stack.enter_context(each)
        yield device


def _cuda(cards):
    def set_device(device):
        state.thread.index = resolved(device).index

    def stream(device=None):
        return SimpleNamespace(wait_stream=nothing)

    def nothing(*_):
        pass

    return {
        "is_available": lambda: cards > 0,
        "device_count": lambda: cards,
        "current_device": lambda: state.thread.index,
        "set_device": set_device,
        "get_device_name": lambda device=None: "Pretend GPU",
        "get_device_capability": lambda device=None: state.capability,
        "mem_get_info": lambda device=None: (state.free_bytes, 80 * 2**30),
        "memory_reserved": lambda device=None: 0,
        "memory_allocated": lambda device=None: 0,
        "max_memory_allocated": lambda device=None: 0,
        "reset_peak_memory_stats": nothing,
        "Stream": stream,
        "current_stream": stream,
        "stream": nullcontext,
        "CUDAGraph": Graph,
        "graph": capture,
        "is_current_stream_capturing": lambda: state.thread.capturing,
        "synchronize": nothing,
        "empty_cache": nothing,
        "get_rng_state_all": list,
        "set_rng_state_all": nothing,
    }


def _group_for_optimisers(*args, group=torch._C._group_tensors_by_device_and_dtype):
    """C++ sees only the CPU."""
    return {(device_of(lists[0][0][0]), dtype): lists for (_, dtype), lists in group(*args).items()}


def _autocast_on_the_cpu(self, device_type, *args, start=torch.autocast.__init__, **kwargs):
    start(self, "cpu", *args, **kwargs)


def _lu_factor(matrices, *, pivot=True, factor=torch.linalg.lu_factor):
    """Only CUDA can do without pivots, and qpth asks it to."""
    if pivot:
        return factor(matrices)
    lu = matrices.clone()
    n = lu.shape[-1]
    for k in range(n):
        lu[..., k + 1 :, k] /= lu[..., k, k, None]
        lu[..., k + 1 :, k + 1 :] -= lu[..., k + 1 :, k, None] * lu[..., None, k, k + 1 :]
    return lu, torch.arange(1, n + 1, dtype=torch.int32, device=lu.device).expand(lu.shape[:-1])


def _run_under_rules(thread, run=threading.Thread.run):
    with Rules():
        run(thread)
