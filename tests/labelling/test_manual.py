import shlex
from pathlib import Path

import pytest

from cpal.cli.server import serving
from tests.labelling.conftest import Desk, invoke, paint
from tests.test_docs import ROOT, blocks


def add_the_batch(desk, file):
    desk.write([("id", "label"), *((row["id"], desk.truth(row)) for row in desk.rows())], file)
    return desk("add", file)


@pytest.mark.parametrize("page", ["README.md", "docs/page.md"])
def test_the_pages_commands_get_as_far_as_serving(page, tmp_path, monkeypatch, backbone):
    """`test_page.py` goes on from there."""
    monkeypatch.chdir(tmp_path)
    paint(Path("photos", "cat.png"), "red", 0)
    served = []
    monkeypatch.setattr(serving, "serve", lambda session, *_, **__: served.append(session.agenda().status.items))
    lines = [line for line in "".join(blocks(ROOT / page, "sh")).splitlines() if line.startswith("cpal label")]
    for line in lines:
        invoke(*shlex.split(line, comments=True)[1:], "--backbone", backbone, "--image-size", 32)
    assert lines and served == [1] * len(lines)


def test_the_commands_run_as_written(tmp_path, monkeypatch, backbone):
    monkeypatch.chdir(tmp_path)
    for i in range(260):
        paint(Path("photos", f"{['cat', 'dog'][i % 2]}_{i}.png"), ["red", "blue"][i % 2], i)
    paint(Path("new-photos", "cat.png"), "red", 999)
    desk = Desk(tmp_path)
    for line in "".join(blocks(ROOT / "docs/labelling.md", "sh")).splitlines():
        name, project, *arguments = shlex.split(line, comments=True)[1:]
        desk.project = Path(project)
        if name == "add":
            words = add_the_batch(desk, arguments[0])
            while "until the folder is done" in line and "is done" not in words:
                invoke(*shlex.split(words.split("Next: cpal ")[1]))
                words = add_the_batch(desk, arguments[0])
        else:
            desk(name, *arguments, *["--backbone", backbone, "--image-size", 32] * (name == "init"))
    for export in ["labels.csv", "shop.csv"]:
        rows = desk.read(export)
        assert [row["label"] for row in rows] == [desk.truth(row) for row in rows]
        assert any(row["source"] == "model" for row in rows)
