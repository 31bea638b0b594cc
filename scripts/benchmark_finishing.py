"""How many answers does `cpal next --max-error 0.05` take to finish a folder?

    python scripts/benchmark_finishing.py SETS --release CHECKOUT --imagenet imagenet-predictions.csv.gz

SETS is a folder from `feature_sets.py`, and CHECKOUT holds cpal 0.1.0, which audits once and leaves the rest to the
person. The true labels stand in for that person, and every answer counts, repeated questions too.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from finishing_pools import POOLS, load_pool
from scipy import stats
from scipy.special import logit
from simulated_projects import FrozenModel, Person, new_project, set_files

from cpal.labelling.certificates import Target
from cpal.labelling.modelling import Models
from cpal.labelling.status import read_status

SLIP_RATES = (0.05, 0.1)


def finish(path: Path, seed: int, slip_rate: float = 0, ahead: int = 0) -> dict[str, float]:
    features, truth = load_pool(path, seed)
    person = Person(truth, slip_rate, np.random.default_rng(seed), ahead)
    forecasts = []
    with new_project(int(truth.max()), seed) as project:
        set_files(project, [1] * len(truth), features)
        models = Models(project)
        while batch := person.next_batch(project, models, Target()):
            progress = read_status(project).progress
            forecasts.append((person.answers + progress.answers_left, progress.is_least))
            person.answer(project, batch)
        export = person.export(project, Target())
    return {
        "items": len(truth),
        "answers": person.answers,
        "batches": person.batches,
        "error": len(export.wrong) / max(1, len(export.labels)),
        "least": [total / person.answers for total, is_least in forecasts if is_least],
        "about": [total / person.answers for total, is_least in forecasts if not is_least],
    }


def by_audit(release: Path, path: Path, seeds: int) -> np.ndarray:
    command = [sys.executable, Path(__file__).with_name("finishing_by_audit.py"), path, str(seeds)]
    environment = os.environ | {"PYTHONPATH": str(release.resolve())}
    printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return np.array(json.loads(printed))[:, 0]


def spread(values: np.ndarray | pd.Series) -> str:
    return f"{np.median(values):.0f} ({min(values)} to {max(values)})"


def compare(sets: Path, release: Path, seeds: int, ahead: int) -> None:
    print("| Pool | Items | 0.1.0 | Answers | Times fewer | Seeds with more | Batches | Largest error |")
    log_ratios = []
    for name, file in POOLS.items():
        before = by_audit(release, sets / f"{file}.npz", seeds)
        runs = pd.DataFrame([finish(sets / f"{file}.npz", seed) for seed in range(seeds)])
        log_ratios.append(np.log(before / runs["answers"]))
        more = (runs["answers"] > before).sum()
        cells = [name, runs["items"][0], spread(before), spread(runs["answers"]), ratio(log_ratios[-1]), more]
        print("", *cells, f"{runs['batches'].median():.0f}", f"{runs['error'].max():.1%} |", sep=" | ", flush=True)
        for kind in ("least", "about"):
            low, high = np.percentile(runs[kind].sum(), [5, 95])
            print(f'Nine in ten "{kind}" forecasts gave {low:.2f} to {high:.2f} times the true total.')
        if ahead:
            on_page = [finish(sets / f"{file}.npz", seed, ahead=ahead)["answers"] for seed in range(seeds)]
            print(f"On the page: {spread(on_page)}, times as many: {ratio(np.log(on_page / runs['answers']))}")
    print("Geometric mean:", ratio(np.mean(log_ratios, 0)))


def ratio(logs: np.ndarray) -> str:
    """The geometric mean over paired seeds, with its 95% interval."""
    low, high = np.exp(stats.ttest_1samp(logs, 0).confidence_interval())
    return f"{np.exp(np.mean(logs)):.2f} ({low:.2f} to {high:.2f})"


def with_slips(sets: Path, seeds: int) -> None:
    for slip_rate in SLIP_RATES:
        runs = pd.DataFrame([finish(sets / f"{POOLS['Caltech']}.npz", seed, slip_rate) for seed in range(seeds)])
        print(f"Caltech, slips on {slip_rate:.0%}: {spread(runs['answers'])} answers, largest error", end=" ")
        print(f"{runs['error'].max():.1%}", flush=True)


def imagenet(path: Path, seeds: int) -> None:
    """The predictions are fixed, so cpal only chooses what to hand over and what to check."""
    table = pd.read_csv(path)
    truth = table["Y"].to_numpy(int) + 1
    model = FrozenModel(table["Yhat"].to_numpy(int) + 1, logit(table["confidence"].to_numpy().clip(1e-9, 1 - 1e-9)))
    for overall in (False, True):
        kept = []
        errors = []
        for seed in range(seeds):
            with new_project(int(truth.max()), seed) as project:
                set_files(project, [1] * len(truth))
                export = Person(truth).finish(project, model, Target(overall=overall))
            kept.append(len(export.labels) / len(truth))
            errors.append(len(export.wrong) / (len(truth) if overall else len(export.labels)))
        print(f"ImageNet{', --overall' * overall}: the model keeps {np.mean(kept):.1%}", end=" ")
        print(f"({min(kept):.1%} to {max(kept):.1%}), largest error {max(errors):.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("--release", type=Path)
    parser.add_argument("--imagenet", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--ahead", type=int, default=0, help="Also draw so many questions early, as the page does.")
    arguments = parser.parse_args()
    if arguments.release:
        compare(arguments.sets, arguments.release, arguments.seeds, arguments.ahead)
        with_slips(arguments.sets, arguments.seeds)
    if arguments.imagenet:
        imagenet(arguments.imagenet, arguments.seeds)


if __name__ == "__main__":
    main()
