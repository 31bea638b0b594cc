import imagecodecs
import numpy as np
from PIL import Image

from cpal.labelling.project import open_project


def write_deep(path, top, seed):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(imagecodecs.png_encode(np.random.default_rng(seed).integers(top, size=(32, 32, 3), dtype="u2")))


def features(desk):
    with open_project(desk.project) as project:
        return dict(project.store._rows("SELECT path, vector FROM files JOIN features USING (item)"))


def test_a_file_of_another_depth_is_named_and_does_no_lasting_harm(desk):
    for seed in range(3):
        write_deep(desk.images / f"twelve_{seed}.png", 4096, seed)
    assert "nearly black" not in desk("init")
    before = features(desk)

    write_deep(desk.images / "sixteen.png", 65536, 3)
    assert "3 image(s) of 16 bits or floats come out nearly black: twelve_0.png" in desk("init")
    (desk.images / "sixteen.png").unlink()
    assert "nearly black" not in desk("init") and features(desk) == before

    desk("next", "--size", 6)
    desk.say([(row["id"], ["red", "blue"][i % 2]) for i, row in enumerate(desk.rows())])
    write_deep(desk.root / "new" / "sixteen.png", 65536, 3)
    assert "mostly white: sixteen.png" in desk("predict", desk.root / "new", desk.root / "new.csv")


def test_a_far_negative_value_is_named_until_its_file_goes(desk):
    scan = np.random.default_rng(0).random((32, 32), dtype="f4")
    Image.fromarray(scan).save(desk.images / "scan.tif")
    desk("init")
    before = features(desk)
    Image.fromarray(np.where(scan < 0.2, np.float32(-9999), scan)).save(desk.images / "holes.tif")
    for _ in ("embedded now", "embedded before"):
        assert "mostly white: scan.tif" in desk("init")
    (desk.images / "holes.tif").unlink()
    assert "mostly white" not in desk("init") and features(desk) == before
