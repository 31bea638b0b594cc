"""The work that `benchmark_gpu.py` times. Each case prepares its inputs, and returns the call to time.

A call brings its result to the CPU, and so waits for the GPU. It returns a few words on that result.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import timing_cases
import timm
import torch
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate

import cpal
from cpal.data import generated_faces
from cpal.data.backbone import DEFAULT_BACKBONE, Backbone
from cpal.learners import Fit
from cpal.numerics.devices import image_layout
from cpal.numerics.kernels import auto_eta, isolation, squared_distances
from cpal.numerics.qp_problem import Problems
from cpal.strategies.cpal_lr import regression_terms
from cpal.train import CONFIGS

Call = Callable[[], str]
STRATEGIES = ("margin", "cpal_lr", "variance", "maxherding", "badge", "coreset")


def cases(folder: Path, device: torch.device) -> dict[str, Callable[[], Call]]:
    """By title, the most important first."""
    listed = {
        "16 networks of Table 3, 200 steps each": partial(training, device, graphs=False),
        "DINOv2-S, 2,048 images at 224 pixels": partial(embedding, device),
    }
    if device.type != "cuda":  # the rest needs float64
        return listed
    listed["The same 16 networks as CUDA graphs"] = partial(training, device, graphs=True)
    for count, side in [(912, 1), (2400, 1), (912, 8), (2400, 8)]:
        listed[f"Eq. 6, {count:,} items, {side**2} cell(s)"] = partial(solving, folder, device, count, side)
    if find_spec("qpth"):
        listed["Eq. 6, 912 items, 1 cell, by qpth"] = partial(solving, folder, device, 912, 1, "qpth")
    for count in (5000, 100_000):
        listed[f"ActiveLearner, a round on {count:,} items"] = partial(active_round, folder, device, count)
    for count in (100_000, 1_000_000):
        for name in STRATEGIES:
            listed[f"{name}, 1,000 of {count:,}"] = partial(selecting, folder, device, count, name)
    return listed


def training(device: torch.device, graphs: bool, networks: int = 16, steps: int = 200) -> Call:
    """`ar_cnn`'s network on 800 generated faces."""
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        config = compose("train", ["+experiment=ar_cnn", f"learner.recipe.steps={steps}"])
    learner = replace(instantiate(config.learner, _convert_="all"), device=str(device), cuda_graphs=graphs)
    faces = generated_faces()
    order = torch.randperm(len(faces.labels), generator=torch.Generator().manual_seed(0))
    taught = order[:800]
    test = order[800:1200]
    fits = [Fit(taught, faces.labels[taught], seed) for seed in range(networks)]

    def call() -> str:
        models = learner.fit(faces.inputs, len(faces.classes), fits)
        guesses = torch.stack([model.predict(faces.inputs[test]).outputs.argmax(1) for model in models])
        return f"accuracy {(guesses == faces.labels[test]).double().mean():.1%}"

    return call


class UntrainedBackbone(Backbone):
    """As quick as a pretrained one, without the download."""

    @cached_property
    def network(self) -> Any:
        network = timm.create_model(self.name, num_classes=0, img_size=self.size)
        return network.eval().to(self.device, memory_format=image_layout(torch.device(self.device)))


def embedding(device: torch.device, count: int = 2048, size: int = 224) -> Call:
    backbone = UntrainedBackbone(DEFAULT_BACKBONE, size, str(device))
    images = torch.randint(256, (count, 3, size, size), dtype=torch.uint8)
    return lambda: f"{len(backbone.transform(images, {})):,} rows, in batches of {backbone.batch_size}"


def solving(folder: Path, device: torch.device, count: int, side: int, solver: Any = "newton") -> Call:
    """A grid of widths by penalties around the defaults."""
    timing_cases.write_items(folder, count)
    points, _ = timing_cases.items(folder, count)
    distances = squared_distances(torch.tensor(points[:count]).to(device))
    uncertainty = torch.rand(count, generator=torch.Generator().manual_seed(0)).to(distances)
    etas = auto_eta(distances) * np.geomspace(1, 16, side)
    hessian, linear = regression_terms(distances, uncertainty, list(etas))
    penalty = torch.linspace(0.3, 3.5, side).to(distances)[:, None] * isolation(distances, 10).square()

    def call() -> str:
        w = cpal.solve_box_qp(hessian, linear, diagonal=penalty, solver=solver)
        residuals = Problems(hessian[:, 0], linear, penalty).residual(w)
        return f"residual {float(residuals.max()):.0e}"

    return call


def active_round(folder: Path, device: torch.device, count: int) -> Call:
    timing_cases.write_items(folder, count)
    call = timing_cases.active_round(folder, count, known=200, first=False, device=str(device))
    return lambda: f"{len(call())} picks, from 200 labels on"


def selecting(folder: Path, device: torch.device, count: int, name: str, size: int = 1000) -> Call:
    timing_cases.write_items(folder, count)
    call = timing_cases.select(folder, count, name, size, str(device))
    return lambda: f"{len(set(call())):,} distinct picks"
