"""Accuracy on raw tables against the same tables standardised, for scikit-learn's wine and breast cancer.

    python scripts/benchmark_tables.py

Each seed holds a third of the rows out, and both forms of a table share that split. The intervals are 95% Student
intervals of the paired differences; they cover the splits of these rows, not other samples.
"""

import argparse

import numpy as np
from scipy import stats
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import cpal

TABLES = {"wine": load_wine, "breast cancer": load_breast_cancer}
BATCH = 10
BUDGETS = (10, 20, 30, 50, 100)


def accuracies(features: np.ndarray, labels: np.ndarray, seed: int, learner: str, standardise: bool) -> list[float]:
    """Percent of the held-out rows that are right, at each budget."""
    pool, test, pool_labels, test_labels = train_test_split(features, labels, test_size=1 / 3, random_state=seed)
    if standardise:
        scaler = StandardScaler().fit(pool)
        pool = scaler.transform(pool)
        test = scaler.transform(test)
    active = cpal.ActiveLearner(pool, len(set(labels)), seed, learner=learner)
    found = []
    for budget in BUDGETS:
        while len(active.labels) < budget:
            ids = active.query(BATCH)
            active.teach(ids, pool_labels[ids])
        found.append(100 * np.mean(active.predict(test) == test_labels))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--learner", default="graph", choices=["graph", "logistic"])
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)

    print("| Table | Labels | Raw | Standardised | Difference |\n|---|---|---|---|---|")
    for name, load in TABLES.items():
        features, labels = load(return_X_y=True)
        raw = np.array([accuracies(features, labels, seed, arguments.learner, standardise=False) for seed in seeds])
        standardised = np.array(
            [accuracies(features, labels, seed, arguments.learner, standardise=True) for seed in seeds]
        )
        margins = stats.t.ppf(0.975, len(seeds) - 1) * stats.sem(raw - standardised)
        for budget, own, other, margin in zip(BUDGETS, raw.mean(0), standardised.mean(0), margins, strict=True):
            print(f"| {name} | {budget} | {own:.1f} | {other:.1f} | {own - other:+.1f} ± {margin:.1f} |")


if __name__ == "__main__":
    main()
