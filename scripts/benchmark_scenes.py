"""Do a project's prediction sets cover new scenes, if it holds bursts, or draws its calibration sample late?

    python scripts/benchmark_scenes.py FASHION_FOLDER

The frames' features go into cpal's cache, so a second run is quicker.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from bursts import SIZE, frame
from feature_sets import fashion
from PIL import Image
from simulated_projects import Person, new_project, set_files

from cpal.data.backbone import Backbone
from cpal.experiment.statistics import estimate
from cpal.labelling.calibration_sample import draw_calibration_sample
from cpal.labelling.modelling import Models
from cpal.labelling.predictors import calibrated_predictor, feature_predictor
from cpal.labelling.project import Project
from cpal.labelling.querying import next_batch
from cpal.labelling.sketches import Sketch, sketch_levels
from cpal.labelling.state import State
from cpal.saved.predictor import Predictor

EPSILON = 0.1
CALIBRATION_SIZE = 199
CLASSES = 10
FRAMES = 10
SCENES = 900
FOLDERS = {"250 bursts": (250, 0), "100 bursts, 400 stills": (100, 400), "600 stills": (0, 600)}
"""Of how many scenes a project holds all frames, and of how many only one."""
FIRST_IMAGE = 10_000
"""Of Fashion-MNIST's training images. The feature sets hold earlier ones."""
STRENGTH = 1.5
BATCHES = (50, 50, 100, 100)


@dataclass(frozen=True)
class Frames:
    features: np.ndarray
    sketches: list[Sketch]
    labels: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Frames:
        return Frames(self.features[rows], [self.sketches[row] for row in rows], self.labels[rows])


def fashion_frames(folder: Path) -> Frames:
    images, labels = fashion(folder, "train", FIRST_IMAGE + SCENES)
    scenes = np.arange(SCENES).repeat(FRAMES)
    rng = np.random.default_rng(0)
    frames = torch.stack([frame(torch.from_numpy(images[FIRST_IMAGE + scene]), STRENGTH, rng) for scene in scenes])
    features, _ = Backbone(size=SIZE).fit(frames)
    sketches = [Sketch(SIZE, 0, "", sketch_levels(Image.fromarray(each.permute(1, 2, 0).numpy()))) for each in frames]
    return Frames(features.numpy(), sketches, labels[FIRST_IMAGE + scenes])


def divide(frames: Frames, bursts: int, stills: int, seed: int) -> tuple[Frames, Frames]:
    """A project's folder, and all other scenes. Each seed divides them anew, so that neither side is the harder."""
    rows = np.random.default_rng(seed).permutation(np.arange(SCENES * FRAMES).reshape(SCENES, FRAMES))
    of_bursts, of_stills, of_others = np.split(rows, [bursts, bursts + stills])
    return frames[np.concatenate([of_bursts.ravel(), of_stills[:, 0]])], frames[of_others.ravel()]


def add_frames(project: Project, folder: Frames) -> None:
    with project.transaction():
        set_files(project, [1] * len(folder.labels), folder.features)
        for item, sketch in enumerate(folder.sketches, 1):
            project.store.add_sketch(item, sketch)
        project.set(image_size=SIZE)


def answer_sample(project: Project, models: Models, person: Person) -> None:
    draw_calibration_sample(project, CALIBRATION_SIZE)
    waiting = State.of(project).calibration_progress.waiting
    person.answer(project, next_batch(project, models, waiting).batch)


def answer_batches(project: Project, models: Models, person: Person) -> None:
    for size in BATCHES:
        person.answer(project, next_batch(project, models, size).batch)


def scores(predictor: Predictor, new: Frames) -> dict[str, float]:
    """Those of the sets as `cpal predict` writes them."""
    assert predictor.calibration
    probabilities = predictor.outputs(torch.from_numpy(new.features))
    sets = predictor.calibration.sets(probabilities, EPSILON, "probabilities").numpy()
    return {
        "coverage": sets[np.arange(len(sets)), new.labels].mean(),
        "size": sets.sum(1).mean(),
        "accuracy": (probabilities.argmax(1).numpy() == new.labels).mean(),
    }


def trial(folder: Frames, new: Frames, is_late: bool, seed: int) -> dict[str, float]:
    """The scores of cpal's model, and as "plain" those of one that leaves out only the sample."""
    with new_project(CLASSES, seed) as project:
        add_frames(project, folder)
        models = Models(project)
        person = Person(folder.labels + 1)
        for step in (answer_batches, answer_sample) if is_late else (answer_sample, answer_batches):
            step(project, models, person)
        state = State.of(project)
        plain = scores(calibrated_predictor(project, state, models.classifier(state)), new)
        predictor, basis = feature_predictor(project, state, models)
    return {
        **scores(predictor, new),
        **{f"plain {name}": value for name, value in plain.items()},
        "labels": len(state.training) - basis.labelled_frames,
    }


def table_row(runs: pd.DataFrame) -> str:
    mean = runs.mean()
    cells = [
        estimate(runs["coverage"]).percent(),
        estimate(runs["plain coverage"]).percent(),
        f"{mean['size']:.2f} ({mean['plain size']:.2f})",
        f"{100 * mean['accuracy']:.1f} ({100 * mean['plain accuracy']:.1f})",
        f"{mean['labels']:.0f}",
    ]
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fashion", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    frames = fashion_frames(arguments.fashion)
    print("| Folder | Sample | Coverage | Plain coverage | Set size (plain) | Accuracy (plain) | Labels left |")
    for name, counts in FOLDERS.items():
        for is_late in (False, True):
            runs = [trial(*divide(frames, *counts, seed), is_late, seed) for seed in range(arguments.seeds)]
            print(f"| {name} | {'late' if is_late else 'first'} | {table_row(pd.DataFrame(runs))} |", flush=True)


if __name__ == "__main__":
    main()
