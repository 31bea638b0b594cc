"""Make the folder 05bdb35: small files in each format of that release, and its own answers about them.

From the repository's root, with cpal's dependencies installed:

    git worktree add ../release 05bdb35
    PYTHONPATH=../release:. python -P tests/released/make_05bdb35.py

The files stand for what users have stored. Never make them again to get a test to pass.
"""

import hashlib
import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing, suppress
from pathlib import Path
from unittest.mock import patch

import lightning
import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.utils.data import DataLoader, TensorDataset

import cpal
import cpal.train
from cpal.data.backbone import Backbone
from cpal.learners.graph import GraphLearner
from cpal.learners.logistic import Logistic
from cpal.strategies import CpalLr
from tests.released import parts, questions
from tests.released.questions import command, rows

TARGET = Path(__file__).resolve().parent / "05bdb35"
SOURCE_SHA256 = "c96527142ca772f75f0279865c029ee004c1b169a073b9d011d0b0fbb19885d3"
CLASSES = ["red", "green", "blue"]

SMALL = "trials=2 budgets=[6,12] conformal.size=29 wandb.mode=disabled"
FOLDER = "data=folder data.root=images/train data.size=12"
LENET = "learner.network.channels=[4] learner.network.hidden=8 learner.recipe.steps=20"
RANDOM_FACES = "features=randomfaces features.dimensions=16"
BACKBONE = f"features=dinov2 features.name={parts.BACKBONE} features.size=32"
RUNS = {
    "holdout": f"{FOLDER} {LENET} conformal.holdout=true conformal.epsilons=[0.1,0.2] grid.lam=[0.1,1]",
    "own_test_split": f"data=folder data.root=images {BACKBONE} learner=graph strategy=variance protocol=rounds",
    "interrupted": f"{FOLDER} {RANDOM_FACES} learner=svm",
}
MODELS = {
    "lenet": f"{FOLDER} {LENET} learner.recipe.lr=0.02",
    "lenet_faces": f"{FOLDER} {LENET} learner/recipe=faces learner.recipe.views=2 data.grey=true",
    "own_network": f"{FOLDER} learner=module learner.network._target_={parts.__name__}.perceptron "
    "learner.recipe.steps=40 conformal.score=aps",
    "timm": f"{FOLDER} data.size=32 learner=timm learner.network.name={parts.BACKBONE} learner.recipe.steps=40",
    "scikit_sift": f"{FOLDER} data.size=32 learner=svm features=sift features.words=8 features.dimensions=12",
    "dictionary_randomfaces": f"{FOLDER} {RANDOM_FACES} learner=rlsdla learner.sparsity=5",
    "logistic_randomfaces": f"{FOLDER} {RANDOM_FACES} learner=logistic conformal.score=raps",
    "graph_backbone": f"{FOLDER} data.size=32 {BACKBONE} learner=graph",
    "graph_arrays": "data=arrays data.root=features.npz learner=graph conformal.class_conditional=true "
    "conformal.size=69",
    "logistic_arrays": "data=arrays data.root=features.npz learner=logistic",
    "scikit_arrays": "data=arrays data.root=features.npz learner=sklearn",
}


def draw_images():
    """Each class has a tint and a stripe, faint enough for models to err and sets to differ."""
    rng = np.random.default_rng(0)
    for split, count in {"train": 60, "test": 8}.items():
        for channel, name in enumerate(CLASSES):
            Path("images", split, name).mkdir(parents=True)
            for i in range(count):
                pixels = rng.integers(0, 8, (6, 6, 1)) * 10 + rng.integers(20, 70, 3)
                pixels[..., channel] += 22
                pixels[2 * channel] += 16
                Image.fromarray(pixels.astype(np.uint8)).save(f"images/{split}/{name}/{i:02}.png")
    shutil.copy("images/train/red/00.png", "images/train/red/copy.png")
    shutil.make_archive("images", "gztar", "images", owner="nobody", group="nogroup")


def embed(split):
    files = sorted(Path("images", split).rglob("*.png"))
    images = torch.from_numpy(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2)
    features = Backbone(parts.BACKBONE, 32).fit(images)[0].numpy()
    return features, np.array([file.parent.name for file in files])


def train(overrides, folder):
    with patch("sys.argv", ["train", *overrides.split(), f"hydra.run.dir={folder}"]):
        cpal.train.main()


def make_runs():
    for name in ("holdout", "own_test_split"):
        train(f"{SMALL} {RUNS[name]}", f"runs/{name}")
    ctrl_c_at_the_fourth_model = patch(
        "cpal.experiment.job.validation_accuracy", side_effect=[1, 1, 1, KeyboardInterrupt]
    )
    with ctrl_c_at_the_fourth_model, suppress(SystemExit):
        train(f"{SMALL} {RUNS['interrupted']}", "runs/interrupted")


def make_models():
    Path("models").mkdir()
    for name, overrides in MODELS.items():
        train(f"{SMALL} trials=1 budgets=[30] {overrides}", "scratch")
        Path("scratch/model.pt").rename(f"models/{name}.pt")
        shutil.rmtree("scratch")


def make_checkpoint(features, names):
    items = TensorDataset(torch.from_numpy(features), torch.tensor([CLASSES.index(name) for name in names]))
    held_out, training = torch.utils.data.random_split(items, [49, len(items) - 49])
    callback = cpal.ConformalCallback(DataLoader(held_out, 16), gamma=0.3)
    # ModelCheckpoint's own state would hold this machine's paths.
    trainer = lightning.Trainer(max_epochs=2, callbacks=[callback], logger=False, enable_checkpointing=False)
    trainer.fit(parts.Classifier(rate=0.02), DataLoader(training, 16))
    trainer.save_checkpoint("classifier.ckpt")


def make_learners(features, names):
    Path("learners").mkdir()
    settings = {
        "graph": {"learner": GraphLearner(working_set=400)},
        "logistic": {"learner": Logistic(c=3.0), "strategy": CpalLr(eta_scale=2.0, lam=0.1), "folds": 3},
    }
    for name, options in settings.items():
        learner = cpal.ActiveLearner(features, CLASSES, seed=7, **options)
        held_out = learner.calibration_sample(29)
        learner.teach(held_out, names[held_out])
        for _ in range(3):
            ids = learner.query(8)
            learner.teach(ids, names[ids])
        learner.save(f"learners/{name}.pt")


def true_answers(project):
    """For the latest batch. An image's folder is its class."""
    return {row.split(",")[0]: row.split(",")[1].split("/")[0] for row in questions.last_batch(project)}


def write_answers(path, answers):
    Path(path).write_text("id,label\n" + "".join(f"{item},{label}\n" for item, label in answers.items()))


def add(project, answers, person):
    write_answers("answers.csv", answers)
    command(f"add {project} answers.csv --by {person}")
    Path("answers.csv").unlink()


def start(project, options):
    command(f"init {project} --images images/train --backbone {parts.BACKBONE} --image-size 32 {options}")


def make_audited_project():
    start("audited", "--classes red,green,navy --calibrate 19 --seed 1")
    command("rename audited navy blue")
    for size in (19, 15, 15):
        command(f"next audited --size {size}")
        answers = true_answers("audited")
        add("audited", answers, "first")
    disputed = next(item for item, label in answers.items() if label == "blue")
    agreed, unclear, corrected, *_ = (item for item in answers if item != disputed)
    add("audited", {disputed: "red", agreed: answers[agreed]}, "second")
    add("audited", {unclear: "?", corrected: next(name for name in CLASSES if name != answers[corrected])}, "first")
    write_answers("settled.csv", {disputed: "navy"})
    command("audit audited --size 50")
    add("audited", true_answers("audited"), "second")
    command("export audited audited.csv --max-error 0.25")


def make_open_project():
    start("open", "--classes red,green,blue --seed 2")
    command("next open --size 12")
    add("open", true_answers("open"), "first")
    command("next open --size 8 --split 2")
    answers = list(true_answers("open").items())
    add("open", dict(answers[:4]), "first")
    sheet = Path("open/batches/002/part-2-of-2/labels.csv")
    filled = [f"{row},{label}\n" for row, (_, label) in zip(rows(sheet, "id", "path"), answers[4:], strict=True)]
    sheet.write_text("id,path,label\n" + "".join(filled))


def forget_this_machine(project):
    """The only edit: the images' absolute path becomes one that is gone, as in a project that has moved with them."""
    with closing(sqlite3.connect(f"{project}/project.sqlite", isolation_level=None)) as store:
        store.execute(
            "UPDATE settings SET value = replace(value, ?, '/moved') WHERE name = 'images'", [str(Path.cwd())]
        )
        store.execute("VACUUM")


def make_files():
    torch.manual_seed(0)
    save_file(parts.TinyVit(num_classes=0).state_dict(), parts.WEIGHTS)
    draw_images()
    features, names = embed("train")
    np.savez("features.npz", features=features, labels=names)
    np.save("new.npy", embed("test")[0])
    make_runs()
    make_models()
    make_checkpoint(features, names)
    make_learners(features, names)
    make_audited_project()
    make_open_project()
    for project in ("audited", "open"):
        forget_this_machine(project)
    shutil.rmtree(TARGET, ignore_errors=True)
    shutil.copytree(".", TARGET, ignore=shutil.ignore_patterns("images", "features.npz"))


def ask_everything():
    report = questions.ask_report()
    train(f"{SMALL} {RUNS['interrupted']}", "runs/interrupted")
    return {
        "commands": {name: f"{SMALL} {overrides}" for name, overrides in RUNS.items()},
        "report": report,
        "resumed picks": questions.picks("interrupted"),
        "models": {name: questions.ask_model(name) for name in MODELS},
        "checkpoint": questions.ask_checkpoint(),
        "learners": {name: questions.ask_learner(name) for name in ("graph", "logistic")},
        "audited": questions.ask_audited_project(),
        "open": questions.ask_open_project(),
    }


def main():
    source = b"".join(path.read_bytes() for path in sorted(Path(cpal.__file__).parent.rglob("*.py")))
    if hashlib.sha256(source).hexdigest() != SOURCE_SHA256:
        sys.exit(f"{cpal.__file__} is not release 05bdb35. Put a checkout of it first on PYTHONPATH.")
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as cache, chdir(scratch):
        os.environ["XDG_CACHE_HOME"] = cache
        make_files()
        (TARGET / "expected.json").write_text(json.dumps(ask_everything(), indent=1) + "\n")


if __name__ == "__main__":
    main()
