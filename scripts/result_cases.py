"""The cases of `same_results.py`. They use only what the manual shows, so that any checkout can run them."""

import csv
import hashlib
import json
import runpy
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LogisticRegression

import cpal
from cpal.learners import Fit, Prediction
from cpal.learners.graph import GraphLearner
from cpal.strategies import STRATEGIES, make_strategy

Results = Iterator[tuple[str, Any]]

COLOURS = ["red", "green", "blue"]
SMALL = ["trials=2", "split.pool=150", "split.test=150", "conformal.size=59", "budgets=[10,20]"]
EVERY_STRATEGY = f"baselines=[{','.join(STRATEGIES)},random_all]"
QUICK = "learner.recipe.steps=10"
JOBS = {
    "svm": ["+experiment=synthetic_svm", EVERY_STRATEGY, "grid.eta_scale=[0.5,2]", "grid.lam=[0,1]"],
    "logistic": ["learner=logistic", EVERY_STRATEGY, "protocol=rounds", "conformal.gammas=[0,1]"],
    "cold": ["+experiment=cold_start", "baselines=[random,cpal_lr,badge,typiclust]", "conformal.size=0"],
    "cold_table": ["+experiment=cold_start", "data=arrays", "data.root=table.npz", "baselines=[margin,coreset]"],
    "folds": ["learner=graph", "conformal.folds=3", "conformal.class_conditional=true", "baselines=[random_all]"],
    "holdout": ["learner=sklearn", "conformal.holdout=true", "conformal.smoothed=true", "conformal.score=raps"],
    "rlsdla": ["learner=rlsdla", "features=randomfaces", "features.dimensions=40", "split.validation=30"],
    "sift": ["data.size=32", "learner=svm", "features=sift", "features.words=8", "features.dimensions=20"],
    "cnn": [QUICK, "baselines=[bald,bait]"],
    "muon": ["learner=cnn_caltech", "data.size=20", QUICK, "learner.recipe.views=3", "trials=1"],
    "dropout": ["learner=cnn_yaleb", "data.size=20", QUICK, "trials=1"],
    "module": ["learner=module", "learner.network._target_=result_cases.perceptron", QUICK],
    "dataset": ["data=dataset", "data.train._target_=result_cases.Noisy", "learner=logistic"],
    "timm": ["learner=timm", "learner.network.name='local-dir:backbone'", "data.size=32", QUICK, "trials=1"],
    "backbone": [
        *["data=folder", "data.root=photos", "learner=graph"],
        *["features=dinov2", "features.name='local-dir:backbone'", "features.size=32"],
    ],
    "own": ["learner=logistic", "~learner.c", "learner._target_=result_cases.NearestMean"],
}


def perceptron() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(196, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))


class Noisy(torch.utils.data.Dataset):
    """Its transform is random."""

    def __len__(self) -> int:
        return 500

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return torch.eye(5)[row % 3] + torch.randn(5) / 2, row % 3


class NearestMean:
    """A user's learner, which is its own model."""

    def __init__(self, means: torch.Tensor | None = None) -> None:
        self.means = means

    def fit(self, inputs: torch.Tensor, classes: int, fits: list[Fit]) -> Iterator[NearestMean]:
        for fit in fits:
            weights = torch.nn.functional.normalize(torch.eye(classes)[fit.labels].T, p=1)
            yield NearestMean(weights @ inputs[fit.ids].flatten(1).float())

    def predict(self, inputs: torch.Tensor) -> Prediction:
        return Prediction(-torch.cdist(inputs.flatten(1).float(), self.means) / 10, kind="logits")


def make_inputs() -> None:
    rng = np.random.default_rng(0)
    for i in range(450):
        pixels = rng.integers(0, 220, (12, 16, 3), dtype=np.uint8)
        pixels[..., i % 3] += rng.integers(30, dtype=np.uint8)
        Path("photos", COLOURS[i % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/{COLOURS[i % 3]}/{i:03}.png")
    table = rng.normal(size=(500, 6))
    np.savez("table.npz", features=table * 10.0 ** np.arange(6), labels=table[:, :3].argmax(1))
    torch.manual_seed(0)
    timm.models.save_for_hf(timm.create_model("test_vit"), "backbone", safe_serialization=True)


def run(module: str, *arguments: object) -> None:
    sys.argv = [module, *map(str, arguments)]
    try:
        runpy.run_module(module, run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise


def columns(path: Path) -> Results:
    for name, values in pd.read_csv(path, dtype=str).items():
        if name != "select_seconds":
            yield f"{path.name}/{name}", values.fillna("").tolist()


def jobs() -> Results:
    for name, overrides in JOBS.items():
        folder = Path("runs", name)
        run("cpal.train", *SMALL, *overrides, f"hydra.run.dir={folder}")
        for table in sorted(folder.glob("*.csv")):
            yield from ((f"{name}/{column}", values) for column, values in columns(table))
        yield f"{name}/correct", np.load(folder / "correct.npz")["correct"]
        if name == "own":
            continue
        network = perceptron() if name == "module" else None
        model = cpal.load_model(folder / "model.pt", network=network)
        items = {"svm": torch.eye(2), "cold_table": torch.eye(6), "dataset": torch.eye(5)}.get(name)
        items = sorted(Path("photos").rglob("00*.png")) if items is None else items
        yield f"{name}/outputs", model.outputs(items)
        yield f"{name}/guaranteed", model.guaranteed
        with suppress(cpal.errors.InputError):  # it has no calibration items
            yield f"{name}/sets", model.prediction_sets(items, 0.2)


def selections() -> Results:
    torch.manual_seed(0)
    head = torch.nn.Linear(12, 4)
    pool, labelled, held_out = torch.randn(400, 12).split([300, 40, 60])
    known = {"embeddings": pool, "outputs": head(pool), "labelled_embeddings": labelled}
    calibration = head(held_out), torch.arange(60) % 4
    for name in STRATEGIES:
        yield f"{name}/plain", cpal.select(name, 12, **known)
        yield f"{name}/calibrated", cpal.select(name, 12, **known, calibration=calibration, head=head, seed=1)
        yield f"{name}/cold", cpal.select(name, 12, embeddings=pool)
        if hasattr(STRATEGIES[name](), "working_set"):
            limits = {"working_set": 80} | ({"exact_up_to": 100} if name == "cpal_lr" else {})
            yield f"{name}/large", cpal.select(name, 12, **known, **limits)
    yield "passes", cpal.select("bald", 12, passes=torch.randn(5, 300, 4), power=1)
    yield "outputs", cpal.select("entropy", 12, outputs=head(pool).softmax(1))
    yield "relevance", cpal.relevance(pool, torch.rand(300))
    yield "solver", cpal.solve_box_qp(pool.T @ pool, 50 * torch.randn(3, 12))


def active_learners() -> Results:
    digits, digit_labels = load_digits(return_X_y=True)
    cases = {name: {"strategy": name} for name in STRATEGIES}
    cases |= {
        "logistic": {"learner": "logistic", "strategy": "cpal_lr"},
        "estimator": {"learner": LogisticRegression(max_iter=20)},
        "own": {"learner": NearestMean(), "strategy": "uherding"},
        "folds": {"folds": 3, "strategy": "badge"},
        "sampled": {"learner": GraphLearner(working_set=100), "strategy": make_strategy("variance", working_set=90)},
        "clustered": {"learner": GraphLearner(working_set=40)},
    }
    for name, settings in cases.items():
        yield from rounds(name, digits[:300], digit_labels[:300], settings)
    wine, wine_labels = load_wine(return_X_y=True, as_frame=True)
    yield from rounds("table", wine, wine_labels.to_numpy(), {})
    many = np.random.default_rng(0).normal(size=(101_000, 3))
    yield from rounds("large", many, many.argmax(1), {"learner": "logistic", "strategy": "margin"})


def rounds(name: str, features: Any, truth: np.ndarray, settings: dict[str, Any]) -> Results:
    learner = cpal.ActiveLearner(features, int(truth.max()) + 1, seed=3, **settings)
    held_out = learner.calibration_sample(39)
    learner.teach(held_out, truth[held_out])
    for number in range(3):
        ids = learner.query(8, exclude=[5, 6])
        learner.teach(ids, truth[ids])
        yield f"{name}/round {number}", ids
    yield f"{name}/probabilities", learner.predict_proba()
    yield f"{name}/classes", learner.predict(features[:50])
    yield f"{name}/sets", learner.prediction_sets(features[:50], 0.2)
    yield f"{name}/sets by class", learner.prediction_sets(features[:50], 0.3, score="aps", class_conditional=True)
    learner.save("learner.pt")
    own = settings["learner"] if name in ("estimator", "own") else None
    yield f"{name}/loaded", cpal.ActiveLearner.load("learner.pt", learner=own).query(8)


def conformal() -> Results:
    torch.manual_seed(0)
    labels = torch.randint(7, (500,))
    logits = torch.randn(500, 7) + 2 * torch.eye(7)[labels]
    for score in ("margin", "lac", "aps", "raps", "saps"):
        for by_class in (False, True):
            sets = cpal.prediction_sets(
                logits[:200], labels[:200], logits[200:], score=score, class_conditional=by_class
            )
            yield f"{score} {by_class}/sets", sets
            for name, value in cpal.set_metrics(sets, labels[200:]).items():
                yield f"{score} {by_class}/{name}", value
    yield "p-values", cpal.p_values(logits[:, 0], logits, smoothing=torch.Generator().manual_seed(0))


def labelling() -> Results:
    backbone = ["--backbone", "local-dir:backbone", "--image-size", 32]
    start = ["--images", "photos", "--classes", ",".join(COLOURS), "--calibrate", 30, "--seed", 0]
    run("cpal.cli", "init", "project", *start, *backbone)
    for number, (command, size) in enumerate([("next", 30), ("next", 20), ("next", 20), ("audit", 120)], 1):
        run("cpal.cli", command, "project", "--size", size)
        paths = pd.read_csv(f"project/batches/{number:03}/labels.csv")["path"].tolist()
        yield f"batch {number}", paths
        answers = [(path, "?" if path == paths[0] else path.partition("/")[0]) for path in paths]
        with Path("answers.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("path", "label"), *answers])
        run("cpal.cli", "add", "project", "answers.csv")
    run("cpal.cli", "export", "project", "guesses.csv")
    run("cpal.cli", "export", "project", "bounded.csv", "--max-error", 0.3)
    run("cpal.cli", "predict", "project", "photos/red", "predicted.csv")
    for table in ("guesses.csv", "bounded.csv", "predicted.csv"):
        yield from columns(Path(table))


def checksum(value: Any) -> str:
    plain = value.tolist() if hasattr(value, "tolist") else value
    return hashlib.sha256(json.dumps(plain).encode()).hexdigest()


if __name__ == "__main__":
    target, only = sys.argv[1:]
    warnings.simplefilter("ignore")
    make_inputs()
    groups = [each for each in (jobs, selections, active_learners, conformal, labelling) if only in ("", each.__name__)]
    results = {f"{group.__name__}/{name}": checksum(value) for group in groups for name, value in group()}
    Path(target).write_text(json.dumps(results), encoding="utf-8")
