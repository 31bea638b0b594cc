import json
import resource
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from cpal.errors import InputError

EXPORTS = Path(__file__).parent / "label_studio"


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("id,path,label\r\n{0},x,Café\r\n{1},y,?\r\n{2},z,\r\n", "utf-8-sig"),
        ("sep=;\nID;Path;Label\n{0};x;CAFÉ\n;;\n{1};y; ? \n", "cp1252"),
        ("label\tid\ncafé\t{0}\n\n?\t{1}", "utf-16"),
        ('Batch 1, by me\r\r,id,label,note\r,{0},cafe\u0301,"a, b"\r,id,label,note\r,{1},?\r', "utf-8"),
    ],
)
def test_any_spreadsheets_csv(desk, ids, text, encoding):
    desk("init", "--classes", "café")
    (desk.root / "a.csv").write_bytes(text.format(*ids).encode(encoding))
    assert "1 new, 1 can't tell" in desk("add", desk.root / "a.csv") and desk.labels() == {ids[0]: "café"}


def test_a_note_below_the_table_is_no_blank_answer(desk, ids):
    assert "1 new, 1 blank." in desk.say([(ids[0], "red"), (ids[1], ""), ("Total", "")])


def test_a_workbook_with_numbers(desk, ids):
    desk("init", "--classes", "1,02")
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [["Batch 1"], [], ["id", "label"], [ids[0].upper(), 1], [ids[1], 2.0], [ids[2], "Red"], [ids[3]]]:
        sheet.append(row)
    book.save(desk.root / "a.xlsx")
    desk("add", desk.root / "a.xlsx")
    assert desk.labels() == {ids[0]: "1", ids[1]: "02", ids[2]: "red"}


@pytest.mark.parametrize(
    "line, message",
    [
        ("{1},,gren", "row 3: 'gren' is not a class. Did you mean green"),
        ("bbbbbb-00001,,", "row 3 .* another project"),
        ("{code}-00301,,red", "no image has"),
        (",nothing.png,red", "nothing.png is not an image"),
        (",,red", "no path"),
        ("{0},,blue", "row 2 and row 3"),
        ('{1},"x,red\n{2},,blue', "never closed"),
        ("{1},{path0},red", "sorted"),
    ],
)
def test_one_bad_row_refuses_the_whole_file(desk, ids, line, message):
    line = line.format(*ids, code=ids[0][:6], path0=desk.rows()[0]["path"])
    (desk.root / "a.csv").write_text(f"id,path,label\n{ids[0]},,red\n{line}\n")
    with pytest.raises(InputError, match=f"{message}.*Nothing was added"):
        desk("add", desk.root / "a.csv")
    assert not desk.labels()


@pytest.mark.parametrize(
    "content", [b"", b"a,b\n1,2", b'[{"data": 1', b'[{"data": {}}]', b"PK\x03\x04", bytes(range(256))]
)
def test_other_files_are_refused(desk, content):
    (desk.root / "a").write_bytes(content)
    with pytest.raises(InputError, match="Nothing was added"):
        desk("add", desk.root / "a")


def test_corrections_stand_and_keep_their_history(desk, ids):
    first = desk.write([("id", "label"), (ids[0], "red"), (ids[1], "red")], "first.csv")
    assert "2 new" in desk("add", first) and "0 new, 2 already known" in desk("add", first)
    assert "1 corrected" in desk.say([(ids[0], "blue"), (ids[1], "")])
    assert "1 outdated" in desk("add", first) and desk.labels() == {ids[0]: "blue", ids[1]: "red"}
    assert "1 corrected" in desk("add", first, "--resolve") and "0 new, 2 already" in desk("add", first, "--resolve")
    with sqlite3.connect(desk.project / "project.sqlite") as store:
        assert store.execute("SELECT class FROM answers").fetchall() == [(1,), (1,), (3,), (1,)]


def test_people_who_disagree_make_a_conflict(desk, ids):
    desk.say([(ids[0], "red"), (ids[1], "red"), (ids[2], "red"), (ids[3], "?")], "--by", "first")
    assert "2 in conflict" in desk.say([(each, "blue") for each in (ids[0], ids[1], ids[3])], "--by", "second")
    assert desk.labels() == {ids[2]: "red", ids[3]: "blue"} and len(desk.state().training) == 2
    assert sum(row["source"] == "person" for row in desk.export()[1]) == 2
    assert "replace everyone's" in desk("next", "--conflicts") and {row["id"] for row in desk.rows()} == set(ids[:2])
    desk.say([(ids[0], "blue")], "--by", "FIRST")
    desk.say([(ids[1], "green")], "--resolve")
    assert [desk.labels()[each] for each in ids[:2]] == ["blue", "green"]


def test_skipped_images_come_back_only_when_asked_for(desk, ids):
    desk.say([(each, "?") for each in ids])
    desk("next", "--size", 300)
    assert len(desk.rows()) == 294 and not set(ids) & {row["id"] for row in desk.rows()}
    desk("next", "--skipped")
    assert {row["id"] for row in desk.rows()} == set(ids)


def test_classes_are_added_renamed_and_merged(desk, ids):
    old = [(ids[0], "Pink"), (ids[1], "pink"), (ids[2], "red")]
    assert "New classes: Pink." in desk.say(old, "--new-classes")
    with pytest.raises(InputError, match="--merge"):
        desk("rename", "pink", "red")
    desk("rename", "pink", "red", "--merge")
    desk("rename", "red", "warm")
    assert "3 already known" in desk.say(old) and set(desk.labels().values()) == {"warm"}
    assert "5 classes (2 new)" in desk("init", "--classes", "red,pink")
    assert "3 already known" in desk.say(old) and set(desk.labels().values()) == {"warm"}


def test_labels_by_path(desk):
    rows = [("File name", "Class"), (desk.images / "red_000.png", "red"), (".\\GREEN_001.PNG", "green")]
    desk("init", "--labels", desk.write([*rows, ("blue_002.png", "navy")]), "--new-classes")
    assert {row["path"]: row["label"] for row in desk.export()[1] if row["label"]} == {
        "red_000.png": "red",
        "green_001.png": "green",
        "blue_002.png": "navy",
    }


def test_paths_that_differ_only_in_the_encoding_of_an_accent(desk):
    given = {"caf\u00e9.png": "red", "cafe\u0301.png": "blue"}
    for path, colour in given.items():
        desk.paint(desk.images / path, colour, 1000)
    desk("init")
    state = desk.state()
    if not given.keys() <= state.files.keys():
        pytest.skip("This file system takes them for one name.")
    desk("add", desk.write([("path", "label"), *given.items()]))
    rows = [(state.id(state.files[path]), path, label) for path, label in given.items()]
    assert "2 already known" in desk("add", desk.write([("id", "path", "label"), *rows]))


@pytest.mark.parametrize("name", ["export.json", "export-min.json", "export.csv"])
def test_label_studios_exports(desk, name):
    code = desk.state().code
    (desk.root / name).write_text(
        (EXPORTS / name).read_text(encoding="utf-8").replace("cccccc", code), encoding="utf-8"
    )
    desk("init", "--classes", "$5 & <up>")
    desk("add", desk.root / name)
    state = desk.state()
    expected = json.loads((EXPORTS / "expected.json").read_text())
    assert desk.labels() == {f"{code}-{number}": label for number, label in expected["labels"].items()}
    assert state.conflicts == set(expected["conflicts"])
    assert state.skipped == {*expected["cant_tell"], *expected["skipped"] * (name == "export.json")}
    assert "0 new" in desk("add", desk.root / name) and desk.state() == state


def add_in_a_process(desk, items, name, prelude="", **options):
    file = desk.write([("id", "label"), *((desk.state().id(item), "red") for item in items)], name)
    code = f"{prelude}\nimport sys, cpal.cli\ntry: cpal.cli.main()\nfinally: assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", code, "add", desk.project, file]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def test_commands_at_once_lose_nothing(desk):
    running = [add_in_a_process(desk, range(1 + k, 301, 4), f"{k}.csv") for k in range(4)]
    assert all("75 new" in each.communicate()[0] and not each.returncode for each in running)
    assert len(desk.labels()) == 300


def test_a_kill_or_a_full_disk_loses_nothing_acknowledged(desk, ids):
    desk.say([(ids[0], "blue")])
    kill = (
        "import os\nfrom cpal.labelling.store import Store\nadd = Store.add_answers\n"
        "Store.add_answers = lambda *given, **named: (add(*given, **named), os.kill(os.getpid(), 9))"
    )
    killed = add_in_a_process(desk, range(1, 301), "a.csv", kill)
    assert killed.communicate()[0] == "" and killed.returncode == -signal.SIGKILL
    size = (desk.project / "project.sqlite").stat().st_size
    full = add_in_a_process(
        desk, range(1, 301), "b.csv", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    )
    assert "disk has room" in full.communicate()[1] and full.returncode == 1
    assert desk.labels() == {ids[0]: "blue"}
