"""The pretend GPU catches what a real one would, and nothing else."""

import numpy as np
import pytest
import torch

from tests.pretend import machine

MISTAKES = [
    "gpu + cpu",
    "gpu @ cpu",
    "torch.cat([gpu, cpu])",
    "gpu.numpy()",
    "np.asarray(gpu)",
    "cpu[gpu_rows]",
    "gpu.index_select(0, rows)",
    "gpu.gather(0, rows[None])",
    "torch.rand(2, device=device, generator=torch.Generator())",
    "torch.rand(2, generator=torch.Generator(device))",
    "gpu.__setitem__(rows, cpu[:2])",
    "torch.nn.Linear(4, 2)(gpu)",
    "torch.nn.Linear(4, 2).to(device)(cpu)",
    "gpu + gpu.to('cuda:1')",
    "torch.zeros(()).add_(gpu.sum())",
    "torch.isin(gpu_rows, rows)",
    "torch.nn.functional.cross_entropy(gpu[:2], rows)",
    "gpu_rows @ gpu_rows",
    "cpu.to('mps').double()",
    "captured(lambda: gpu.sum().item())",
    "captured(lambda: gpu[gpu > 0])",
    "captured(lambda: cpu.to(device))",
    "gpu.T[1:].clone().mul(cpu[1:])",
    "gpu.max(0).values + cpu[0]",
    "gpu.new_zeros(4) + cpu",
    "gpu.cumsum(0)",
    "gpu_rows.bincount(gpu[0, :2])",
    "gpu.index_add(0, gpu_rows, gpu[:2])",
    "cpu[None, None].to('mps').contiguous(memory_format=torch.channels_last)",
]
SOUND = [
    "gpu[rows]",
    "gpu * cpu.sum()",
    "gpu.cpu().numpy()",
    "cpu.copy_(gpu).numpy()",
    "gpu.to(cpu) + cpu",
    "cpu.to(gpu) + gpu",
    "gpu.tolist()",
    "gpu.__setitem__(slice(2), cpu[:2])",
    "cpu[gpu_rows[0]].numpy()",
    "gpu[[0, 1]] + gpu[0]",
    "torch.nn.Linear(4, 2).to(device)(gpu).sum().backward()",
    "cpu.cuda() + gpu",
    "gpu.double().to(torch.float32) + gpu",
    "cpu.to(device, torch.float64) + gpu",
    "torch.nn.Linear(4, 2).to(device).cpu()(cpu)",
    "gpu_rows.cumsum(0) + gpu_rows.bincount()",
]


def captured(work):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        work()


def complaint(code):
    with machine("cuda:0") as device:
        tensors = {"cpu": torch.ones(4, 4), "rows": torch.arange(2)}
        tensors |= {"gpu": torch.ones(4, 4, device=device), "gpu_rows": torch.arange(2, device=device)}
        try:
            eval(code, {"torch": torch, "np": np, "captured": captured, "device": device, **tensors})
        except (RuntimeError, TypeError) as error:
            return str(error)
    return ""


@pytest.mark.parametrize("code", MISTAKES)
def test_a_mistake_is_caught(code):
    assert complaint(code).startswith("[pretend GPU]")


@pytest.mark.parametrize("code", SOUND)
def test_sound_code_runs(code):
    assert complaint(code) == ""
