"""Do a project's prediction sets cover new scenes, if it holds bursts, or draws its calibration sample late?

    python scripts/benchmark_scenes.py SETS --fashion FOLDER

SETS is a folder from `feature_sets.py`. The frames' features go into cpal's cache, so a second run is quicker.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from bursts import SIZE, frame
from feature_sets import fashion

import cpal
from cpal.data.backbone import Backbone
from cpal.experiment.statistics import estimate
from cpal.numerics.scenes import same_scenes

EPSILON = 0.1
CALIBRATION_SIZE = 199
FRAMES = 10
BURSTS = 300
STILLS = 1000
"""Scenes of a single frame, for the test and for the folder that holds both kinds."""
FIRST_IMAGE = 10_000
"""Of Fashion-MNIST's training images. The feature sets hold earlier ones."""
STRENGTH = 1.5
BATCH = 100
LABELS = (100, 300, 1000)


@dataclass(frozen=True)
class Folder:
    features: np.ndarray
    labels: np.ndarray
    scenes: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Folder":
        return Folder(self.features[rows], self.labels[rows], self.scenes[rows])

    def of_scenes(self, scenes: np.ndarray) -> "Folder":
        return self[np.isin(self.scenes, scenes)]


def fashion_frames(folder: Path) -> Folder:
    """The bursts are the first scenes, and the stills follow."""
    images, labels = fashion(folder, "train", FIRST_IMAGE + BURSTS + STILLS)
    scenes = np.repeat(np.arange(BURSTS + STILLS), [FRAMES] * BURSTS + [1] * STILLS)
    rng = np.random.default_rng(0)
    frames = torch.stack([frame(torch.from_numpy(images[FIRST_IMAGE + scene]), STRENGTH, rng) for scene in scenes])
    features, _ = Backbone(size=SIZE).fit(frames)
    return Folder(features.numpy(), labels[FIRST_IMAGE + scenes], scenes)


def projects(frames: Folder, photos: Folder, seed: int) -> dict[str, tuple[Folder, Folder]]:
    """Each project's folder, and its new scenes. Every seed divides the scenes anew."""
    rng = np.random.default_rng(seed)
    bursts = rng.permutation(BURSTS)
    stills = BURSTS + rng.permutation(STILLS)
    order = rng.permutation(len(photos.labels))
    mixed = frames.of_scenes(np.concatenate([bursts[:100], stills[:500]]))
    return {
        "250 bursts": (frames.of_scenes(bursts[:250]), one_frame_each(frames, [*bursts[250:], *stills])),
        "100 bursts, 500 stills": (mixed, one_frame_each(frames, [*bursts[100:], *stills[500:]])),
        "2000 stills": (photos[order[:2000]], photos[order[2000:4000]]),
    }


def one_frame_each(frames: Folder, scenes: list[int]) -> Folder:
    return frames[np.searchsorted(frames.scenes, scenes)]


def picks(folder: Folder, candidates: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The rows that `ActiveLearner` asks for among some candidates, in its order."""
    learner = cpal.ActiveLearner(folder.features[candidates], 10, seed)
    picked = []
    while len(picked) < count:
        ids = learner.query(BATCH if picked else BATCH // 2)[: BATCH - len(picked) % BATCH]
        learner.teach(ids, folder.labels[candidates[ids]])
        picked += ids.tolist()
    return candidates[picked]


def measure(folder: Folder, new: Folder, sample: np.ndarray, held_out: np.ndarray, picked: np.ndarray) -> list[dict]:
    """The sets of a model that sees neither the sample nor the held-out rows, at each number of labels."""
    kept = np.setdiff1d(np.arange(len(folder.labels)), np.concatenate([sample, held_out]))
    learner = cpal.ActiveLearner(folder.features[kept], 10)
    results = []
    for count in (each for each in LABELS if each <= len(picked)):
        training = np.intersect1d(picked[:count], kept)
        learner.teach(np.searchsorted(kept, training), folder.labels[training])
        on_sample = learner.predict_proba(folder.features[sample])
        sets = cpal.prediction_sets(on_sample, folder.labels[sample], learner.predict_proba(new.features), EPSILON)
        sets = np.asarray(sets)
        coverage = sets[np.arange(len(sets)), new.labels].mean()
        results.append({"labels": count, "coverage": coverage, "size": sets.sum(1).mean(), "trained": len(training)})
    return results


def trial(folder: Folder, new: Folder, seed: int, draws: int) -> list[dict]:
    """One sample that is set aside before the picks, and several that are drawn after them."""
    everything = np.arange(len(folder.labels))
    rng = np.random.default_rng([seed, 1])
    samples = [rng.choice(everything, CALIBRATION_SIZE, replace=False) for _ in range(1 + draws)]
    runs = [("first", samples[0], picks(folder, np.setdiff1d(everything, samples[0]), LABELS[1], seed))]
    picked_among_all = picks(folder, everything, LABELS[-1], seed)
    runs += [("late", sample, picked_among_all) for sample in samples[1:]]
    results = []
    for drawn, sample, picked in runs:
        found = same_scenes(torch.from_numpy(folder.features), torch.from_numpy(sample)).numpy()
        twins = np.setdiff1d(everything[np.isin(folder.scenes, folder.scenes[sample])], sample)
        counts = {"twins": len(twins), "missed": len(np.setdiff1d(twins, found)), "found": len(found)}
        with_scenes = measure(folder, new, sample, found, picked)
        without = measure(folder, new, sample, found[:0], picked) if len(found) else with_scenes
        for row, plain in zip(with_scenes, without, strict=True):
            results.append({"drawn": drawn, **row, "plain": plain["coverage"], "plain size": plain["size"], **counts})
    return results


def table(runs: pd.DataFrame) -> str:
    lines = ["| Folder | Sample | Labels | Sample held out | Its scenes too | Set sizes | Labels left |"]
    for (name, drawn, labels), rows in runs.groupby(["folder", "drawn", "labels"], sort=False):
        by_seed = rows.groupby("seed").mean(numeric_only=True)
        mean = by_seed.mean()
        coverages = f"{estimate(by_seed['plain']).percent()} | {estimate(by_seed['coverage']).percent()}"
        sizes = f"{mean['plain size']:.2f}, {mean['size']:.2f}"
        lines.append(f"| {name} | {drawn} | {labels} | {coverages} | {sizes} | {mean['trained']:.0f} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("--fashion", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--draws", type=int, default=1, help="late samples for each seed")
    arguments = parser.parse_args()
    frames = fashion_frames(arguments.fashion)
    with np.load(arguments.sets / "fashion_dinov2.npz") as file:
        photos = Folder(file["features"], file["labels"], np.arange(len(file["labels"])))
    results = []
    for seed in range(arguments.seeds):
        for name, (folder, new) in projects(frames, photos, seed).items():
            results += [{"folder": name, "seed": seed, **row} for row in trial(folder, new, seed, arguments.draws)]
    runs = pd.DataFrame(results)
    print(table(runs))
    print(runs.groupby("folder", sort=False)[["twins", "missed", "found"]].mean().round(1))


if __name__ == "__main__":
    main()
