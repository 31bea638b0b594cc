import pytest

import cpal
from cpal.errors import InputError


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


def test_a_model_that_cannot_be_written_stops_the_export_at_once(desk, ids):
    with pytest.raises(InputError, match="labels of two classes"):
        desk.export("--model", desk.root / "model.pt")
    desk.answer()
    (desk.root / "model.pt").write_text("somebody's work")
    for name, message in [("model.pt", "holds something else"), ("out.csv", "a file of its own")]:
        with pytest.raises(InputError, match=message):
            desk.export("--model", desk.root / name)
    assert not (desk.root / "out.csv").exists()
