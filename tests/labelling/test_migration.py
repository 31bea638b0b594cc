"""Projects whose images were read as format 1 read them."""

import imagecodecs
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.models._hub import save_for_hf

from cpal.data.backbone import Backbone
from cpal.labelling.classes import add_classes
from cpal.labelling.identity import decode_and_identify
from cpal.labelling.image_files import list_files
from cpal.labelling.modelling import stored_features
from cpal.labelling.project import open_project
from cpal.labelling.scanning import scan
from cpal.labelling.state import State
from cpal.store import digest


@pytest.fixture
def old(desk, backbone):
    """Four dark 16-bit pictures and a copy of the second, which all became one item, and three ordinary ones."""
    desk.project = desk.root / "old"
    desk.images = desk.root / "few"
    for i, colour in enumerate(["red", "green", "blue"]):
        desk.paint(desk.images / f"{colour}.png", colour, i)
    for name, seed in {"b": 0, "c": 1, "d": 2, "e": 3}.items():
        write_dark(desk.images / f"{name}.png", seed)
    write_dark(desk.images / "copy.png", 1, level=0)
    take_the_old_way(desk, backbone, 32)
    assert len(desk.state().paths) == 4
    return desk


def write_dark(path, seed, level=None):
    values = np.random.default_rng(seed).integers(200 + seed, size=(8, 8, 3), dtype=np.uint16)
    path.write_bytes(imagecodecs.png_encode(values, level))


def take_the_old_way(desk, backbone, size):
    network = Backbone(backbone, size, whole_picture=False)

    def identify_when_resized(content, name, image_format):
        image, identity = decode_and_identify(content, name, image_format)
        return image, identity._replace(pixels=digest(image))

    with open_project(desk.project, create=True) as project, pytest.MonkeyPatch.context() as patch:
        patch.setattr("cpal.labelling.image_files.decode_and_identify", identify_when_resized)
        add_classes(project, ["red", "green", "blue"])
        project.set(whole_pictures=None, seed=0, backbone=backbone, image_size=size, weights=network.fingerprint)
        scan(project, desk.images, list_files(desk.images, {}), None)
        project.store._write("DELETE FROM sketches")


def features(folder):
    with open_project(folder) as project:
        return np.vstack([stored_features(project, [item]) for item in State.of(project).files.values()])


def assert_like_a_new_project(desk, backbone, size):
    new = desk.root / "new"
    old = desk.project
    desk.project = new
    desk("init", "--images", desk.images, "--classes", "a,b", "--backbone", backbone, "--image-size", size)
    count = len(desk.state().paths)
    desk.project = old
    assert len(desk.state().paths) == count
    # Half-precision features differ a little with the batch that they were in.
    np.testing.assert_allclose(features(old), features(new), atol=0.03)


def labelled(desk):
    return {row["path"]: row["label"] for row in desk.export()[1] if row["label"]}


def test_merged_pictures_are_parted_and_the_label_stays_with_the_one_shown(old, backbone, monkeypatch):
    old("next")
    old.say([(row["id"], "red") for row in old.rows() if row["path"] in ("b.png", "red.png")])
    write_dark(old.images / "a.png", 4)  # now the first by name
    take_the_old_way(old, backbone, 32)
    before = old.state()
    embedded = []
    embed = Backbone.embed
    monkeypatch.setattr(Backbone, "embed", lambda self, images: embedded.append(len(images)) or embed(self, images))
    assert "5 files, such as a.png, had been taken for copies" in old("init") and sum(embedded) == 6
    after = old.state()
    assert after.labels == before.labels and labelled(old) == {"b.png": "red", "red.png": "red"}
    assert all(after.files[path] == before.files[path] for path in ("b.png", "red.png", "green.png", "blue.png"))
    assert "copies" not in old("init") and sum(embedded) == 6
    assert_like_a_new_project(old, backbone, 32)


def test_labels_that_were_given_by_path_go_with_their_files(old):
    given = {"b.png": "red", "d.png": "green", "e.png": "blue"}
    assert "1 in conflict" in old("add", old.write([("path", "label"), *given.items()]))
    old("init")
    assert labelled(old) == given


@pytest.mark.parametrize("name", ["b.png", "d.png"])
def test_a_file_that_was_away_is_read_again_when_it_returns(old, backbone, name):
    old.say([(old.state().id(old.state().files["b.png"]), "red")])
    (old.images / name).rename(old.root / name)
    old("init")
    (old.root / name).rename(old.images / name)
    old("init")
    assert labelled(old) == {"b.png": "red"}
    assert_like_a_new_project(old, backbone, 32)


def test_pictures_that_looked_alike_when_small_are_parted(old, backbone):
    pixels = np.full((256, 256), 128, np.uint8)
    Image.fromarray(pixels).save(old.images / "plain.png")
    large = Image.open(old.images / "red.png").resize((512, 512))
    large.save(old.images / "photo.jpg")
    large.save(old.images / "packed.jpg", optimize=True)  # the same pixels in other bytes
    pixels[9, 9] += 1
    Image.fromarray(pixels).save(old.images / "speck.png")
    take_the_old_way(old, backbone, 32)
    before = old.state().files
    old("init")
    after = old.state().files
    assert before["speck.png"] == after["plain.png"] != after["speck.png"]
    assert before["photo.jpg"] == after["photo.jpg"] == after["packed.jpg"]
    large.save(old.images / "photo.jpg", quality=50)
    assert "1 resaved" in old("init")


def test_features_without_the_edges_are_never_mixed_with_others(old, tmp_path):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        save_for_hf(timm.create_model("test_convnext"), str(tmp_path / "convnext"), safe_serialization=True)
    backbone = f"local-dir:{tmp_path / 'convnext'}"
    old.project = old.root / "cropped"
    take_the_old_way(old, backbone, 35)
    given = {"b.png": "blue", "red.png": "red", "green.png": "green"}
    old("add", old.write([("path", "label"), *given.items()]))
    for _ in ("before", "after"):
        old("predict", old.images, old.root / "new.csv")
        assert {row["path"]: row["label"] for row in old.read(old.root / "new.csv")}.items() >= given.items()
        old("init")
    assert labelled(old) == given
    assert_like_a_new_project(old, backbone, 35)
