"""A job's share of the machine. torch is imported late, so that `--help` and a refused command do not wait for it."""

import multiprocessing
import os
from typing import Literal

WORKER_MODULES = ["__main__", "cpal.experiment.plan", "cpal.learners.module_training", "torchvision"]
"""A DataLoader's workers start anew in each epoch. Each would take seconds to import these, unless its server has."""


def gpus_to_request(most: int | None = None, device: str = "auto") -> int:
    """How many of this machine's GPUs a launcher asks for: the resolver `${cpal_gpus:MOST,DEVICE}` of its config."""
    import torch

    if device == "cpu":
        return 0
    available = torch.cuda.device_count()
    return min(available, int(most)) if most else available


def claim_resources(threads: int | Literal["auto"], device: str, job_number: int) -> None:
    """Limit the threads, and spread a sweep's jobs over the GPUs that they can all see."""
    import torch

    from cpal.numerics.devices import resolve_device

    multiprocessing.set_forkserver_preload(WORKER_MODULES)
    if threads != "auto":
        from threadpoolctl import threadpool_limits

        torch.set_num_threads(threads)
        threadpool_limits(threads)
        os.environ["OMP_NUM_THREADS"] = str(threads)  # for the libraries that load later
    gpus = torch.cuda.device_count() if device in ("auto", "cuda") else 0
    if gpus > 1:  # Ray and Slurm show each job only its own
        torch.cuda.set_device(job_number % gpus)
    elif device.startswith("cuda:"):  # or the job would also take memory on the first card
        torch.cuda.set_device(resolve_device(device))
