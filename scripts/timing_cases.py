"""The work that `benchmark_all.py` times. Each case prepares its inputs, and returns the call to time."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import cpal
from cpal.numerics.tensors import as_tensor

Call = Callable[[], Any]
WIDTH = 384
CLASSES = 100
LABELLED = 300


def write_items(folder: Path, count: int) -> None:
    """Unit-length features of overlapping classes with a falling spectrum, and a linear head's logits."""
    if (folder / f"{count}.npy").exists():
        return
    rng = np.random.default_rng(0)
    spectrum = np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.5
    labels = np.arange(count + LABELLED) % CLASSES
    means = (0.45 * rng.normal(size=(CLASSES, WIDTH)) * spectrum).astype(np.float32)
    points = rng.standard_normal((len(labels), WIDTH), dtype=np.float32) * spectrum + means[labels]
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    np.save(folder / f"{count}.npy", points)
    np.save(folder / f"{count}-logits.npy", points @ (20 * means.T))


def items(folder: Path, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Memory-mapped features, the labelled ones first, and all labels."""
    return np.load(folder / f"{count}.npy", mmap_mode="r"), np.arange(count + LABELLED) % CLASSES


def head(points: np.ndarray, labels: np.ndarray, seed: int | None = None) -> Any:
    from sklearn.linear_model import LogisticRegression

    weights = None if seed is None else np.random.default_rng(seed).exponential(size=LABELLED)
    return LogisticRegression(alpha=0.01).fit(points[:LABELLED], labels[:LABELLED], weights)


def select(folder: Path, count: int, name: str, size: int, device: str) -> Call:
    """The head's pass over the pool is timed too, as it is for the peer."""
    points, labels = items(folder, count)
    model = head(points, labels)
    weight = torch.tensor(model.coef_, dtype=torch.float32, device=device)
    bias = torch.tensor(model.intercept_, dtype=torch.float32, device=device)
    labelled, pool = as_tensor(points).to(device).tensor_split([LABELLED])

    def call() -> list[int]:
        logits = torch.addmm(bias, pool, weight.T)
        return cpal.select(name, size, embeddings=pool, outputs=logits, labelled_embeddings=labelled).tolist()

    return call


PEER_STRATEGIES = {
    "random": ("RandomSampling", {}),
    "least_confidence": ("UncertaintySampling", {"method": "least_confident"}),
    "margin": ("UncertaintySampling", {"method": "margin_sampling"}),
    "entropy": ("UncertaintySampling", {"method": "entropy"}),
    "badge": ("Badge", {}),
    "coreset": ("CoreSet", {}),
    "typiclust": ("TypiClust", {}),
    "probcover": ("ProbCover", {"n_classes": CLASSES}),
    "maxherding": ("MaxHerding", {"metric_dict": {"gamma": 1.0}}),
    "bald": ("GreedyBALD", {}),
    "dropquery": ("DropQuery", {}),
}


def peer_select(folder: Path, count: int, name: str, size: int) -> Call:
    from skactiveml import pool
    from skactiveml.classifier import SklearnClassifier

    points, labels = items(folder, count)
    points = np.array(points)
    partly = np.where(np.arange(len(labels)) < LABELLED, labels, np.nan)
    kind, settings = PEER_STRATEGIES[name]
    model: dict[str, Any] = {}
    if name == "bald":  # as many members as cpal makes passes
        members = [SklearnClassifier(head(points, labels, seed), classes=np.arange(CLASSES)) for seed in range(20)]
        model = {"ensemble": members, "fit_ensemble": False}
    elif kind in ("UncertaintySampling", "Badge", "DropQuery"):
        model = {"clf": SklearnClassifier(head(points, labels), classes=np.arange(CLASSES)), "fit_clf": False}
    return lambda: getattr(pool, kind)(random_state=0, **settings).query(points, partly, batch_size=size, **model)


def active_round(folder: Path, count: int, known: int, first: bool, device: str = "cpu") -> Call:
    """The first query, or a later `teach` and `query` of 20."""
    points, labels = items(folder, count)
    learner = cpal.ActiveLearner(points[:count], CLASSES, device=device)
    learner.teach(np.arange(known), labels[:known])
    if first:
        return lambda: cpal.ActiveLearner(points[:count], CLASSES, device=device).query(20)
    asked = [learner.query(20)]

    def one_round() -> np.ndarray:
        learner.teach(asked[-1], labels[asked[-1]])
        asked.append(learner.query(20))
        return asked[-1]

    return one_round


def learner_fit(folder: Path, count: int, name: str) -> Call:
    """One fit to 300 labels, and its outputs for all items, from the learner's config."""
    from hydra.utils import instantiate
    from omegaconf import OmegaConf

    from cpal.items import TensorItems
    from cpal.loop import Fitter
    from cpal.numerics.devices import on_device
    from cpal.train import CONFIGS

    points, labels = map(torch.tensor, items(folder, count))
    config = OmegaConf.load(CONFIGS / "learner" / f"{name}.yaml")

    def call() -> list[Any]:
        fitter = Fitter(on_device(instantiate(config), "cpu"), TensorItems(points), CLASSES)
        fit = fitter.make_fit(torch.arange(LABELLED), labels, 0, pool=torch.arange(len(points)))
        return [fitter.predict(model) for model in fitter.train([fit])]

    return call


def conformal(folder: Path, count: int, what: str) -> Call:
    """1000 calibration items. "cpal", "crepes" and "torchcp" give p-values; any other name is a score's sets."""
    logits = np.load(folder / f"{count}-logits.npy")[:count]
    p = torch.tensor(logits).double().softmax(1)
    labels = torch.arange(1000) % CLASSES
    scores = (1 - p).numpy()
    held = (1 - p[torch.arange(1000), labels]).numpy()
    if what == "cpal":
        return lambda: cpal.p_values(held, scores)
    if what == "crepes":
        from crepes import ConformalClassifier

        return lambda: ConformalClassifier().fit(held).predict_p(scores, smoothing=False)
    if what == "torchcp":
        from torchcp.classification import predictor, score

        peer = predictor.SplitPredictor(score.LAC("identity"), torch.nn.Identity(), device="cpu")
        peer.calculate_threshold(p[:1000], labels, 0.1)
        return lambda: [peer.predict_p(block) for block in p.split(1000)]  # in one call it would need 10^10 comparisons
    return lambda: cpal.prediction_sets(p[:1000], labels, p, score=what)


def write_photos(folder: Path, count: int, size: tuple[int, int]) -> None:
    """Distinct JPEGs with detail at every scale, so that they weigh about what a camera's do."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    grain = rng.integers(0, 24, (size[1], size[0], 1), dtype=np.uint8)
    for i in range(count):
        coarse = Image.fromarray(rng.integers(0, 230, (3 + i % 7, 4 + i % 5, 3), dtype=np.uint8))
        smooth = np.asarray(coarse.resize(size, Image.Resampling.BILINEAR))
        Image.fromarray(smooth + grain).save(folder / f"{i:05}.jpg", quality=90)


def embed_folder(folder: Path, name: str) -> Call:
    """As `cpal init` does, checksums included."""
    from cpal.data.backbone import Backbone
    from cpal.data.images import ImageFormat
    from cpal.labelling.image_files import embed_files, list_files

    backbone = Backbone(name, device="cpu")
    _ = backbone.network  # loads the weights before the timing starts

    def call() -> torch.Tensor:
        files = embed_files(folder, list_files(folder, {}), backbone, ImageFormat(224, 224, grey=False))
        return torch.stack([file.features for file in files])

    return call


def timm_loop(folder: Path, name: str) -> Call:
    import timm

    options = {"img_size": 224} if "vit" in name else {}
    model = timm.create_model(name, pretrained=True, num_classes=0, **options).eval()
    data_config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 224, 224)}
    transform = timm.data.create_transform(**data_config)
    images = timm.data.ImageDataset(str(folder), transform=transform)
    loader = torch.utils.data.DataLoader(images, batch_size=16, num_workers=torch.get_num_threads())

    @torch.no_grad()
    def call() -> torch.Tensor:
        return torch.cat([model(batch) for batch, _ in loader])

    return call


def extract(name: str, count: int) -> Call:
    from cpal.data.features import FEATURES

    images = torch.randint(256, (count, 1, 64, 64), dtype=torch.uint8)
    return lambda: FEATURES[name]().fit(images)


def command(folder: Path, *arguments: object) -> Call:
    return lambda: subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, check=True, capture_output=True)
