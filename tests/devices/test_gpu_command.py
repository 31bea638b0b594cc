"""The benchmarks of `./run gpu`, in small."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests import pretend

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return importlib.import_module("benchmark_gpu"), importlib.import_module("gpu_cases")


def test_each_kind_of_case_runs(scripts, tmp_path):
    command, cases = scripts
    with pretend.machine("cuda:1") as device:
        assert cases.training(device, graphs=True, networks=1, steps=4)().startswith("accuracy")
        assert cases.embedding(device, count=2, size=28)().startswith("2 rows")
        assert float(cases.solving(tmp_path, device, 50, side=2)().split()[1]) <= 1e-9
        assert cases.active_round(tmp_path, device, 250)().startswith("20 picks")
        seconds, _, outcome = command.measure(lambda: cases.selecting(tmp_path, device, 250, "badge", size=9), device)
        assert float(seconds) > 0 and outcome == "9 distinct picks"
    assert {str(each) for each, _ in pretend.state.operations} == {"cuda:1"}


@pytest.mark.skipif(torch.cuda.is_available() or torch.backends.mps.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_says_so(scripts, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["benchmark_gpu.py"])
    monkeypatch.setattr(subprocess, "run", None)
    with pytest.raises(SystemExit, match="no GPU that works"):
        scripts[0].main()
