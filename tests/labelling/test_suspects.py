import pytest

from cpal.errors import InputError
from cpal.labelling.session import Session

WRONG = {"red_003.png": "blue", "green_010.png": "red"}


@pytest.fixture
def labelled(desk):
    paths = [path for path in desk.state().files if int(path[-7:-4]) < 60]
    rows = [(path, WRONG.get(path, desk.truth({"path": path}))) for path in paths]
    desk("add", desk.write([("path", "label"), *rows], "first.csv"), "--by", "ann")
    return desk


def test_suspects_come_first_and_their_answers_replace_anyones(labelled):
    assert "(suspects): 4 images" in labelled("next", "--suspects", "--size", 4)
    rows = labelled.rows()
    assert {row["path"] for row in rows[:2]} == WRONG.keys()
    labelled("add", labelled.root / "first.csv", "--by", "ann")  # no reply to that batch
    assert "2 corrected" in labelled.answer(rows)
    assert not labelled.state().conflicts
    assert all(labelled.labels()[row["id"]] == labelled.truth(row) for row in rows)
    with Session(labelled.project) as session:
        last = {session.state().id(suspect.item) for suspect in session.suspects()[-4:]}
    assert last == {row["id"] for row in rows}
    other = "green" if labelled.truth(rows[0]) == "red" else "red"
    assert "1 in conflict" in labelled.say([(rows[0]["id"], other)], "--by", "bob")


def test_a_review_covers_only_the_label_that_it_gave(labelled):
    labelled("next", "--suspects", "--size", 2)
    first, _ = labelled.rows()
    labelled.answer()
    labelled.say([(first["id"], WRONG[first["path"]])], "--resolve")
    labelled("next", "--suspects", "--size", 1)
    assert [row["id"] for row in labelled.rows()] == [first["id"]]


def test_a_repeated_file_or_an_export_is_no_reply(desk):
    rows = [(path, WRONG.get(path, desk.truth({"path": path}))) for path in desk.state().files]
    desk("add", desk.write([("path", "label"), *rows], "first.csv"))
    desk("next", "--suspects", "--size", 300)
    desk.export()
    for name in ("first.csv", "out.csv"):
        assert "0 new, 300 already known" in desk("add", desk.root / name)


def test_an_earlier_save_does_not_undo_a_reply(labelled):
    labelled("next", "--suspects", "--size", 2)
    first, second = (row["id"] for row in labelled.rows())
    number = int(labelled.batch().name)

    def add_save(save, label):
        rows = [(each, label, f"abcdefghijkl-{save}-0", number) for each in (first, second)]
        return labelled("add", labelled.write([("id", "label", "cpal_sheet", "batch"), *rows], f"{save}.csv"))

    add_save(2, "green")
    assert "2 outdated" in add_save(1, "blue")
    assert labelled.labels()[first] == labelled.labels()[second] == "green"


def test_suspects_need_labels(desk):
    with pytest.raises(InputError, match="labels of two classes"):
        desk("next", "--suspects")
