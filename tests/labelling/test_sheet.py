import shutil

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
