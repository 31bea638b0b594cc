import json
from dataclasses import replace

import pytest

from cpal.errors import InputError
from cpal.labelling.image_urls import UrlMatcher
from cpal.labelling.label_files import read_rows
from cpal.labelling.session import Session

each_export = pytest.mark.parametrize("kind", ["json", "min", "csv"])


def export(desk, kind, tasks, name="export", control="label"):
    """Each task is its data, its label, and the day on which that was last changed."""
    full = []
    flat = []
    for number, (data, label, day) in enumerate(tasks, 1):
        times = {"created_at": f"2026-01-01T00:00:0{number}Z", "updated_at": f"2026-01-0{day}T01:00:00Z"}
        result = [{"from_name": control, "value": {"choices": [label]}}]
        annotation = {"completed_by": 1, "result": result, "was_cancelled": label == "?", **times}
        full.append({"id": number, "data": data, "annotations": [annotation]})
        flat.append({"id": number, "annotation_id": number, "annotator": 1, **data, control: label, **times})
    if kind == "csv":
        return desk.write([flat[0], *(record.values() for record in flat)], name)
    (desk.root / name).write_text(json.dumps(full if kind == "json" else flat))
    return desk.root / name


@each_export
@pytest.mark.parametrize("key, control", [("image", "choice"), ("photo", "colour")])
def test_an_earlier_projects_export(desk, kind, key, control):
    urls = {"/data/local-files/?d=images/red%5F000.png": "red", "/data/upload/3/0a1b2c3d-green_001.png": "green"}
    desk("add", export(desk, kind, [({key: url}, label, 1) for url, label in urls.items()], control=control))
    state = desk.state()
    assert state.labels == {state.files["red_000.png"]: 1, state.files["green_001.png"]: 2}


@pytest.mark.parametrize(
    "url, expected",
    [
        ("/data/local-files/?d=train/a/1.png", ["a/1.png"]),
        ("http://localhost:8080/data/local-files/?d=elsewhere%5Ctrain%5Cb%5C1.png", ["b/1.png"]),
        ("/data/local-files/?d=train/caf%C3%A9%20(1)%2B.png", ["café (1)+.png"]),
        ("s3://bucket/train/2.png?signature=x", ["2.png"]),
        ("/data/local-files/?d=test/2.png", []),
        ("/data/upload/1/0a1b2c3d-caf%C3%A9_1.png", ["café (1)+.png"]),
        ("upload/1/0a1b2c3d-2.png", ["2.png"]),
        ("upload/2.png", []),
        ("/data/upload/1/0a1b2c3d-1.png", ["a/1.png", "b/1.png"]),
    ],
)
def test_the_files_of_a_url(url, expected):
    assert UrlMatcher(["a/1.png", "b/1.png", "2.png", "café (1)+.png"], ["/srv/train/"]).paths(url) == expected


def test_two_controls_are_not_guessed_between(desk):
    with pytest.raises(InputError, match="may be in camera or colour"):
        desk("add", export(desk, "csv", [({"image": "red_000.png", "camera": "red"}, "blue", 1)], control="colour"))


@each_export
def test_a_later_export_continues_the_earlier_one(desk, kind):
    one, two, three = [{"cpal_id": desk.state().id(item)} for item in (1, 2, 3)]
    desk("add", export(desk, kind, [(one, "red", 1), (two, "red", 1), (three, "?", 1)], "first"))
    desk.say([(three["cpal_id"], "green")])
    desk("add", export(desk, kind, [(one, "red", 1), (two, "blue", 2), (three, "?", 1)], "second"))
    desk("add", export(desk, kind, [(one, "red", 1), (two, "red", 1)], "first again"))
    assert desk.state().labels == {1: 1, 2: 3, 3: 2}


def test_tasks_carry_their_score_and_batch_and_every_export_brings_that_back(desk):
    with Session(desk.project) as session:
        batch = replace(session.next_batch(2).batch, suggestions={1: 1, 2: 1}, confidences={1: 0.75}, repeats={1})
        [folder] = session.write_batch(batch)
    tasks = json.loads((folder / "label-studio.json").read_text())
    assert [task["predictions"][0].get("score") for task in tasks] == [0.75, None]
    for kind in ("json", "min", "csv"):
        rows = read_rows(export(desk, kind, [(task["data"], "red", 1) for task in tasks]))
        assert [row.batch for row in rows] == ["1", "1"]
