"""`cpal label` in Chromium, as a new user meets it."""

from pathlib import Path

from scripts import page_user
from tests.labelling.conftest import COLOURS, Desk, paint

SAVED = "() => saving.textContent === 'Saved'"


def truth(path):
    return path.split("_")[0]


def test_one_command_and_the_keyboard_finish_a_folder(tmp_path, backbone, page):
    desk = Desk(tmp_path)
    for i in range(150):
        paint(desk.images / f"{COLOURS[i % 3]}_{i:03}<b>.png", COLOURS[i % 3], i)
    options = ["--images", desk.images, "--max-error", 0.3, "--backbone", backbone, "--image-size", 32, "--seed", 0]

    with page_user.label_command(desk.project, *options) as (server, address):
        page.goto(address)
        asked = page_user.answer(page, truth, most=10)
        page.reload()
        asked += page_user.answer(page, truth, most=5)
        page.wait_for_function(SAVED)
        assert page.locator("#recent [data-saved]").count() == len(desk.labels()) == 15

        # A command beside it answers the image on screen, and the page moves on.
        asked.append(page_user.next_path(page))
        desk("add", desk.write([("path", "label"), (asked[-1], truth(asked[-1]))]))
        page.locator("#caption", has_text=asked[-1]).wait_for(state="detached")

        # An answer is on its way when the server is killed.
        page.route("**/sync*", lambda route: None)
        asked += page_user.answer(page, truth, most=1)
        server.kill()
        server.wait()
        assert page.locator("#recent button:not([data-saved])").count() == 1
        page.unroute("**/sync*")
        page.wait_for_selector("#trouble:has-text('lost the server')")
        page.keyboard.press("?")
        assert len(desk.labels()) == 16

    with page_user.label_command(desk.project, *options) as (_, new_address):
        assert new_address != address
        page.goto(new_address)
        second_tab = page.context.new_page()
        second_tab.goto(new_address)
        page.bring_to_front()
        asked += page_user.answer(page, truth)
        assert "at most 30% of the model's" in page.inner_text("#finish")
        second_tab.wait_for_selector("#finish:not([hidden])")
        second_tab.close()
        with page.expect_download() as download:
            page.locator("#download").press("Enter")
        rows = desk.read(desk.project / "labels.csv")
        assert desk.read(Path(download.value.path())) == rows
        assert [row["label"] for row in rows] == [desk.truth(row) for row in rows]
        assert sorted(asked) == [row["path"] for row in rows if row["source"] == "person"] and len(asked) < 80

        corrected_in_the_gallery(page, desk, rows)

        paint(desk.images / "red_late.png", "red", 999)
        page.keyboard.press("Alt+r")
        page.wait_for_selector("#caption:has-text('red_late.png')", timeout=page_user.PATIENCE_MS)


def corrected_in_the_gallery(page, desk, rows):
    """Two of the model's labels are corrected, exported, and given back."""

    def changed_rows():
        page.wait_for_function(SAVED)
        page.wait_for_selector("#download:not([hidden])", state="attached")
        return [row for row in desk.read(desk.project / "labels.csv") if row not in rows]

    page.locator("#finish-gallery").press("Enter")
    by_model = page.locator(".tile", has_text="by the model")
    by_model.nth(1).locator("img").wait_for()
    page.wait_for_function("() => [...document.querySelectorAll('.tile img')].every((image) => image.naturalWidth)")
    paths = []
    for tile in by_model.all()[:2]:
        tile.click()
        paths.append(tile.get_attribute("title"))
    other = next(colour for colour in COLOURS if colour != truth(paths[0]))
    page.keyboard.type(f"{other}\n")
    assert [(row["path"], row["label"], row["source"]) for row in changed_rows()] == [
        (path, other, "person") for path in sorted(paths)
    ]
    page.keyboard.press("Control+z")
    assert not changed_rows()
