"""CUDA graphs: record the kernels once, then run them again on the same memory."""

import weakref
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.pretend.state import state


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.kernels = []
        self.undo = []
        state.graphs.append(weakref.ref(self))

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            self._note_what_changes(func, args, kwargs)
            result = func(*args, **kwargs)
            if func.namespace == "aten" and not func.is_view:
                self.kernels.append((func, *tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs, result))))
        return result

    def replay(self):
        with torch.no_grad(), torch._C.DisableTorchFunction():
            for func, args, kwargs, slots in self.kernels:
                for slot, value in zip(tree_leaves(slots), tree_leaves(func(*args, **kwargs)), strict=False):
                    if isinstance(slot, torch.Tensor) and slot.data_ptr() != value.data_ptr():
                        slot.copy_(value)

    def _note_what_changes(self, func, args, kwargs):
        for formal, value in zip(func._schema.arguments, args, strict=False):
            # Batch normalisation writes its running statistics without saying so.
            if (formal.alias_info and formal.alias_info.is_write) or formal.name.startswith("running_"):
                self.undo += [(each.detach().copy_, each.clone()) for each in tree_leaves(value) if each is not None]
        if (rng := kwargs.get("generator")) is not None:
            self.undo.append((rng.set_state, rng.get_state()))


@contextmanager
def capture(graph, stream=None, capture_error_mode="global"):
    state.thread.capturing = True
    state.no_thread_may_wait = capture_error_mode == "global"
    try:
        with graph:
            yield
    finally:
        state.thread.capturing = False
        state.no_thread_may_wait = False
    with torch.no_grad(), torch._C.DisableTorchFunction():
        while graph.undo:  # a real capture runs nothing
            restore, value = graph.undo.pop()
            restore(value)
