"""The page without its server. What it does with keys and clicks holds for `cpal label` too."""

import re
import shutil
from dataclasses import replace

import pytest

from cpal.labelling.recording import Answer
from cpal.labelling.session import Session

HOSTILE = "<img src=x onerror=alert(1)></script>"
MANY = [HOSTILE, "=2+2", "9", "09", "Crème brûlée", "sea_horse", "dolphin", *(f"kind {i}" for i in range(91))]


def open_sheet(desk, page, size, classes=()):
    desk("init", "--classes", ",".join(classes))
    desk("next", "--size", size)
    page.goto(shutil.copy(desk.batch() / "sheet.html", desk.root / "mailed.html").as_uri())


def look(page):
    page.wait_for_function("() => stage.dataset.seen")


def say(page, *answers):
    for keys in answers:
        look(page)
        page.keyboard.type(keys)


def recent(page):
    return page.locator("#recent .name").all_text_contents()[::-1]


def save(desk, page, name="saved.csv"):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(desk.root / name)
    return desk.root / name


def test_a_batch_by_keyboard_with_a_reload(desk, page):
    open_sheet(desk, page, 10, MANY)
    say(page, "1", "3", "?")
    page.keyboard.press("Control+z")
    say(page, "KIND 4\n")
    page.reload()
    assert page.inner_text("#count") == "3 of 10"
    say(page, "?", "09\n", "9", "onerr\n", "=\n", "dolphn\n", "mauve\n")
    assert page.inner_text("#count") == "9 of 10"
    page.wait_for_timeout(300)
    page.keyboard.press("Enter")  # confirms the new class
    page.keyboard.type("2\n ?")  # there is no picture left to label
    for _ in range(10):
        page.keyboard.press("ArrowLeft")
    say(page, "2")
    file = save(desk, page)
    assert "cpal add project labels-001.csv --new-classes" in page.inner_text("#finish")
    assert "9 new, 1 can't tell" in desk("add", file, "--new-classes")
    expected = ["green", "blue", "kind 4", None, "09", "9", HOSTILE, "=2+2", "dolphin", "mauve"]
    assert [desk.labels().get(row["id"]) for row in desk.rows()] == expected


def test_a_class_is_found_whatever_its_accents_underscores_or_a_typo(desk, page):
    open_sheet(desk, page, 1, MANY)
    found = {"creme": "Crème brûlée", "brulee": "Crème brûlée", "sea horse": "sea_horse", "seahorse": "sea_horse"}
    found |= {
        "odlphin": "dolphin",
        "golphin": "New class “golphin”…",
        "gren": "New class “gren”…",
        "kind 1": "kind 1",
        "kind 95": "New class “kind 95”…",
    }
    for text, name in found.items():
        page.fill("#search", text)
        assert page.text_content("#choices [data-marked] .name") == name
    page.fill("#search", "dolpj")
    assert page.locator("#choices .name").all_text_contents() == ["New class “dolpj”…", "dolphin"]


def test_no_key_labels_a_picture_unseen(desk, page):
    desk("next", "--size", 30)
    desk.answer()
    open_sheet(desk, page, 9)
    suggested = page.inner_text("#hint-text")
    # All at one moment, as no test could type them on a busy machine.
    burst = """(keys) => keys.map((key) => new KeyboardEvent("keydown", { key, bubbles: true }))
        .forEach((event) => search.dispatchEvent(event))"""
    look(page)
    page.evaluate(burst, [" ", " ", "Enter", "1", "?"])
    look(page)
    page.evaluate(burst, ["2", "2", "Enter", " "])
    look(page)
    page.keyboard.press("Enter")
    page.keyboard.down("3")
    look(page)
    page.keyboard.down("3")  # it is held
    page.keyboard.up("3")
    assert recent(page) == [suggested, "green", "blue"]
    page.evaluate(burst, ["1", "x"])  # the start of a new class 1x1
    assert recent(page) == [suggested, "green", "blue"] and page.input_value("#search") == "1x"
    page.keyboard.press("Control+z")  # is the text box's own
    assert len(recent(page)) == 3
    page.keyboard.press("Escape")
    say(page, "1")
    page.wait_for_timeout(300)
    page.keyboard.type("x1\n")
    assert len(recent(page)) == 3 and page.input_value("#naming input") == "1x1"
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    look(page)
    page.evaluate(burst, ["1", "1", " ", "d"])
    assert len(recent(page)) == 3 and page.input_value("#search") == "11 d"


def test_a_picture_that_does_not_load_cannot_be_labelled(desk, page):
    page.add_init_script("HTMLImageElement.prototype.decode = () => new Promise(() => {})")
    open_sheet(desk, page, 2)
    page.wait_for_timeout(400)
    page.keyboard.type("1")
    page.click("#skip")
    assert page.inner_text("#count") == "0 of 2"


@pytest.mark.parametrize("size", [(360, 640), (700, 320)])
def test_on_a_phone_a_double_tap_labels_once_and_nothing_moves(desk, browser, size):
    with browser.new_context(viewport={"width": size[0], "height": size[1]}, has_touch=True, is_mobile=True) as phone:
        page = phone.new_page()
        open_sheet(desk, page, 3, MANY)
        button = page.locator("#choices button").nth(1)
        place = button.bounding_box()
        assert page.locator("#choices").bounding_box()["height"] > 2 * place["height"]
        look(page)
        for _ in range(2):
            page.touchscreen.tap(place["x"] + 20, place["y"] + 20)
        assert recent(page) == ["green"] and button.bounding_box() == place
        assert page.evaluate("document.activeElement.id") != "search"


def test_the_overview_selects_only_what_was_on_screen(desk, page):
    open_sheet(desk, page, 200)
    page.click("#to-gallery")
    page.locator(".tile img").first.wait_for()
    page.locator(".tile").first.click()
    last = desk.rows()[-1]["path"]
    page.evaluate("scroller.scrollTop = scroller.scrollHeight")
    page.locator(f".tile[title='{last}']").click(modifiers=["Shift"])
    page.keyboard.type("1")
    assert page.inner_text("#count") == "0 of 200"
    page.keyboard.press("Enter")
    labels = [row["label"] for row in desk.read(save(desk, page))]
    assert labels[0] == labels[-1] == "red" and not any(labels[40:160])
    page.locator(f".tile[title='{last}'] button").click()
    assert page.inner_text("#caption") == last


def test_a_sheet_marks_its_browser_its_save_and_its_batch(desk, page):
    with Session(desk.project) as session:
        session.record([Answer(1, 3)])
        session.write_batch(replace(session.next_batch(2).batch, repeats={1}, suggestions={1: None, 2: None}))
    page.goto(shutil.copy(desk.batch() / "sheet.html", desk.root / "mailed.html").as_uri())
    assert page.inner_text("#count") == "0 of 2" and not page.locator("#choices img").count()
    say(page, "1", "1")
    first = save(desk, page, "first.csv")
    page.reload()
    page.keyboard.press("ArrowLeft")
    say(page, "2")
    second = save(desk, page, "second.csv")
    assert [list(row.items())[-1] for row in desk.read(second)] == [("batch", "1")] * 2
    desk("add", second)
    assert "1 outdated" in desk("add", first) and desk.state().labels == {1: 1, 2: 2}
    page.evaluate("localStorage.clear()")  # as in another browser
    page.reload()
    say(page, "1", "1")
    assert "1 in conflict" in desk("add", save(desk, page, "third.csv"))


def test_any_browser_shows_what_was_added_and_what_is_disputed(desk, page):
    assert "cpal add" in (words := desk("next", "--size", 5)) and "labels-001.csv" in words
    rows = desk.rows()
    desk.say([(row["id"], "red") for row in rows[:2]])
    page.goto((desk.batch() / "sheet.html").as_uri())
    assert (page.inner_text("#count"), page.inner_text("#caption")) == ("2 of 5", rows[2]["path"])
    desk.say([(rows[0]["id"], "blue")], "--by", "ann")
    desk("next", "--conflicts")
    page.goto((desk.batch() / "sheet.html").as_uri())
    assert page.inner_text("#hint-text") == "red or blue"


def test_a_split_deals_the_open_questions_and_keeps_to_that(desk):
    def hands():
        return [[row["path"] for row in desk.read(file)] for file in sorted(desk.batch().glob("part-*/labels.csv"))]

    desk("next", "--size", 8)
    rows = desk.rows()
    desk.answer(rows[:2])
    desk("next", "--split", 2)
    first, second = hands()
    assert sorted(first + second) == sorted(row["path"] for row in rows[2:]) and len(first) == 3
    (desk.images / first[0]).unlink()
    desk("init")
    desk("next")
    assert hands() == [first[1:], second]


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
