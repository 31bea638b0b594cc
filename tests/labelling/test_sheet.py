import re
import shutil
from dataclasses import replace

from cpal.labelling.recording import Answer
from cpal.labelling.session import Session

HOSTILE = "<img src=x onerror=alert(1)></script>"


def test_a_batch_by_keyboard_with_a_reload(desk, page):
    desk("init", "--classes", ",".join([HOSTILE, "=2+2", "9", "09", *(f"kind {i}" for i in range(93))]))
    desk("next", "--size", 9)
    ids = [row["id"] for row in desk.rows()]
    keyboard = page.keyboard
    page.goto(shutil.copy(desk.batch() / "sheet.html", desk.root / "mailed.html").as_uri())
    assert page.evaluate("document.getElementById('picture').naturalWidth") == 16
    keyboard.type("13?")
    keyboard.press("Control+z")
    keyboard.type("KIND 4\n")
    page.reload()
    assert page.inner_text("#count") == "3 of 9"
    keyboard.type("?09\n9onerr\n=\nmauve\n")
    assert "All done" in page.inner_text("#notice")
    for _ in range(8):
        keyboard.press("ArrowLeft")
    keyboard.type("2")
    with page.expect_download() as download:
        keyboard.press("Control+s")
    download.value.save_as(desk.root / "saved.csv")
    assert "8 new, 1 can't tell" in desk("add", desk.root / "saved.csv", "--new-classes")
    assert [desk.labels().get(each) for each in ids] == [
        "green",
        "blue",
        "kind 4",
        None,
        "09",
        "9",
        HOSTILE,
        "=2+2",
        "mauve",
    ]


def test_a_sheet_marks_its_browser_its_save_and_its_batch(desk, page):
    def save(name):
        with page.expect_download() as download:
            page.keyboard.press("Control+s")
        download.value.save_as(desk.root / name)
        return desk.root / name

    with Session(desk.project) as session:
        session.record([Answer(1, 3)])
        batch = replace(session.next_batch(2).batch, has_repeats=True, suggestions={1: None, 2: None})
        session.write_batch(batch)
    page.goto((desk.batch() / "sheet.html").as_uri())
    assert page.inner_text("#count") == "0 of 2" and "chosen" not in page.inner_text("#choices")
    page.keyboard.type("11")
    first = save("first.csv")
    page.reload()
    page.keyboard.type("2")
    second = save("second.csv")
    assert [list(row.items())[-1] for row in desk.read(second)] == [("batch", "1")] * 2
    desk("add", second)
    assert "1 outdated" in desk("add", first) and desk.state().labels == {1: 1, 2: 2}
    page.evaluate("localStorage.clear()")  # as in another browser
    page.reload()
    page.keyboard.type("11")
    assert "1 in conflict" in desk("add", save("third.csv"))


def test_a_suspects_folder_does_not_give_its_label_away(desk):
    for colour in ("red", "green"):
        (desk.images / colour).mkdir()
        for file in sorted(desk.images.glob(f"{colour}_*"))[:3]:
            shutil.move(file, desk.images / colour)
    desk("init", "--labels-from-folders")
    desk("next", "--suspects")
    batch = desk.batch()
    assert not re.search("(red|green)[/_]", "".join(file.read_text() for file in batch.glob("*.*")))
    assert all((batch / row["picture"]).is_file() for row in desk.rows())
