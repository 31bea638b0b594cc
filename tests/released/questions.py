"""What is asked of the stored files: once of the release that made them, and in every test of today's cpal.

Paths are relative to a copy of the release's files, with the images unpacked. Only documented interfaces are used.
"""

import csv
import shlex
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from typer.testing import CliRunner

import cpal
from cpal.cli import app
from tests.released import parts

EPSILON = 0.07


def command(line):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def rows(path, *columns):
    """Some columns of a CSV file, each row as one string."""
    with Path(path).open(encoding="utf-8", newline="") as file:
        return [",".join(row[name] for name in columns) for row in csv.DictReader(file)]


def new_features():
    return np.load("new.npy")


def flags(sets):
    """Each row of a boolean matrix, as in 101."""
    return ["".join(str(int(flag)) for flag in row) for row in sets]


def ask_report():
    """The means in the report's tables of accuracy and of sets."""
    command("report runs")
    tables = Path("runs/report/tables")
    found = [row for file in tables.glob("*_accuracy.csv") for row in rows(file, "strategy", "acquired", "mean")]
    found += [row for file in tables.glob("*_sets.csv") for row in rows(file, "metric", "epsilon", "mean")]
    return sorted(f"{name},{float(mean):.3f}" for name, mean in (row.rsplit(",", 1) for row in found))


def picks(run):
    return rows(f"runs/{run}/picks.csv", "strategy", "seed", "acquired", "id")


def ask_model(name):
    own = {"network": parts.perceptron()} if name == "own_network" else {}
    model = cpal.load_model(f"models/{name}.pt", **own)
    items = new_features() if name.endswith("arrays") else sorted(Path("images/test").rglob("*.png"))
    sets = model.prediction_sets(items, EPSILON)
    return {"labels": model.predict(items), "sets": ["|".join(each) for each in sets]}


def ask_checkpoint():
    callback = cpal.ConformalCallback().load_checkpoint("classifier.ckpt")
    module = parts.Classifier.load_from_checkpoint("classifier.ckpt", map_location="cpu")
    return flags(callback.prediction_sets(module, torch.from_numpy(new_features()), EPSILON))


def ask_learner(name):
    learner = cpal.ActiveLearner.load(f"learners/{name}.pt")
    return {
        "labels": [f"{item},{label}" for item, label in learner.labels.items()],
        "calibration_sample": learner.calibration_sample(29).tolist(),
        "predictions": learner.predict(new_features()).tolist(),
        "sets": flags(learner.prediction_sets(new_features(), EPSILON)),
        "query": learner.query(5).tolist(),
    }


def last_batch(project):
    """The ids and paths in every part of the latest batch."""
    folder = max(Path(project, "batches").iterdir())
    return [row for file in sorted(folder.rglob("labels.csv")) for row in rows(file, "id", "path")]


def status(project):
    """The lines that count images and labels."""
    return [" ".join(line.split()) for line in command(f"status {project}").splitlines()[:5]]


def exported(project, options=""):
    """The first export of the audited project replaces the release's."""
    path = Path(f"{project}.csv")
    command(f"export {project} {path} {options}")
    found = rows(path, "path", "label", "source")
    path.unlink()
    return found


def ask_audited_project():
    answers = {"status": status("audited"), "export": exported("audited", "--max-error 0.25")}
    command(f"predict audited images/test predicted.csv --epsilon {EPSILON}")
    answers["predict"] = rows("predicted.csv", "path", "label", "set")
    command("init audited")
    answers["export after init"] = exported("audited", "--max-error 0.25")
    for option in ("--conflicts", "--skipped", "--size 5"):
        command(f"next audited {option}")
        answers[f"next {option}"] = last_batch("audited")
    command("add audited settled.csv --resolve")  # it uses a class's former name
    answers["status after add"] = status("audited")
    return answers


def ask_open_project():
    answers = {"status": status("open")}
    command("next open")
    answers["open batch"] = last_batch("open")
    command("add open open/batches/002/part-2-of-2/labels.csv --by second")  # filled in, but not yet added
    command("next open --size 5")
    answers["next batch"] = last_batch("open")
    # A known picture in a new file must get its label, and a new picture none.
    path, label, _ = next(row for row in exported("open") if row.endswith(",person")).split(",")
    Image.open(f"images/train/{path}").save(f"images/train/{label}/again.bmp")
    Path("images/test/red/00.png").rename("images/train/red/new.png")
    command("init open")
    answers["export after init"] = exported("open")
    return answers
