"""scikit-activeml's side of `benchmark_labels.py`, which runs this file in the peer's environment.

python scripts/peer_labels.py DATA.npz SEED OUT.json
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
from label_protocol import Trial, draw_trial
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import Badge, DropQuery, MaxHerding, TypiClust, UncertaintySampling
from sklearn.linear_model import LogisticRegression
from sklearn.semi_supervised import LabelSpreading

STEERING_C = 100


def picks(name: str, trial: Trial, seed: int) -> np.ndarray:
    """Rows of the pool, in the order in which a strategy asks for them."""
    known = np.full(len(trial.pool), np.nan)
    if name == "maxherding":  # greedy and blind to labels, so one long batch is the same as many short ones
        herding = MaxHerding(metric_dict={"gamma": 1.0}, random_state=seed)
        return np.asarray(herding.query(trial.pool, known, batch_size=trial.late_budget))
    strategy = {
        "margin": UncertaintySampling(method="margin_sampling", random_state=seed),
        "badge": Badge(random_state=seed),
        "dropquery": DropQuery(random_state=seed),
        "typiclust": TypiClust(random_state=seed),
    }[name]
    head = SklearnClassifier(LogisticRegression(alpha=1 / STEERING_C, max_iter=1000), classes=np.arange(trial.classes))
    asked: list[int] = []
    while len(asked) < trial.late_budget:
        model = {} if name == "typiclust" else {"clf": head.set_params(random_state=seed)}
        asked += list(strategy.query(trial.pool, known, batch_size=trial.batch, **model))
        known[asked] = trial.labels[asked]
    return np.asarray(asked)


def accuracies(name: str, trial: Trial, rows: np.ndarray) -> dict[str, float]:
    """Test accuracy of each model on those labels. The peer later gets the best of them."""
    models = {
        f"{name}, logistic C={c}": LogisticRegression(alpha=1 / c, max_iter=1000).fit(
            trial.pool[rows], trial.labels[rows]
        )
        for c in (1, 10, 100)
    }
    if name == "maxherding":
        partly = np.full(len(trial.pool), -1)
        partly[rows] = trial.labels[rows]
        for alpha in (0.2, 0.9, 0.99):
            spreading = LabelSpreading(kernel="knn", n_neighbors=10, alpha=alpha, max_iter=300)
            models[f"{name}, LabelSpreading alpha={alpha}"] = spreading.fit(trial.pool, partly)
    return {key: float(model.score(trial.test, trial.test_labels)) for key, model in models.items()}


def main() -> None:
    warnings.simplefilter("ignore")
    seed = int(sys.argv[2])
    trial = draw_trial(Path(sys.argv[1]), seed)
    results = []
    for name in ("margin", "badge", "dropquery", "typiclust", "maxherding"):
        order = picks(name, trial, seed)
        for labels in (trial.budget, trial.late_budget):
            scores = accuracies(name, trial, order[:labels])
            results += [{"method": key, "seed": seed, "labels": labels, "accuracy": scores[key]} for key in scores]
    Path(sys.argv[3]).write_text(json.dumps(results), encoding="utf-8")


if __name__ == "__main__":
    main()
