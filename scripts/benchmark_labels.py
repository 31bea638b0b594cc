"""How many labels does `ActiveLearner` need to match scikit-activeml's best?

    python scripts/benchmark_labels.py SETS OUT --peer PEER_ENVIRONMENT/bin/python

SETS is a folder from `feature_sets.py`; any other `.npz` file of that form in it is measured too.
Each run is kept in OUT, so the same command goes on after a stop.
"""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from label_protocol import Trial, draw_trial
from matplotlib.figure import Figure
from scipy.stats import gmean

import cpal
from cpal.experiment.statistics import estimate


def cpal_run(trial: Trial, seed: int) -> list[dict]:
    """Test accuracy after each batch, at the default settings."""
    learner = cpal.ActiveLearner(trial.pool, trial.classes, seed=seed)
    rows = []
    for labels in range(trial.batch, trial.late_budget + 1, trial.batch):
        ids = learner.query(trial.batch)
        learner.teach(ids, trial.labels[ids])
        if labels <= 2 * trial.budget or labels == trial.late_budget:
            accuracy = float((learner.predict(trial.test) == trial.test_labels).mean())
            rows.append({"method": "cpal", "seed": seed, "labels": labels, "accuracy": accuracy})
    return rows


def labels_to_reach(curve: pd.Series, target: float) -> float:
    """Where a mean curve first reaches the target, by interpolation; infinity if it never does."""
    reached = np.flatnonzero(curve.to_numpy() >= target - 1e-12)
    if not len(reached):
        return np.inf
    span = curve.iloc[max(reached[0] - 1, 0) : reached[0] + 1]
    return float(np.interp(target, span.to_numpy(), span.index))


def best_peer(peers: pd.DataFrame, labels: int) -> pd.Series:
    """Each seed's accuracy for the method with the best mean at this number of labels."""
    by_method = peers[labels]
    return by_method[by_method.mean().idxmax()]


def compare(name: str, runs: pd.DataFrame, trial: Trial, figure: Figure, place: int) -> tuple[dict, np.ndarray]:
    """One row of the table, and the saving in each of 1000 resamplings of the seeds."""
    ours = runs[runs["method"] == "cpal"].pivot(index="seed", columns="labels", values="accuracy")
    peers = runs[runs["method"] != "cpal"].pivot(index="seed", columns=["labels", "method"], values="accuracy")
    early = best_peer(peers, trial.budget)
    late = best_peer(peers, trial.late_budget)
    draws = np.random.default_rng(0).integers(len(ours), size=(1000, len(ours)))
    resampled = np.array([labels_to_reach(ours.iloc[rows].mean(), early.iloc[rows].mean()) for rows in draws])
    needed = labels_to_reach(ours.mean(), early.mean())
    low, high = np.quantile(resampled, [0.025, 0.975], method="nearest")

    axes = figure.axes[place]
    curve = 100 * ours.mean().loc[: trial.budget]
    axes.plot(curve, color="#0072b2", label="cpal")
    axes.axhline(100 * early.mean(), color="#d55e00", linestyle=":")
    axes.plot(trial.budget, 100 * early.mean(), "o", color="#d55e00", label="scikit-activeml's best")
    axes.set(title=name.replace("_", ", "), xlabel="labels", xlim=(0, None))
    if curve.min() > 95:  # or a single test image would fill the picture
        axes.set_ylim(95, 100.2)
    return {
        "Data": name,
        "Peer's best": f"{early.name}: {early.mean():.1%} at {trial.budget}",
        "cpal there": f"{ours[trial.budget].mean():.1%}",
        "Labels to match": f"{needed:.0f} ({low:.0f} to {high:.0f})",
        "Saving": round(trial.budget / needed, 2),
        "Peer's best, late": f"{late.name}: {late.mean():.1%} at {trial.late_budget}",
        "cpal minus peer, late": estimate(ours[trial.late_budget] - late).percent("+"),
    }, trial.budget / resampled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--peer", required=True, help="a Python that has scikit-activeml")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    sets = sorted(arguments.sets.glob("*.npz"))
    out = arguments.out
    out.mkdir(parents=True, exist_ok=True)
    for seed in range(arguments.seeds):
        for path in sets:
            file = out / f"{path.stem}-{seed}-cpal.json"
            if not file.exists():
                file.write_text(json.dumps(cpal_run(draw_trial(path, seed), seed)), encoding="utf-8")
    figure = Figure(figsize=(2.6 * len(sets), 2.8), layout="constrained")
    results = []
    figure.subplots(1, len(sets))
    for place, path in enumerate(sets):
        runs = []
        for seed in range(arguments.seeds):
            file = out / f"{path.stem}-{seed}.json"
            if not file.exists():
                peer = [arguments.peer, Path(__file__).with_name("peer_labels.py"), path, str(seed), file]
                subprocess.run(peer, check=True)
            runs += [pd.read_json(file), pd.read_json(out / f"{path.stem}-{seed}-cpal.json")]
        results.append(compare(path.stem, pd.concat(runs), draw_trial(path, 0), figure, place))
    table = pd.DataFrame([row for row, _ in results])
    savings = gmean([each for _, each in results])
    figure.axes[0].set_ylabel("test accuracy, %")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(out / "labels.png", dpi=110)
    print(table.to_csv(sep="|", index=False))
    low, high = np.quantile(savings, [0.025, 0.975])
    print(f"Geometric mean saving: {gmean(table['Saving']):.2f} ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
