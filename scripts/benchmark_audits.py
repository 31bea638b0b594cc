"""Do the audit's bounds hold, and how much do they let the model label?

    python scripts/benchmark_audits.py SETS

SETS is a folder from `feature_sets.py`. Each of five models meets 100 users. A user audits once, or up to
three times until some labels are allowed; the model stays the same between those audits.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import cpal
from cpal.conformal.auto_labels import Sample, conformal_selection, learn_then_test
from cpal.conformal.ranking import rank_by_confidence
from cpal.conformal.risk import RISK, attempt_share
from cpal.labelling.certificates import dominant_class
from cpal.learners.graph import GraphLearner

AUDIT = 199
ERROR = 0.05
OTHER_ERRORS = (0.01, 0.02, 0.1, 0.2)


def pools(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray, int]]:
    """A name, features, labels, and how many labels the model is trained on."""
    fashion, caltech = (np.load(folder / f"{name}_dinov2.npz") for name in ("fashion", "caltech"))
    features = fashion["features"][:5000]
    labels = fashion["labels"][:5000].astype(int)
    yield "Fashion-MNIST", features, labels, 120
    yield "Caltech", caltech["features"], caltech["labels"], 120
    yield "Caltech, classes missing", caltech["features"], caltech["labels"], 20
    shirts = np.flatnonzero(labels == 6)[:200]
    others = np.flatnonzero(labels != 6)[:3800]
    is_shirt = np.r_[np.ones(200, int), np.zeros(3800, int)]
    yield "95:5, shirts among the rest", features[np.r_[shirts, others]], is_shirt, 120


def trained(features: np.ndarray, labels: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The guesses and the true classes of the rest, the surest first."""
    rows = np.random.default_rng(seed).permutation(len(labels))[: len(labels) * 9 // 10]
    learner = cpal.ActiveLearner(features[rows], int(labels.max()) + 1, seed, learner=GraphLearner(warm_up=False))
    for _ in range(count // 20):
        ids = learner.query(20)
        learner.teach(ids, labels[rows[ids]])
    left = np.setdiff1d(np.arange(len(rows)), list(learner.labels))
    seen = learner.own_prediction()
    left = left[rank_by_confidence(seen.outputs[left], seen.embeddings[left], torch.Generator().manual_seed(seed))]
    outputs = seen.outputs[left]
    return outputs.argmax(1).numpy(), labels[rows[left]]


def one_user(guesses: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    row: dict[str, float] = {"broken, any level or audit": False}
    for attempt in (1, 2, 3):
        audited = rng.permutation(len(truth)) < AUDIT
        errors = guesses != truth
        share = attempt_share(attempt)
        sample = Sample.of_items(audited, errors & audited)
        everything = np.ones_like(audited)
        allowed = guesses + 1 != dominant_class(truth[audited] + 1, ERROR)
        sure = learn_then_test(sample, allowed, ERROR, RISK * share)
        average = conformal_selection(sample, allowed, ERROR * share)
        if attempt == 1:
            within = errors[~audited].cumsum() <= ERROR * np.arange(1, len(truth) - AUDIT + 1)
            with_commonest = learn_then_test(sample, everything, ERROR, RISK * share)
            row["accuracy"] = 1 - errors.mean()
            row["possible"] = (np.flatnonzero(within).max(initial=-1) + 1) / len(within)
            row["labelled"] = sure.sum() / len(within)
            row["broken"] = errors[sure].sum() > ERROR * sure.sum()
            row["on average: labelled"] = average.sum() / len(within)
            row["withheld"] = not allowed.all()
            row["labelled, with the commonest"] = with_commonest.sum() / len(within)
            row["on average: wrong"] = errors[average].sum() / max(1, average.sum())
        if sure.any():
            row.setdefault("broken, up to three", errors[sure].sum() > ERROR * sure.sum())
        if average.any():
            row.setdefault("on average: wrong, up to three", errors[average].mean())
        for level in (ERROR, *OTHER_ERRORS):
            chosen = learn_then_test(sample, everything, level, RISK * share)
            row["broken, any level or audit"] |= errors[chosen].sum() > level * chosen.sum()
        guesses = guesses[~audited]
        truth = truth[~audited]
    return {"broken, up to three": 0, "on average: wrong, up to three": 0} | row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    rng = np.random.default_rng(0)
    columns = {}
    for name, features, labels, count in pools(parser.parse_args().sets):
        users = []
        for seed in range(5):
            guesses, truth = trained(features, labels, count, seed)
            users += [one_user(guesses, truth, rng) for _ in range(100)]
        columns[f"{name}, {count} labels"] = 100 * pd.DataFrame(users).astype(float).mean()
    print(pd.DataFrame(columns).round(1).sort_index().to_csv(sep="|"))


if __name__ == "__main__":
    main()
