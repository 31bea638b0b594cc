"""Time whole commands, each from an empty cache.

    python scripts/benchmark_commands.py [--yaleb PATH] [--only answers jobs sweep logging]

answers: --help and refusals. jobs: whole experiments. sweep: a 3 x 3 multirun beside nine separate jobs.
logging: yaleb_cnn with W&B, CSV and TensorBoard, and with none.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import pandas as pd

from cpal.experiment.tables import RUN_KEYS, read_csv
from cpal.strategies.registry import PAPER_STRATEGIES

ANSWERS = ["--help", "+trails=3", "strategy.lambda=1", "strategy.eta=0", "budgets=[5000]", "+experiment=ar_cnn"]
PARTS = ["answers", "jobs", "sweep", "logging"]
SCALES = ["0.5", "1", "2"]
PENALTIES = ["0", "0.3", "1"]


def timed(*arguments: str, succeeds: bool = True) -> tuple[float, list[pd.DataFrame]]:
    """The seconds of one command in an empty folder, and the results that it wrote."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"XDG_CACHE_HOME": folder}
        started = time.perf_counter()
        command = [sys.executable, "-m", "cpal.train", *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - started
        assert (done.returncode == 0) == succeeds, done.stderr
        return seconds, [read_csv(path) for path in Path(folder).rglob("results.csv")]


def comparable(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables).drop(columns="select_seconds").sort_values(RUN_KEYS).reset_index(drop=True)


def sweep() -> None:
    job = ["baselines=[random,mclu,mclu_abd]", "trials=2"]
    together, swept = timed("-m", *job, f"strategy.eta_scale={','.join(SCALES)}", f"strategy.lam={','.join(PENALTIES)}")
    apart = [
        timed(*job, f"strategy.eta_scale={scale}", f"strategy.lam={lam}") for scale, lam in product(SCALES, PENALTIES)
    ]
    pd.testing.assert_frame_equal(comparable(swept), comparable([table for _, [table] in apart]), check_exact=True)
    separate = sum(seconds for seconds, _ in apart)
    print(
        f"{together:6.1f} s  the multirun: {together / separate:.2f} of nine jobs' {separate:.0f} s, with equal results"
    )


def logging_cost(yaleb: Path) -> None:
    """Twice each, in an order that cancels a steady drift of the machine's speed."""
    job = ["+experiment=yaleb_cnn", f"data.root={yaleb.resolve()}"]
    silent = "wandb.mode=disabled"
    logged = "logger=[wandb,csv,tensorboard]"
    seconds = {silent: 0.0, logged: 0.0}
    for setting in (silent, logged, logged, silent):
        seconds[setting] += timed(*job, setting)[0] / 2
    ratio = seconds[logged] / seconds[silent]
    print(f"{seconds[logged]:6.1f} s  with all loggers: {ratio:.2f} of {seconds[silent]:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--yaleb", type=Path, help="the CroppedYale folder or archive")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    if "answers" in arguments.only:
        for argument in ANSWERS:
            seconds, _ = timed(argument, succeeds=argument == "--help")
            print(f"{seconds:6.1f} s  {argument}", flush=True)
    if "jobs" in arguments.only:
        jobs = [[], ["+experiment=synthetic_svm"]]
        if arguments.yaleb:
            everything = f"baselines=[{','.join(PAPER_STRATEGIES)}]"
            jobs.append(["+experiment=yaleb_svm", f"data.root={arguments.yaleb.resolve()}", everything])
        for job in jobs:
            seconds, _ = timed(*job)
            title = job[0] if job else "the default job"
            print(f"{seconds:6.1f} s  {title}", flush=True)
    if "sweep" in arguments.only:
        sweep()
    if "logging" in arguments.only and arguments.yaleb:
        logging_cost(arguments.yaleb)


if __name__ == "__main__":
    main()
