import imagecodecs
import numpy as np

from cpal.labelling.project import open_project


def write_deep(path, top, seed):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(imagecodecs.png_encode(np.random.default_rng(seed).integers(top, size=(32, 32, 3), dtype="u2")))


def features(desk):
    with open_project(desk.project) as project:
        return dict(project.rows("SELECT path, vector FROM files JOIN features USING (item)"))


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
