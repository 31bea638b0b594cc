import shutil

import pytest

from cpal.errors import InputError
from cpal.labelling.classes import MAX_CLASSES
from cpal.labelling.session import Session


def table(desk, name, *labels, mark=""):
    """A file with a label for each of the first items."""
    state = desk.state()
    rows = [(state.id(item), label, mark) for item, label in enumerate(labels, 1)]
    return desk.write([("id", "label", "cpal_sheet"), *rows], name)


def labels(desk):
    return [label for _, label in sorted(desk.labels().items())]


def swap(desk):
    for old, new in [("red", "spare"), ("blue", "red"), ("spare", "blue")]:
        assert desk("rename", old, new) == f"Renamed {old} to {new}.\n"


def test_a_former_name_becomes_a_class_of_its_own(desk):
    old = table(desk, "old.csv", "red")
    desk("add", old)
    desk("rename", "red", "crimson")
    assert "New classes" not in desk("add", old, "--new-classes")
    assert "New classes: red" in desk("add", table(desk, "new.csv", "", "red"), "--new-classes")
    assert desk.state().classes.names == {1: "crimson", 2: "green", 3: "blue", 5: "red"}
    desk("add", shutil.copy(old, desk.root / "copy.csv"))
    desk("add", table(desk, "old.csv", "red", "", "red"))
    assert labels(desk) == ["crimson", "red", "red"]


def test_a_former_name_is_never_read_silently(desk):
    desk("rename", "red", "crimson")
    file = table(desk, "a.csv", "red")
    assert "red was read as crimson" in desk("add", file)
    desk("add", file, "--new-classes", "--names", "current")
    assert labels(desk) == ["red"]


def test_after_a_swap_a_file_means_the_names_of_its_time(desk):
    before = table(desk, "before.csv", "red", "blue")
    swap(desk)
    assert desk.state().classes.names == {1: "blue", 2: "green", 3: "red"}
    assert "--names current" in desk("add", before)
    after = table(desk, "after.csv", "", "", "red")
    assert "--names former" in desk("add", after) and labels(desk) == ["blue", "red", "red"]
    desk("add", after, "--names", "former")
    assert "1 already known" in desk("add", after) and labels(desk) == ["blue", "red", "blue"]


def test_a_sheet_means_the_names_that_it_showed(desk):
    swap(desk)
    desk("add", table(desk, "old.csv", "red", mark="abcdefghijkl-1-0"))
    new = table(desk, "new.csv", "", "red", mark=f"bbbbbbbbbbbb-1-{desk.state().classes.last_renamed}")
    assert "was read as" not in desk("add", new) and labels(desk) == ["blue", "red"]


def test_a_name_in_use_says_how_to_swap(desk):
    with pytest.raises(InputError, match="To swap"):
        desk("rename", "red", "blue")


def test_former_names_do_not_count_towards_the_limit(desk):
    with Session(desk.project) as session:
        session.add_classes(f"kind {number}" for number in range(MAX_CLASSES - 3))
        session.rename("red", "crimson")
        assert session.add_classes(["crimson"]) == []
        with pytest.raises(InputError, match="at most"):
            session.add_classes(["red"])
