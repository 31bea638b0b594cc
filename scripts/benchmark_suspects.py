"""Does `suspects` rank flipped labels better than cleanlab does on the same features?

    python scripts/benchmark_suspects.py SETS OUT

SETS is a folder from `feature_sets.py`. cleanlab's results are kept in OUT, so the same command goes on after a stop.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from cleanlab import Datalab
from cleanlab.rank import get_label_quality_scores
from label_protocol import draw_trial
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, pairwise_distances
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

from cpal.experiment.statistics import estimate
from cpal.learners.suspects import Suspects, quick_suspects, suspects

SETS = ("digits", "yaleb_pixels", "caltech_dinov2", "fashion_dinov2")
NOISES = ("random", "similar class")
LARGEST_POOL = 2000
FLIPPED_SHARE = 0.08
SCORES = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
C_VALUES = (0.3, 1, 3, 10, 30, 100)
NEIGHBOURS = (5, 10, 20)
WHITENED_AXES = 200
PILOT_SEED = 1000


class Case(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    is_flipped: np.ndarray

    def precision(self, suspicion: np.ndarray) -> float:
        return float(average_precision_score(self.is_flipped, suspicion))


def flipped(features: np.ndarray, labels: np.ndarray, noise: str, seed: int) -> Case:
    """Flip to any other class, or to the one whose mean is nearest to the true class's mean."""
    rng = np.random.default_rng([seed, NOISES.index(noise)])
    n = len(labels)
    means = np.stack([features[labels == each].mean(0) for each in range(labels.max() + 1)])
    if noise == "random":
        distances = rng.random((n, len(means)))
    else:
        distances = pairwise_distances(means[labels], means)
    distances[np.arange(n), labels] = np.inf
    is_flipped = rng.permutation(n) < FLIPPED_SHARE * n
    return Case(features, np.where(is_flipped, distances.argmin(1), labels), is_flipped)


def draw_case(path: Path, noise: str, seed: int) -> Case:
    trial = draw_trial(path, seed)
    return flipped(trial.pool[:LARGEST_POOL], trial.labels[:LARGEST_POOL], noise, seed)


def spaces(features: np.ndarray) -> dict[str, np.ndarray]:
    """cpal whitens the features, so cleanlab's classifiers may too."""
    axes = min(WHITENED_AXES, 3 * features.shape[1] // 4)
    whitened = PCA(axes, whiten=True, random_state=0).fit_transform(features)
    return {"plain": features, "whitened": normalize(whitened)}


def quality_precisions(case: Case, probabilities: np.ndarray, model: str) -> dict[str, float]:
    qualities = {score: get_label_quality_scores(case.labels, probabilities, method=score) for score in SCORES}
    return {f"{model}, {score}": case.precision(-quality) for score, quality in qualities.items()}


def logistic_precisions(case: Case, points: np.ndarray, c: float, name: str, folds: int) -> dict[str, float]:
    splits = StratifiedKFold(folds, shuffle=True, random_state=0)
    model = LogisticRegression(alpha=1 / c, max_iter=200)
    probabilities = cross_val_predict(model, points, case.labels, cv=splits, method="predict_proba")
    return quality_precisions(case, probabilities, f"logistic at C={c}, {name}")


def tuned_c(pilot: Case) -> dict[str, float]:
    """For each space, the C that finds a pilot's flips best. A user, who does not know them, could not tune so well."""

    def best(points: np.ndarray) -> float:
        return max(C_VALUES, key=lambda c: max(logistic_precisions(pilot, points, c, "", folds=5).values()))

    return {name: best(points) for name, points in spaces(pilot.features).items()}


def cleanlab_precisions(case: Case, c_of_space: dict[str, float]) -> dict[str, float]:
    """The average precision of each of cleanlab's scores on each classifier."""
    results = {}
    for name, points in spaces(case.features).items():
        results |= logistic_precisions(case, points, c_of_space[name], name, folds=10)
        for k in NEIGHBOURS:
            # Without queries, scikit-learn leaves each point out of its own neighbours.
            probabilities = KNeighborsClassifier(k, weights="distance").fit(points, case.labels).predict_proba(None)
            results |= quality_precisions(case, probabilities, f"{k}-NN, {name}")
        lab = Datalab({"label": case.labels}, label_name="label", verbosity=0)
        lab.find_issues(features=points, issue_types={"label": {}})
        results[f"Datalab, {name}"] = case.precision(-lab.get_issues("label")["label_score"].to_numpy())
    return results


def cleanlab_runs(path: Path, noise: str, seeds: int, out: Path) -> pd.DataFrame:
    """A row for each seed, and a column for each of cleanlab's variants."""
    file = out / f"{path.stem}-{noise}-{seeds}.json"
    if not file.exists():
        c_of_space = tuned_c(draw_case(path, noise, PILOT_SEED))
        runs = [cleanlab_precisions(draw_case(path, noise, seed), c_of_space) for seed in range(seeds)]
        file.write_text(json.dumps(runs), encoding="utf-8")
    return pd.read_json(file)


def cpal_precision(case: Case, rank: Callable[..., Suspects] = suspects) -> float:
    found = rank(torch.from_numpy(case.features), torch.arange(len(case.labels)), torch.from_numpy(case.labels))
    return case.precision(found.scores.numpy())


def compare_with_gallery(path: Path) -> None:
    """On all of a set that is too large for the gallery to rank as `--suspects` does."""
    data = np.load(path)
    for noise in NOISES:
        cases = [flipped(data["features"], data["labels"], noise, seed) for seed in range(2)]
        full, quick = (np.mean([cpal_precision(case, rank) for case in cases]) for rank in (suspects, quick_suspects))
        print(f"All {len(data['labels'])} of {path.stem}, {noise}: {100 * full:.1f}; in the gallery {100 * quick:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| Data | Flips | cpal | cleanlab's best | Difference | That is |")
    all_gains = []
    for name in SETS:
        path = arguments.sets / f"{name}.npz"
        for noise in NOISES:
            peers = cleanlab_runs(path, noise, arguments.seeds, arguments.out)
            best = peers[peers.mean().idxmax()]
            ours = np.array([cpal_precision(draw_case(path, noise, seed)) for seed in range(arguments.seeds)])
            gains = ours - best.to_numpy()
            all_gains.append(gains)
            figures = f"{100 * ours.mean():.1f} | {100 * best.mean():.1f} | {estimate(gains).percent('+')}"
            print(f"| {name} | {noise} | {figures} | {best.name} |", flush=True)
    print(f"Mean difference: {estimate(np.mean(all_gains, 0)).percent('+')}")
    print(f"Lowest in a single run: {100 * np.min(all_gains):+.1f}")
    compare_with_gallery(arguments.sets / "fashion_dinov2.npz")


if __name__ == "__main__":
    main()
