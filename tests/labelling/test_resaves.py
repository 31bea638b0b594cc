"""Files that change: which keep their item, and which become new ones."""

import io
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from cpal.data.backbone import Backbone
from cpal.data.images import ImageFormat
from cpal.errors import InputError
from cpal.labelling import setup
from cpal.labelling.identity import decode_and_identify
from cpal.labelling.modelling import stored_features
from cpal.labelling.project import open_project
from cpal.labelling.sketches import difference
from tests.labelling.conftest import Desk

LABELS = {"a.png": "red", "b.jpg": "green", "c.jpg": "red"}


def photo(seed, size=(240, 180)):
    pixels = np.random.default_rng(seed).integers(30, 200, (9, 12, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)


def marked(picture):
    picture.paste("white", (100, 100, 105, 105))
    return picture


def identity(picture, size=224, kind="JPEG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return decode_and_identify(file.getvalue(), "name", ImageFormat(size, size, grey=False))[1]


def exif(orientation=1, taken="2020:01:01 10:00:00"):
    block = Image.Exif()
    block[0x0112] = orientation
    block[0x8769] = {0x9003: taken}
    return block


@pytest.fixture
def album(tmp_path, backbone):
    desk = Desk(tmp_path)
    desk.images.mkdir()
    for seed, name in enumerate(LABELS):
        photo(seed).save(desk.images / name, quality=95)
    desk("init", "--images", desk.images, "--classes", "red,green", "--backbone", backbone, "--image-size", 32)
    desk("add", desk.write([("path", "label"), *LABELS.items()], "old.csv"))
    return desk


def replaced(desk):
    with open_project(desk.project) as project:
        return project.store.replaced_items()


def test_resaved_files_keep_their_items(album):
    before = album.state()
    (album.images / "a.png").unlink()
    photo(0).save(album.images / "a.jpg")
    photo(1).reduce(2).save(album.images / "b.jpg", quality=70)
    (album.images / "c.jpg").unlink()
    photo(2).save(album.images / "renamed.webp")
    assert "3 distinct images in 3 files (3 resaved)" in album("init")
    after = album.state()
    assert after.files == {"a.jpg": 1, "b.jpg": 2, "renamed.webp": 3}
    assert after.labels == before.labels and not replaced(album)
    assert "0 new, 3 already known" in album("add", album.root / "old.csv")


def test_a_new_frame_is_not_taken_for_a_file_that_has_only_moved(album):
    (album.images / "a.png").rename(album.images / "moved.png")
    Image.fromarray(np.array(photo(0)) + 1).save(album.images / "next frame.png")
    assert "(1 new, 1 moved)" in album("init")
    assert album.state().pool == [4] and not replaced(album)


def test_a_path_is_remembered_while_its_file_is_away(album):
    (album.images / "b.jpg").unlink()
    album("init")
    photo(1).save(album.images / "b.jpg", quality=60)
    album("init")
    assert album.state().files["b.jpg"] == 2


def test_labels_follow_pictures_that_were_swapped_and_resaved(album):
    photo(2).save(album.images / "b.jpg")
    photo(1).save(album.images / "c.jpg")
    album("init")
    assert album.state().files == {"a.png": 1, "b.jpg": 3, "c.jpg": 2}


def test_another_picture_is_a_new_item_and_old_rows_say_so(album):
    rows = [(album.state().id(item), LABELS[path]) for path, item in album.state().files.items()]
    marked(photo(1)).save(album.images / "b.jpg", quality=95)
    (album.images / "a.png").unlink()
    photo(7).save(album.images / "a.jpg")
    album("init")
    assert album.state().pool == [4, 5] and replaced(album) == {4: 1, 5: 2}
    photo(8).save(album.images / "b.jpg")
    album("init")
    assert replaced(album)[6] == 2
    assert "2 rows are about pictures whose files have changed" in album.say(rows) and album.state().pool == [4, 6]
    assert "1 labels went by their paths" in album("add", album.write([("path", "label"), ("b.jpg", "green")]))


def test_a_file_that_changes_during_a_scan_takes_no_other_pictures_label(album, monkeypatch):
    scan = setup.scan

    def scan_after_a_change(*arguments):
        photo(0).save(album.images / "new.png")
        return scan(*arguments)

    photo(7).save(album.images / "new.png")
    with monkeypatch.context() as patch:
        patch.setattr(setup, "scan", scan_after_a_change)
        assert "new.png changed while" in album("init")
    photo(7).save(album.images / "new.png")
    album("init")
    assert album.state().files["new.png"] == 4


def test_small_changes_do_not_add_up(album):
    items = []
    for step in (2, 4, 6):
        Image.fromarray(np.array(photo(0)) + step).save(album.images / "a.png")
        album("init")
        items.append(album.state().files["a.png"])
    assert items[0] == 1 and items[-1] != 1


def test_without_a_sketch_a_changed_file_is_asked_about(album):
    with open_project(album.project) as project:
        project.store.drop_sketch(2)
    photo(1).save(album.images / "b.jpg", quality=90)
    album("init")
    assert replaced(album) == {4: 2}


def test_damaged_sketches_are_made_again(album):
    with closing(sqlite3.connect(album.project / "project.sqlite")) as store, store:
        store.execute("UPDATE sketches SET side = 1")
    assert "embedded again" in album("init")
    photo(1).save(album.images / "b.jpg")
    assert "1 resaved" in album("init")


def test_dark_flat_and_later_pictures_are_not_the_same():
    def dark(seed):
        return photo(seed).point(lambda level: level // 14)

    pairs = [
        (identity(dark(0), kind="PNG"), identity(dark(1), kind="PNG")),
        (identity(Image.new("L", (9, 9), 7)), identity(Image.new("L", (9, 9), 8))),
        (identity(photo(0), exif=exif()), identity(photo(0), exif=exif(taken="2020:01:01 10:00:01"), quality=90)),
    ]
    assert all(difference(old.sketch, new.sketch) > 1 for old, new in pairs)


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_a_large_jpeg_is_known_at_any_size_and_when_turned_upright(orientation):
    stored = photo(0, (1025, 1029)).point(lambda level: 255 * (level > 115))
    first = identity(stored, 32, exif=exif(orientation))
    assert first.pixels == identity(stored, 1024, exif=exif(orientation, "2021"), dpi=(9, 9)).pixels
    assert first.pixels != identity(stored, 32, exif=exif(2)).pixels
    upright = stored.rotate({1: 0, 3: 180, 6: 270, 8: 90}[orientation], expand=True)
    assert difference(first.sketch, identity(upright, kind="BMP").sketch) <= 1


def test_pictures_that_differ_only_in_detail_are_apart_at_any_size(album):
    pixels = np.full((256, 256), 128, np.uint8)
    for name in ("plain.png", "speck.png"):
        Image.fromarray(pixels).save(album.images / name)
        pixels[9, 9] += 1
    assert "5 distinct images in 5 files" in album("init")


def test_an_init_stops_when_another_changes_the_settings(album, backbone, monkeypatch):
    embed = Backbone.embed

    def overtaken(self, images):
        monkeypatch.undo()
        album("init", "--image-size", 64)
        with open_project(album.project) as project:
            project.store.drop_vector(1)  # it has yet to embed this one
        return embed(self, images)

    monkeypatch.setattr(Backbone, "embed", overtaken)
    with pytest.raises(InputError, match="Another cpal init"):
        album("init", "--image-size", 48)
    with open_project(album.project) as project, pytest.raises(InputError, match="not embedded"):
        stored_features(project, [1])


def test_paths_keep_their_place_by_arrival(album):
    for seed, names in enumerate([["z.png", "0.png"], ["1.png", "b.jpg"]]):
        for name in names:
            photo(10 + seed).save(album.images / name)
        (album.images / "broken.png").touch()
        album("init")
    with open_project(album.project) as project:
        assert project.store.paths_by_arrival() == [*LABELS, "0.png", "z.png", "1.png"]
