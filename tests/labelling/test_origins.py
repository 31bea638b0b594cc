"""Which rows of a file are news, and whose they are."""

import shutil
from dataclasses import replace

import pytest

from cpal.labelling import importing
from cpal.labelling.recording import Answer
from cpal.labelling.session import Session

NAMES = {"r": "red", "g": "green", "b": "blue", "?": "?", "-": ""}


@pytest.fixture
def add(desk):
    """Add a file with a label for each of the first items, given by its initial."""
    state = desk.state()

    def add(name, initials, *options, mark=""):
        rows = [(state.id(item), NAMES[initial], mark) for item, initial in enumerate(initials, 1)]
        return desk("add", desk.write([("id", "label", "cpal_sheet"), *rows], name), *options)

    return add


def initials(desk):
    """That of each item's class, or ! for a conflict."""
    state = desk.state()
    shown = {item: state.classes.names[label][0] for item, label in state.labels.items()}
    shown |= dict.fromkeys(state.conflicts, "!")
    return "".join(shown.get(item, "-") for item in range(1, max(state.answers) + 1))


@pytest.mark.parametrize(
    "files, expected",
    [
        pytest.param("a:rr a:br a:rr", "rr", id="one file goes back"),
        pytest.param("a:rr b:b c:r", "rr", id="a new file goes back"),
        pytest.param("a:r b:b c:r", "r", id="a new file of one row goes back"),
        pytest.param("a:rr b:b a:rg", "bg", id="an unchanged row undoes nothing"),
        pytest.param("a:rr b:b copy:rr", "br", id="a copy undoes nothing"),
        pytest.param("a:rr b:b copy:rrg", "brg", id="nor does a copy that was filled in further"),
        pytest.param("a:rrr b:rbr", "r!r", id="a second person"),
        pytest.param("a:rrr b:rbr b:rbr a:rrr copy:rbr", "r!r", id="both again"),
        pytest.param("a:rrr b:rbr b:rrr", "rrr", id="the second gives in"),
        pytest.param("a:rrr b:rbr a:rbr", "rbr", id="the first gives in"),
        pytest.param("a:rr b:rr b:rb", "r!", id="the second agrees at first"),
        pytest.param("a:rr b:r?", "rr", id="the second cannot tell"),
        pytest.param("a:?? b:?r c:-b", "-b", id="skipped images are asked again"),
    ],
)
def test_files_without_names(desk, add, files, expected):
    for file in files.split():
        add(*file.split(":"))
    assert initials(desk) == expected


def test_a_correction_names_what_it_replaced_and_how_to_keep_both(desk, add):
    add("né.csv", "rrrrrrr")
    words = add("b.csv", "bbbbbbb")
    earlier = desk.root / "né.csv"
    assert f"Replaced for {desk.state().paths[1]}: red from {earlier}, by blue." in words and "2 more" in words
    assert f"'{earlier}' --by NAME" in words
    assert "7 in conflict" in desk("add", earlier, "--by", "NAME")


def test_a_second_person_can_be_declared_a_correction(desk, add):
    add("a.csv", "rr")
    assert "b.csv --resolve" in add("b.csv", "rb")
    assert "1 corrected" in add("b.csv", "rb", "--resolve")
    assert "1 outdated" in add("a.csv", "rr") and initials(desk) == "rb"


def test_a_renamed_file_undoes_nothing(desk, add):
    add("a.csv", "r")
    add("b.csv", "b")
    assert "1 outdated" in desk("add", (desk.root / "a.csv").rename(desk.root / "old.csv"))


def test_a_file_in_the_project_moves_with_it(desk, add):
    add("project/a.csv", "rr")
    desk.project = desk.project.rename(desk.root / "moved")
    add("moved/a.csv", "rb")
    assert initials(desk) == "rb"


def test_a_sheet_is_one_origin_under_any_name(desk, add):
    for save, labels in [(1, "rr"), (9, "rb"), (10, "rr"), (2, "rg")]:
        add(f"{save}.csv", labels, mark=f"abcdefghijkl-{save}-0")
    assert initials(desk) == "rr"
    add("other.csv", "rb", mark="bbbbbbbbbbbb-1-0")
    assert initials(desk) == "r!"


def test_only_the_edited_rows_of_an_export_are_news(desk, add):
    add("a.csv", "rrr")
    add("a.csv", "brr")
    rows = desk.export()[1]
    shutil.copy(desk.root / "out.csv", desk.root / "copy.csv")
    add("a.csv", "bgr")
    assert "1 outdated" in desk("add", desk.root / "copy.csv")
    edited = [row | {"label": "red"} if row["label"] == "blue" else row for row in rows]
    desk("add", desk.write([rows[0], *(row.values() for row in edited)], "out.csv"))
    assert initials(desk) == "rgr"


def test_a_file_that_format_1_knew_by_name(desk, add):
    with Session(desk.project) as session:
        session.record([Answer(1, 1), Answer(2, 1), Answer(3, 1)], source="a.csv")
        session.record([Answer(1, 3)], source="b.csv")
    add("a.csv", "rgr")
    assert initials(desk) == "bgr"


def test_answers_as_data_can_go_back(desk):
    with Session(desk.project) as session:
        assert [session.record([Answer(1, label)]).corrected for label in (1, 2, 1, 1)] == [0, 1, 1, 0]


def test_answers_know_their_batch_and_whether_they_were_blind(desk, monkeypatch):
    def answers_in(*rows):
        desk("add", desk.write(rows))
        return given.pop()

    given = []
    record = importing.record_and_judge
    monkeypatch.setattr(importing, "record_and_judge", lambda *a, **named: given.append(a[1]) or record(*a, **named))
    with Session(desk.project) as session:
        session._project.store.add_batch("query", {1: None, 2: None})
        session._project.store.add_batch("query", {1: None, 3: None})
        session.write_batch(replace(session.state().latest_batch, repeats={1}))
    one, two, three = map(desk.state().id, (1, 2, 3))
    assert [list(row.values())[2:] for row in desk.rows()] == [["", "2"]] * 2
    plain = ("id", "label")
    numbered = ("id", "label", "batch")
    assert answers_in(plain, (one, "red"), (two, "")) == [Answer(1, 1)]
    assert answers_in(plain, (one, "red"), (three, "")) == [Answer(1, 1, batch=2)]
    assert answers_in(numbered, (one, "blue", "2.0"), (one, "red", 1)) == [Answer(1, 1, "", 1), Answer(1, 3, "", 2)]
    assert answers_in(plain, (one, "red"), numbered, (one, "green", 2)) == [Answer(1, 1), Answer(1, 2, batch=2)]
    assert answers_in(numbered, (two, "red", 2)) == [Answer(2, 1)]
    assert answers_in(("id", "label", "suggestions"), (two, "red")) == [Answer(2, 1, blind=False)]
    assert initials(desk) == "gr"
