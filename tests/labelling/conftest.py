import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from cpal.cli import app
from cpal.labelling.session import Session

COLOURS = ["red", "green", "blue"]


def invoke(*arguments):
    result = CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def paint(path, colour, seed):
    pixels = np.random.default_rng(seed).integers(0, 120, (12, 16, 3), dtype=np.uint8)
    pixels[..., COLOURS.index(colour)] += 130
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


class Desk:
    """A project, its images, and a person who knows each one's class from its name."""

    paint = staticmethod(paint)

    def __init__(self, root):
        self.root = root
        self.project = root / "project"
        self.images = root / "images"

    def __call__(self, name, *arguments):
        return invoke(name, self.project, *arguments)

    @staticmethod
    def read(path):
        with Path(path).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    @staticmethod
    def truth(row):
        return Path(row["path"]).name.split("_")[0]

    def write(self, rows, name="answers.csv"):
        with (self.root / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
        return self.root / name

    def batch(self):
        return sorted((self.project / "batches").iterdir())[-1]

    def rows(self):
        """Those of suspects have no path, so it is looked up."""
        state = self.state()
        paths = {state.id(item): path for item, path in state.paths.items()}
        return [{"path": paths.get(row["id"])} | row for row in self.read(self.batch() / "labels.csv")]

    def say(self, answers, *options):
        return self("add", self.write([("id", "label"), *answers]), *options)

    def answer(self, rows=None):
        return self.say([(row["id"], self.truth(row)) for row in rows or self.rows()])

    def state(self):
        with Session(self.project) as session:
            return session.state()

    def labels(self):
        state = self.state()
        return {state.id(item): state.classes.names[label] for item, label in state.labels.items()}

    def export(self, *options):
        words = self("export", self.root / "out.csv", *options)
        return words, self.read(self.root / "out.csv")


@pytest.fixture(scope="session")
def template(tmp_path_factory, backbone):
    desk = Desk(tmp_path_factory.mktemp("template") / "desk")
    for i in range(300):
        paint(desk.images / f"{COLOURS[i % 3]}_{i:03}.png", COLOURS[i % 3], i)
    desk(
        "init",
        "--images",
        desk.images,
        "--classes",
        "red,green,blue",
        "--backbone",
        backbone,
        "--image-size",
        32,
        "--seed",
        0,
    )
    # Moved with its images, as every copy of it will be.
    return desk.root.rename(desk.root.with_name("moved"))


@pytest.fixture
def desk(template, tmp_path):
    """A new project of 300 images."""
    return Desk(shutil.copytree(template, tmp_path / "desk"))


@pytest.fixture
def ids(desk):
    """The ids of an open batch of six."""
    desk("next", "--size", 6)
    return [row["id"] for row in desk.rows()]
