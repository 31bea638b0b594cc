import io
import json
import shutil
import sqlite3
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from cpal.data.backbone import Backbone
from cpal.data.images import ImageFormat, decode, thumbnail
from cpal.errors import CpalError, InputError


def test_it_follows_the_folder_and_embeds_only_what_is_new(desk, monkeypatch):
    embedded = []
    embed = Backbone.embed
    monkeypatch.setattr(Backbone, "embed", lambda self, images: embedded.append(len(images)) or embed(self, images))
    desk(
        "add",
        desk.write([("path", "label"), ("red_000.png", "red"), ("green_001.png", "green"), ("blue_002.png", "blue")]),
    )
    before = desk.state().files
    (desk.images / "sub é").mkdir()
    (desk.images / "red_000.png").rename(desk.images / "sub é" / "a+b=c.PNG")
    desk.paint(desk.images / "green_001.png", "red", 1000)
    (desk.images / "blue_002.png").rename(desk.root / "away.png")
    Image.open(desk.images / "red_003.png").save(desk.images / "twin.bmp")
    with pytest.raises(InputError, match="folder has changed"):
        desk.export()
    assert "299 distinct images in 300 files (1 new, 1 moved, 1 changed, 1 missing)" in desk(
        "init", "--classes", "RED,pink"
    )
    after = desk.state()
    assert embedded == [2] and list(after.classes.names.values()) == ["red", "green", "blue", "pink"]
    assert after.files["sub é/a+b=c.PNG"] == before["red_000.png"] and after.files["twin.bmp"] == before["red_003.png"]
    assert {row["path"] for row in desk.export()[1] if row["label"]} == {"sub é/a+b=c.PNG"}
    (desk.root / "away.png").rename(desk.images / "back.png")
    desk("init")
    assert {"path": "back.png", "label": "blue", "source": "person", "suggestions": ""} in desk.export()[1]


def test_broken_images_are_named_and_strays_ignored(desk):
    (desk.images / "cut.png").write_bytes((desk.images / "red_000.png").read_bytes()[:90])
    (desk.images / "empty.JPG").touch()
    (desk.images / "script.jpg").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")
    (desk.images / "nowhere.png").symlink_to("gone.png")
    Image.new("1", (20_000, 10_000)).save(desk.images / "huge.png")
    for stray in ("notes.txt", "._red_000.png"):
        (desk.images / stray).write_text("no image")
    listing = sorted(desk.images.iterdir())
    words = desk("init")
    assert all(
        f"Left out: {name}" in words for name in ("cut.png", "empty.JPG", "script.jpg", "nowhere.png", "huge.png")
    )
    assert words.count("Left out") == 5 and len(desk.export()[1]) == 300 and sorted(desk.images.iterdir()) == listing


def test_an_interrupted_init_goes_on(desk, monkeypatch):
    for i in range(40):
        desk.paint(desk.images / f"red_new{i}.png", "red", 1000 + i)
    calls = []
    embed = Backbone.embed

    def failing_once(self, images):
        calls.append(len(images))
        if len(calls) == 4:
            raise MemoryError
        return embed(self, images)

    monkeypatch.setattr(Backbone, "embed", failing_once)
    monkeypatch.setattr(Backbone, "batch_size", 10)
    monkeypatch.setattr("cpal.labelling.image_files.IMAGES_PER_COMMIT", 10)
    with pytest.raises(MemoryError):
        desk("init")
    assert "340 distinct" in desk("init") and sum(calls) <= 60


def test_deep_images_share_one_range(desk):
    def vectors():
        with sqlite3.connect(desk.project / "project.sqlite") as store:
            return dict(store.execute("SELECT item, vector FROM features"))

    ramp = np.arange(64, dtype=np.uint16).reshape(8, 8)
    Image.fromarray(ramp * 16).save(desk.images / "dim.png")
    desk("init")
    before = vectors()
    Image.fromarray(ramp * 1000).save(desk.images / "bright.tif")
    desk("init")
    assert [item for item, vector in before.items() if vectors()[item] != vector] == [desk.state().files["dim.png"]]


def test_another_image_size_keeps_labels_and_still_finds_twins(desk, ids):
    desk.say([(ids[0], "red")])
    desk("init", "--image-size", 48)
    Image.open(desk.images / "red_003.png").save(desk.images / "twin.bmp")
    assert "300 distinct images in 301 files" in desk("init") and desk.labels() == {ids[0]: "red"}


def test_project_and_images_can_move_apart(desk, ids):
    desk.say([(ids[0], "red")])
    moved = desk.images.rename(desk.root / "elsewhere")
    assert "1 labelled" in desk("status") and len(desk.export()[1]) == 300
    with pytest.raises(InputError, match="--images FOLDER"):
        desk("next")
    assert "no change" in desk("init", "--images", moved) and desk.labels() == {ids[0]: "red"}


def test_bad_input_leaves_no_project(desk, backbone):
    shutil.rmtree(desk.project)
    (desk.root / "empty").mkdir()
    for change, message in [
        (["--classes", "cat"], "two classes"),
        (["--classes", "cat,Cat,dog"], "one class"),
        (["--classes", "cat,?"], "cannot be a class"),
        (["--images", desk.root], "never writes"),
        (["--images", desk.root / "empty"], "no images"),
        (["--backbone", "no_such_model"], "could not be loaded"),
        (["--calibrate", 300], "below the number"),
    ]:
        with pytest.raises(InputError, match=message):
            desk("init", "--images", desk.images, "--classes", "a,b", "--backbone", backbone, *change)
        assert not desk.project.exists()


def test_a_newer_or_damaged_store_is_refused(desk):
    with sqlite3.connect(desk.project / "project.sqlite") as store:
        store.execute("PRAGMA user_version = 3")
    with pytest.raises(InputError, match="newer cpal"):
        desk("status")
    (desk.project / "project.sqlite").write_bytes(b"junk" * 2000)
    with pytest.raises(CpalError, match="Restore"):
        desk("status")


def test_an_open_batch_comes_again_and_keeps_edits(desk, ids):
    edited = desk.batch() / "labels.csv"
    edited.write_text(text := f"id,label\n{ids[0]},red\n")
    desk("add", edited)
    (desk.batch() / "sheet.html").unlink()
    desk("rename", "blue", "navy")
    assert "Batch 001: 6 images, still open" in desk("next", "--size", 9)
    assert edited.read_text() == text and (desk.batch() / "sheet.html").exists()
    assert "navy" in (desk.batch() / "label-studio.xml").read_text()
    assert "Batch 002" in desk("next", "--new", "--split", 3)
    parts = [{row["id"] for row in desk.read(path)} for path in desk.batch().rglob("labels.csv")]
    assert sorted(map(len, parts)) == [6, 7, 7] and len(set().union(*parts) - {ids[0]}) == 20


def test_names_stay_text_in_every_file(desk):
    odd = ["1", "01", "NA", "=1+1", "'a", "$cost", '<b>"x, y"&</script>', "../up"]
    (desk.images / "red_000.png").rename(desk.images / "=a+b #1.png")
    desk("init", "--classes", ",".join('"' + name.replace('"', '""') + '"' for name in odd))
    desk("next", "--size", 300)
    values = [each.get("value") for each in ElementTree.parse(desk.batch() / "label-studio.xml").iter("Choice")]
    assert not any("$" in value for value in values)
    tasks = json.loads((desk.batch() / "label-studio.json").read_text())
    assert "/data/local-files/?d=images/%3Da%2Bb%20%231.png" in {task["data"]["image"] for task in tasks}
    rows = sorted(desk.rows(), key=lambda row: row["path"])[:8]
    desk.say([(row["id"], value) for row, value in zip(rows, values[3:], strict=False)])
    labels = desk.labels()
    assert [labels[row["id"]] for row in rows] == odd and rows[0]["path"] == "'=a+b #1.png"
    exported = desk.export("--folders", desk.root / "sorted")[1]
    assert not any(cell.startswith("=") for row in exported for cell in row.values())
    assert len(list((desk.root / "sorted").iterdir())) == 8 and not (desk.root / "up").exists()
    assert "0 new, 8 already known" in desk("add", desk.root / "out.csv") and desk.labels() == labels


def test_a_thumbnail_is_upright_and_carries_no_exif():
    exif = Image.Exif()
    content = io.BytesIO()
    exif[0x0112] = 6
    exif[0x010F] = "a camera"
    Image.new("CMYK", (1200, 600)).save(content, "JPEG", exif=exif, comment=b"private")
    small = thumbnail(content.getvalue(), "a.jpg", 400, ImageFormat.of(1, grey=False))
    assert Image.open(io.BytesIO(small)).size == (200, 400) and b"camera" not in small and b"private" not in small


def test_heic_is_read_with_its_extra():
    content = io.BytesIO()
    pytest.importorskip("pillow_heif").from_pillow(Image.new("RGB", (64, 64), "red")).save(content)
    assert decode(content.getvalue(), "a.HEIC", ImageFormat(4, 4, grey=False))[:, 0, 0].tolist() == pytest.approx(
        [255, 0, 0], abs=3
    )
