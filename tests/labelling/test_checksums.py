import random
import sqlite3
from contextlib import closing

import pytest

from cpal.errors import CpalError
from cpal.labelling.project import open_project
from cpal.labelling.recording import Answer
from cpal.labelling.session import Session

PAGE = 4096


def outside(desk, script):
    """Run statements as another program would."""
    with closing(sqlite3.connect(desk.project / "project.sqlite")) as store:
        store.executescript(script)


def everything(desk):
    with open_project(desk.project) as project:
        tables = project.store._rows("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")
        return {table: project.store._rows(f"SELECT * FROM {table}") for (table,) in tables}


def place_of(desk, name):
    """Where the first page of a table or an index starts."""
    with open_project(desk.project) as project:
        [(page,)] = project.store._rows("SELECT rootpage FROM sqlite_master WHERE name = ?", name)
    return (page - 1) * PAGE


def overwrite(desk, place, content):
    with (desk.project / "project.sqlite").open("r+b") as file:
        file.seek(place)
        file.write(content)


def test_damage_anywhere_is_harmless_or_named(desk, ids):
    desk.answer()
    desk("audit", "--size", 5)
    path = desk.project / "project.sqlite"
    expected = everything(desk)
    sound = path.read_bytes()
    rng = random.Random(0)
    places = [*range(16, 64, 3), *rng.sample(range(PAGE), 20), *rng.sample(range(len(sound)), 80)]
    damages = [(place, bytes([sound[place] ^ 1 << rng.randrange(8)])) for place in places]
    damages += [(place, bytes(1024)) for place in rng.sample(range(len(sound) - 1024), 40)]
    for place, content in damages:
        overwrite(desk, place, content)
        try:
            assert everything(desk) == expected
        except CpalError as error:
            assert "from a copy" in str(error) or "Embed the images again" in str(error)
        path.write_bytes(sound)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE answers SET class = class % 3 + 1 WHERE id = 1",
        "DELETE FROM answers WHERE id = 6",
        "UPDATE files SET item = 3 - item WHERE item < 3",
        "UPDATE questions SET batch = 2 WHERE position = 0",
        "PRAGMA user_version = 1",
        "PRAGMA user_version = 0",
        "ALTER TABLE answers RENAME COLUMN source TO sauce",
    ],
)
def test_a_change_that_sqlite_accepts_is_refused(desk, ids, change):
    desk.answer()
    outside(desk, change)
    for command in ("status", "init"):
        with pytest.raises(CpalError, match=r"damaged\. Restore"):
            desk(command)


def test_a_damaged_index_cannot_give_a_file_another_item(desk):
    start = place_of(desk, "sqlite_autoindex_files_1")
    content = (desk.project / "project.sqlite").read_bytes()
    overwrite(desk, content.rindex(b".png", start, start + PAGE) - 3, b"999")
    with pytest.raises(CpalError, match="files is damaged"):
        desk("status")


def test_a_write_does_not_make_damage_right(desk):
    with open_project(desk.project) as project:
        project.store._db.verify("files")
        outside(desk, "UPDATE files SET item = 2 WHERE item = 1")
        project.store._rows("UPDATE files SET stamp = ''")
    with pytest.raises(CpalError, match="files is damaged"):
        desk("status")


@pytest.mark.parametrize("damage", ["a value", "a page", "a link to the labels"])
def test_damaged_features_are_embedded_again(desk, ids, damage):
    desk.answer()
    before = everything(desk)
    root = place_of(desk, "features")
    if damage == "a value":
        path = desk.project / "project.sqlite"
        vector = before["features"][7][1]
        path.write_bytes(path.read_bytes().replace(vector, b"\1\2" + vector[2:]))  # unused space may hold a copy
    elif damage == "a page":
        overwrite(desk, root, bytes(PAGE))
    else:
        overwrite(desk, root + 8, (place_of(desk, "answers") // PAGE + 1).to_bytes(4))
    assert "6 labelled" in desk("status")
    with pytest.raises(CpalError, match="Embed the images again: cpal init"):
        desk("next")
    assert "embedded again" in desk("init") and "Batch 002" in desk("next")
    assert everything(desk)["answers"] == before["answers"] and len(everything(desk)["features"]) == 300
    with open_project(desk.project) as project:
        assert project.store._rows("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("repaired_by", ["itself", "another"])
def test_an_open_session_goes_on_after_a_repair(desk, repaired_by):
    with Session(desk.project) as session:
        session.next_batch(3)
        outside(desk, "DELETE FROM features WHERE item = 1")
        if repaired_by == "itself":
            assert session.scan().features_were_damaged
        else:
            assert "embedded again" in desk("init")
        session.record([Answer(1, 1)])
        assert session.next_batch(3, new=True).is_new
    assert len(everything(desk)["features"]) == 300 and len(desk.labels()) == 1


def test_a_damaged_list_of_unused_pages_costs_no_label(desk, ids):
    desk.answer()
    with open_project(desk.project) as project:
        project.store._db.executemany("INSERT INTO outputs VALUES (?)", [(f"{i:064}",) for i in range(200)])
        project.store._rows("DELETE FROM outputs")
    labels = desk.labels()
    first_unused = int.from_bytes((desk.project / "project.sqlite").read_bytes()[32:36])
    overwrite(desk, (first_unused - 1) * PAGE + 8, (place_of(desk, "classes") // PAGE + 1).to_bytes(4))
    every = [(desk.state().id(item), "?") for item in desk.state().pool]
    with pytest.raises(CpalError, match="Try `cpal init"):
        desk.say(every)
    desk("init")
    assert "294 can't tell" in desk.say(every) and desk.labels() == labels
