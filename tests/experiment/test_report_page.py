from io import BytesIO

import pytest
from PIL import Image

from cpal.experiment.report import page as report_page
from cpal.experiment.report.files import replacing_earlier_files
from cpal.experiment.report.verdicts import conclusion
from tests.experiment import made_up

RELEASED = ["figures/digits_svm_0a1b2c3d_curves.png", "tables/digits_svm_0a1b2c3d_efficiency.tex"]
RELEASED_PAGE = "<title>cpal report</title> files start with <code>digits_svm_0a1b2c3d</code>"
OWN = [
    "figures/digits_svm_0a1b2c3d_curves_edited.png",
    "figures/final_digits_svm_0a1b2c3d_curves.png",
    "tables/table5.tex",
    "notes.txt",
]


def files(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file()}


def put(folder, names, text="text"):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return [folder / name for name in names]


def report(folder, names):
    with replacing_earlier_files(folder) as written:
        written += put(folder, names)


def test_the_page_answers_first_and_reads_on_a_phone_in_the_dark(page, tmp_path, monkeypatch):
    arms = ["margin", made_up.ODD[1], made_up.ODD[-1], "random"]
    studies = [made_up.study(arms, range(10, 90, 10), seeds=6), made_up.study(arms[::3], [10], data=made_up.ODD[-1])]
    monkeypatch.setattr(report_page, "collect", lambda *_: (studies, [made_up.ODD[-1]]))
    put(tmp_path, ["index.html"], RELEASED_PAGE)
    put(tmp_path, RELEASED)
    path = report_page.write_report(tmp_path, tmp_path)
    assert files(tmp_path).isdisjoint(RELEASED)
    page.goto(path.as_uri())

    assert page.get_by_role("region", name="Mean ranks").is_visible()
    for i, study in enumerate(studies):
        section = page.locator("section").nth(i)
        assert page.locator("nav li").nth(i).text_content() == f"{study.title} {conclusion(study)}"
        assert section.locator("h2 + p").text_content() == conclusion(study)
        assert section.locator("img:visible").count() == section.locator("table:visible").count() == 1
        names = section.locator("table:visible td:nth-child(2)").all_text_contents()
        assert [name.replace("\N{MINUS SIGN}", "-") for name in names] == study.standings.arms
    assert page.locator("img").count() == 2 and not page.locator("script").count()

    page.set_viewport_size({"width": 360, "height": 640})
    page.emulate_media(color_scheme="dark")
    page.reload()
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".ranking").evaluate_all("boxes => boxes.every(box => box.scrollWidth <= box.clientWidth)")
    figure = page.locator("img").first
    assert figure.evaluate("image => image.naturalWidth") == 660
    assert figure.bounding_box()["width"] == 336
    for part in (page.locator("h1"), figure):
        grey = Image.open(BytesIO(part.screenshot())).convert("L")
        assert grey.getpixel((grey.width - 2, 1)) < 30 and grey.getextrema()[1] > 200


def test_a_new_report_removes_only_what_an_earlier_one_wrote(tmp_path):
    put(tmp_path, [*OWN, *RELEASED])  # no report was here, so these are copies
    report(tmp_path, ["figures/old.png", "figures/changed.png", "tables/kept.csv"])
    put(tmp_path, ["figures/changed.png"], "the user's drawing")
    report(tmp_path, ["tables/kept.csv"])
    assert files(tmp_path) == {*OWN, *RELEASED, "figures/changed.png", "tables/kept.csv"}


def test_the_releases_files_are_known_by_their_names(tmp_path):
    put(tmp_path, ["index.html"], RELEASED_PAGE)
    put(tmp_path, [*OWN, *RELEASED])
    report(tmp_path, ["tables/new.csv"])
    assert files(tmp_path) == {*OWN, "index.html", "tables/new.csv"}


def test_an_interrupted_report_removes_nothing_and_leaves_nothing_for_good(tmp_path):
    report(tmp_path, ["figures/first.png"])
    with pytest.raises(KeyboardInterrupt), replacing_earlier_files(tmp_path) as written:
        written += put(tmp_path, ["figures/second.png"])
        raise KeyboardInterrupt
    assert files(tmp_path) == {"figures/first.png", "figures/second.png"}
    report(tmp_path, ["figures/third.png"])
    assert files(tmp_path) == {"figures/third.png"}
