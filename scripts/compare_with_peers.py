"""Do cpal's deterministic picks and sets equal scikit-activeml's and TorchCP's?

    python scripts/compare_with_peers.py

Run it where cpal, scikit-activeml and torchcp are installed. SAPS sets differ: without
randomisation TorchCP 1.2.1 calibrates a top-ranked label as 0, but scores it as its probability afterwards.
"""

import numpy as np
import torch
from skactiveml import pool as peers
from skactiveml.classifier import SklearnClassifier
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torchcp.classification import predictor, score

import cpal
from cpal.conformal.scores import Score

BATCH = 20


def compare_picks(features: np.ndarray, labels: np.ndarray, known: int) -> None:
    partly = np.where(np.arange(len(labels)) < known, labels, np.nan)
    head = SklearnClassifier(LogisticRegression(alpha=0.01, max_iter=1000), classes=np.arange(10)).fit(features, partly)
    model = {"clf": head, "fit_clf": False}
    cases = {
        "least_confidence": (peers.UncertaintySampling("least_confident"), model, {}),
        "margin": (peers.UncertaintySampling("margin_sampling"), model, {}),
        "entropy": (peers.UncertaintySampling("entropy"), model, {}),
        "coreset": (peers.CoreSet(), {}, {}),
        "maxherding": (peers.MaxHerding(metric_dict={"gamma": 1.0}), {}, {}),
        "probcover": (peers.ProbCover(deltas=[0.7]), {}, {"delta": 0.7}),
    }
    given = {"embeddings": features[known:], "labelled_embeddings": features[:known]}
    for name, (peer, arguments, settings) in cases.items():
        theirs, gains = peer.query(features, partly, batch_size=BATCH, return_utilities=True, **arguments)
        outputs = head.predict_proba(features[known:])
        ours = known + cpal.select(name, BATCH, outputs=outputs, **given, **settings).numpy()
        same = int(np.cumprod(ours == theirs).sum())
        tie = same < BATCH and gains[same, ours[same]] == gains[same, theirs[same]]
        print(f"{name}: the first {same} of {BATCH} picks agree" + (", and the next is a tie" if tie else ""))


def compare_sets(logits: torch.Tensor, labels: torch.Tensor, held: int) -> None:
    cases = {
        "lac": score.LAC(),
        "aps": score.APS(randomized=False),
        "raps": score.RAPS(randomized=False, penalty=0.01, kreg=5),
        "saps": score.SAPS(randomized=False, weight=0.2),
    }
    for name, function in cases.items():
        gap = (Score(name, randomised=False)(logits) - function(logits)).abs().max()
        print(f"{name}: the scores of all labels differ by at most {gap:.0e}")
        for kind in (predictor.SplitPredictor, predictor.ClassConditionalPredictor):
            peer = kind(function)
            by_class = kind is not predictor.SplitPredictor
            peer.calculate_threshold(logits[:held], labels[:held], 0.1)
            ours = cpal.prediction_sets(
                logits[:held],
                labels[:held],
                logits[held:],
                score=name,
                class_conditional=by_class,
                plain=True,
                randomised=False,
            )
            same = int((ours == peer.predict_with_logits(logits[held:]).bool()).all(1).sum())
            print(f"{name}, {kind.__name__}: {same} of {len(ours)} sets agree")


def main() -> None:
    torch.set_default_dtype(torch.float64)  # TorchCP keeps its thresholds in this type
    features, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    features = features[order] - features.mean(0)
    labels = labels[order]
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    compare_picks(features, labels, known=50)
    logits = LogisticRegression(alpha=0.1).fit(features[:60], labels[:60]).decision_function(features[60:])
    compare_sets(torch.tensor(logits), torch.tensor(labels[60:]), held=500)


if __name__ == "__main__":
    main()
