"""Sections of a report with made-up results, which need no training."""

from pathlib import Path

import numpy as np
import pandas as pd

from cpal.experiment.manifest import read_manifest
from cpal.experiment.report.study import Study
from cpal.experiment.tables import RESULT_COLUMNS

JOB = Path(__file__).parent.parent / "released" / "05bdb35" / "runs" / "holdout"
TEN = ["cpal_lr", "random", "mclu", "mclu_abd", "mclu_kbd", "margin", "entropy", "badge", "coreset", "typiclust"]
SWEEP = ["random", *(f"cpal_lr eta_scale={scale} lam={lam}" for scale in (10, 2, 0.5) for lam in (1, 0, 0.3))]
ODD = [
    "[1] R&D 50% #1 $x^2$ ~{a}_b",
    '*a<b>|c\\d "e" </table><img src=x>',
    "_Crème brûlée Łódź naïve ą 照片 🙂",
    "my_package.strategies.WonderfulUncertaintyWeightedMaximumMeanDiscrepancy" + "W" * 30 + " temperature=-0.5 k=1e-05",
]
LABELLED = 200
TEST_ITEMS = 200


def study(arms, budgets=(10, 20, 30), seeds=3, data="made up", uneven=False):
    """The later an arm, the worse. The initial model is far below them all."""
    rng = np.random.default_rng(0)
    difficulty = rng.random((seeds, TEST_ITEMS))
    rows = []
    for place, arm in enumerate(arms):
        strategy, _, setting = arm.partition(" ")
        values = dict(part.split("=") for part in setting.split()) if strategy == "cpal_lr" else {}
        for seed in range(seeds):
            for step, acquired in enumerate([0, *budgets]):
                skill = 0.8 + 0.15 * step / len(budgets) - 0.1 * place / len(arms)
                correct = difficulty[seed] < (skill + rng.normal(0, 0.02, TEST_ITEMS) if acquired else 0.3)
                row = {"arm": arm, "strategy": strategy, "setting": setting, "seed": seed, "in_grid": False}
                row |= {"acquired": acquired, "labels": LABELLED + acquired, "correct": correct}
                row |= {"accuracy": correct.mean(), "balanced_accuracy": correct.mean()}
                row |= {"test_labels": np.arange(TEST_ITEMS) % 2 if uneven else None}
                row |= {"gamma": 0.5, "epsilon": 0.1, "val_e": 0.1, "sin_p": 0.8, "avg_c": 0.3, "empty": 0.0}
                row |= {"coverage": 0.9, "set_size": 1.2, "eta_scale": 1.0, "lam": 0.3}
                rows.append(row | {name: float(value) for name, value in values.items()})
    manifest = read_manifest(JOB) | {"data": data}
    manifest["sizes"]["test"] = TEST_ITEMS
    results = pd.DataFrame(rows, columns=[*RESULT_COLUMNS, "arm", "correct", "test_labels"])
    return Study(f"{data}, svm", manifest, {}, results, key=f"{len(arms):04x}{len(budgets):04x}", setup=data)
