"""Run the tests that need a real GPU and the GPU benchmarks, within ten minutes, and print one table.

    ./run gpu [--device cuda:1]

Inputs are generated, and nothing is downloaded. Work that would pass the time limit is stopped and named.
"""

import argparse
import logging
import multiprocessing
import queue
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gpu_cases
import torch

from cpal.errors import InputError
from cpal.numerics.devices import CPU, fast_dtype, hardware_name, resolve_device

ROOT = Path(__file__).parent.parent
LIMIT = 570
TESTS_LIMIT = 300
Row = tuple[str, str, str]
"""Seconds, peak gigabytes, and what came out."""


def run_tests() -> tuple[Row, bool]:
    started = time.monotonic()
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--tb=short"]
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=TESTS_LIMIT)
    except subprocess.TimeoutExpired:
        return ("", "", "FAILED: out of time; run `./run test -m gpu`"), False
    if done.returncode:
        print(done.stdout, done.stderr, file=sys.stderr)
    last_line = done.stdout.strip().rpartition("\n")[2]
    summary = last_line.rpartition(" in ")[0]
    return (f"{time.monotonic() - started:.0f}", "", summary), done.returncode == 0


def measure(prepare: Callable[[], gpu_cases.Call], device: torch.device) -> Row:
    """The median of up to five calls, or of as many as take five seconds. A first call is left out if others follow."""
    call = prepare()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    times: list[float] = []
    while len(times) < 5 and sum(times) < 5:
        started = time.perf_counter()
        outcome = call()
        times.append(time.perf_counter() - started)
    peak = f"{torch.cuda.max_memory_allocated(device) / 1e9:.1f}" if device.type == "cuda" else ""
    return f"{statistics.median(times[1:] or times):.3g}", peak, outcome


def measure_all(folder: Path, device: torch.device, rows: Any) -> None:
    """In a process of its own, which can be stopped at the time limit."""
    logging.getLogger("cpal").setLevel(logging.ERROR)
    for prepare in gpu_cases.cases(folder, device).values():
        try:
            rows.put(measure(prepare, device))
        except Exception as error:
            rows.put(("", "", f"FAILED: {error!r}"[:200]))


def show(*cells: str) -> None:
    print(f"| {cells[0]:<58} | {cells[1]:>8} | {cells[2]:>7} | {cells[3]} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto", help="for the benchmarks; the tests take the first GPU")
    deadline = time.monotonic() + LIMIT
    try:
        device = resolve_device(parser.parse_args().device)
    except InputError as error:
        sys.exit(f"error: {error}")
    if device == CPU:
        sys.exit("error: torch finds no GPU that works. `./run test` runs every device path on pretend ones.")
    print(f"{hardware_name(device)}, torch {torch.__version__}, networks in {fast_dtype(device)}\n")
    show("Work", "Seconds", "Peak GB", "Outcome")
    print("|---|---:|---:|---|")
    row, passed = run_tests()
    show("Tests on a real GPU", *row)

    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as name:
        rows = spawn.Queue()
        worker = spawn.Process(target=measure_all, args=(Path(name), device, rows))
        worker.start()
        try:
            for title in gpu_cases.cases(Path(name), device):
                row = next_row(rows, worker, deadline)
                passed &= not row[2].startswith("FAILED")
                show(title, *row)
        finally:
            worker.kill()
            worker.join()
    sys.exit(0 if passed else 1)


def next_row(rows: Any, worker: Any, deadline: float) -> Row:
    while time.monotonic() < deadline:
        is_alive = worker.is_alive()
        try:
            return rows.get(timeout=0.2)
        except queue.Empty:
            if not is_alive:
                return "", "", "FAILED: the benchmark's process died"
    return "", "", "not run: out of time"


if __name__ == "__main__":
    main()
