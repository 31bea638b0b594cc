import numpy as np
import pytest
from PIL import Image

import cpal
from cpal.errors import InputError
from cpal.saved import caveats
from tests.labelling.conftest import COLOURS, Desk


def test_an_exported_model_predicts_as_the_project_does(desk):
    desk("init", "--calibrate", 20)
    for _ in range(2):
        desk("next", "--size", 20)
        rows = desk.rows()
        desk.answer(rows[1:])
        desk.say([(rows[0]["id"], "?")])
    path = desk.root / "model.pt"
    for _ in range(2):  # its own earlier file is replaced
        assert "It has prediction sets" in desk.export("--model", path)[0]

    desk("predict", desk.images, desk.root / "new.csv", "--epsilon", 0.2)
    predicted = desk.read(desk.root / "new.csv")[::10]
    files = [desk.images / row["path"] for row in predicted]
    model = cpal.load_model(path)
    assert model.guaranteed and model.predict(files) == [row["label"] for row in predicted]
    assert ["|".join(each) for each in model.prediction_sets(files, 0.2)] == [row["set"] for row in predicted]
    assert list(predicted[0]) == ["path", "label", "source", "set", "confidence"]
    confidences = [float(row["confidence"]) for row in predicted]
    assert confidences == pytest.approx(model.outputs(files).amax(1).tolist(), abs=0.01)


def label_by_path(desk, paths):
    desk("add", desk.write([("path", "label"), *((path, desk.truth({"path": path})) for path in paths)]))


def saved(desk):
    """What the export says, and its model."""
    words, _ = desk.export("--model", desk.root / "model.pt")
    return words, cpal.load_model(desk.root / "model.pt")


@pytest.fixture
def bursts(tmp_path, backbone):
    """Thirty scenes of four frames."""
    desk = Desk(tmp_path)
    rng = np.random.default_rng(0)
    for scene in range(30):
        first = desk.images / f"{COLOURS[scene % 3]}_{scene:02}_0.png"
        desk.paint(first, COLOURS[scene % 3], scene)
        pixels = np.array(Image.open(first))
        for frame in (1, 2, 3):
            noise = rng.integers(3, size=pixels.shape, dtype=np.uint8)
            Image.fromarray(pixels + noise).save(first.with_stem(f"{first.stem[:-1]}{frame}"))
    options = ["--backbone", backbone, "--image-size", 32, "--seed", 0]
    desk("init", "--images", desk.images, "--classes", ",".join(COLOURS), *options)
    return desk


def test_the_model_sees_no_frame_of_a_calibration_scene(bursts):
    label_by_path(bursts, bursts.state().files)
    bursts("init", "--calibrate", 10)
    state = bursts.state()
    scenes = {state.paths[item][:-6] for item in state.calibration}
    words, model = saved(bursts)
    assert f"leaves out {4 * len(scenes) - 10} images" in words and model.guaranteed
    regression = model.model.regressions[0]
    assert len(regression.labelled_points) == 120 - 4 * len(scenes)


def test_there_is_no_guarantee_if_those_scenes_hold_all_labels(bursts):
    bursts("init", "--calibrate", 10)
    state = bursts.state()
    scenes = {state.paths[item][:-6] for item in state.calibration}
    label_by_path(bursts, [path for path in state.files if path[:-6] in scenes])
    words, model = saved(bursts)
    assert "fewer than two classes" in words and model.caveat == caveats.SHARED_SCENES


def test_a_sample_after_the_first_batches_gives_measured_sets(desk, ids):
    desk.answer()
    label_by_path(desk, list(desk.state().files)[::2])
    before = desk.state()
    assert "is not guaranteed" in desk("init", "--calibrate", 20)
    after = desk.state()
    assert after.labels == before.labels and after.training.keys() == before.labels.keys() - set(after.calibration)
    assert 0 < after.calibration_progress.waiting < 20
    desk("next")
    desk.answer()
    desk.paint(desk.root / "new" / "red.png", "red", 999)
    assert caveats.LATE_SAMPLE in desk("predict", desk.root / "new", desk.root / "new.csv")
    _, model = saved(desk)
    assert not model.guaranteed and model.caveat == caveats.LATE_SAMPLE


def test_a_sample_is_late_once_a_batch_is_drawn(desk, ids):
    assert "is not guaranteed" in desk("init", "--calibrate", 20)


def test_a_sample_that_nobody_could_label_gives_full_sets(desk):
    desk("init", "--calibrate", 10)
    state = desk.state()
    label_by_path(desk, list(state.files)[::10])
    desk.say([(state.id(item), "?") for item in state.calibration], "--resolve")
    desk.paint(desk.root / "new" / "red.png", "red", 999)
    desk("predict", desk.root / "new", desk.root / "new.csv")
    [row] = desk.read(desk.root / "new.csv")
    assert set(row["set"].split("|")) == set(COLOURS)


def test_a_model_that_cannot_be_written_stops_the_export_at_once(desk, ids):
    with pytest.raises(InputError, match="labels of two classes"):
        desk.export("--model", desk.root / "model.pt")
    desk.answer()
    (desk.root / "model.pt").write_text("somebody's work")
    for name, message in [("model.pt", "holds something else"), ("out.csv", "a file of its own")]:
        with pytest.raises(InputError, match=message):
            desk.export("--model", desk.root / name)
    assert not (desk.root / "out.csv").exists()
