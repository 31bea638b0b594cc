import shutil

import pytest

from cpal.errors import InputError
from tests.labelling.conftest import Desk


@pytest.fixture
def start(tmp_path, backbone):
    """Makes a project of files with these paths. Those with one name are copies."""

    def start(*paths):
        desk = Desk(tmp_path)
        for path in paths:
            desk.paint(desk.images / path, "red", int(path[-5]))
        words = desk(
            "init", "--images", desk.images, "--labels-from-folders", "--backbone", backbone, "--image-size", 32
        )
        return desk, words

    return start


def labels(desk):
    state = desk.state()
    return {path: state.classes.names.get(state.labels.get(item)) for path, item in state.files.items()}


def again(desk):
    return desk("init", "--labels-from-folders")


def test_each_first_folder_is_a_class(start):
    expected = {"cat/deep/1.png": "cat", "a%2Fb/2.png": "a/b", "5%20/3.png": "5%20", "%3F/4.png": None, "5.png": None}
    desk, words = start(*expected)
    assert labels(desk) == expected
    assert "3 new" in words and "1 files lie in no folder" in words and "'%3F' cannot name a class" in words


@pytest.mark.parametrize(
    "paths, message",
    [
        (["Cat/1.png", "cat/2.png"], "one class"),
        (["all/cat/1.png", "all/dog/2.png"], "only one class"),
        (["1.png", "2.png"], "has none"),
    ],
)
def test_folders_that_make_no_classes_leave_no_project(start, tmp_path, paths, message):
    with pytest.raises(InputError, match=message):
        start(*paths)
    assert not (tmp_path / "project").exists()


def test_copies_in_two_folders_conflict_until_one_goes(start):
    desk, words = start("cat/1.png", "dog/1.png", "dog/2.png")
    assert "1 in conflict" in words and desk.state().conflicts == {1}
    (desk.images / "cat/1.png").unlink()
    again(desk)
    assert labels(desk) == {"dog/1.png": "dog", "dog/2.png": "dog"}


def test_a_move_corrects_and_a_correction_stays(start):
    desk, _ = start("cat/1.png", "cat/2.png", "cat/3.png", "dog/4.png")
    desk("add", desk.write([("path", "label"), ("cat/1.png", "dog")]))
    desk("rename", "dog", "hound")
    for source, target, label in [("cat", "dog", "hound"), ("dog", "cat", "cat")]:
        shutil.move(desk.images / source / "2.png", desk.images / target)
        desk("init")
        words = again(desk)
        assert "0 new, 1 corrected" in words and "1 images keep the answer" in words
        assert labels(desk) == {
            "cat/1.png": "hound",
            f"{target}/2.png": label,
            "cat/3.png": "cat",
            "dog/4.png": "hound",
        }
    (desk.images / "cat").rename(desk.images / "puss")
    again(desk)
    assert labels(desk) == {"puss/1.png": "hound", "puss/2.png": "puss", "puss/3.png": "puss", "dog/4.png": "hound"}


def test_a_folder_does_not_overwrite_an_earlier_answer(start):
    desk, _ = start("cat/1.png", "dog/2.png", "3.png")
    desk("add", desk.write([("path", "label"), ("3.png", "dog")]))
    shutil.move(desk.images / "3.png", desk.images / "cat")
    assert "1 in conflict" in again(desk)
