"""Time cpal's training beside a stock Lightning loop, on Extended YaleB.

    python scripts/benchmark_training.py --yaleb PATH

cpal runs a whole job from an empty cache: yaleb_cnn, five trials, ten strategies. The stock loop then
trains the five `random` models at N = 300, with the same module, items and steps: one at a time, from a DataLoader, and
at Lightning's default precision.
"""

import argparse
import os
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

import lightning
import torch
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

from cpal.experiment.job import run_job
from cpal.experiment.plan import Plan, make_plan
from cpal.experiment.settings import parse_settings
from cpal.experiment.splits import draw_split
from cpal.experiment.tables import read_csv
from cpal.learners import Fit
from cpal.learners.cnn import Cnn
from cpal.learners.cnn_model import CnnModel
from cpal.learners.lightning_process import quiet_lightning
from cpal.strategies.registry import PAPER_STRATEGIES
from cpal.train import CONFIGS

BUDGET = 300


class Stopwatch:
    """A learner that adds up the time spent in another's `fit`, set-up and graph capture included."""

    def __init__(self, learner: Cnn) -> None:
        self.learner = learner
        self.device = learner.device
        self.needs_float64 = learner.needs_float64
        self.seconds = 0.0
        self.models = 0

    def fit(self, inputs: Tensor, classes: int, fits: Sequence[Fit]) -> Iterator[CnnModel]:
        started = time.perf_counter()
        for model in self.learner.fit(inputs, classes, fits):
            self.seconds += time.perf_counter() - started
            self.models += 1
            yield model
            started = time.perf_counter()


def stock_fit(plan: Plan, learner: Cnn, seed: int, picks: list[str]) -> tuple[float, float]:
    """Seconds and test accuracy."""
    data = plan.data
    recipe = learner.recipe
    split = draw_split(plan.data, plan.settings.split, plan.sizes, seed)
    rows = torch.cat([split.initial, torch.tensor([data.ids.index(item) for item in picks])])
    started = time.perf_counter()
    torch.manual_seed(seed)
    items = TensorDataset(data.inputs[rows], data.labels[rows])
    sampler = RandomSampler(items, num_samples=recipe.steps * recipe.batch_size)
    module = learner.module_for(data.inputs, len(data.classes), Fit(rows, data.labels[rows], seed))
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(max_steps=recipe.steps, devices=1, **quiet)
    trainer.fit(module, DataLoader(items, recipe.batch_size, sampler=sampler))
    seconds = time.perf_counter() - started
    outputs = learner.model_of(module, data.inputs, plan.device).predict(data.inputs[split.test]).outputs
    return seconds, (outputs.argmax(1) == data.labels[split.test]).double().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--yaleb", required=True, help="the CroppedYale folder or archive")
    parser.add_argument("--out", type=Path, help="keep the job in this new folder")
    parser.add_argument("overrides", nargs="*", help="more settings for the job")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    overrides = ["+experiment=yaleb_cnn", f"data.root='{arguments.yaleb}'", f"baselines=[{','.join(PAPER_STRATEGIES)}]"]
    with tempfile.TemporaryDirectory() as scratch, initialize_config_dir(str(CONFIGS), version_base="1.3"):
        os.environ["XDG_CACHE_HOME"] = scratch
        folder = arguments.out or Path(scratch) / "job"
        started = time.perf_counter()
        config = OmegaConf.to_container(compose("train", [*overrides, *arguments.overrides]), resolve=True)
        plan = make_plan(parse_settings(config), "cnn_yaleb")
        watch = Stopwatch(plan.learner)
        plan.fitter.learner = watch
        results = run_job(plan, folder)
        whole = time.perf_counter() - started
        picks = read_csv(folder / "picks.csv").query(f"strategy == 'random' and acquired == {BUDGET}")
    with quiet_lightning():
        stock = [stock_fit(plan, watch.learner, seed, rows["id"].tolist()) for seed, rows in picks.groupby("seed")]

    ours = watch.seconds / watch.models
    theirs = mean(seconds for seconds, _ in stock)
    accuracy = results.query(f"strategy == 'random' and acquired == {BUDGET}")["accuracy"].mean()
    print(f"\ncpal:  {ours:.3f} s a model over {watch.models}, accuracy {accuracy:.1%}; the whole job {whole:.0f} s")
    print(f"stock: {theirs:.3f} s a model over {len(stock)}, accuracy {mean(each for _, each in stock):.1%}")
    print(f"cpal takes {ours / theirs:.2f} of the stock loop's time on the {plan.device.type}")


if __name__ == "__main__":
    main()
