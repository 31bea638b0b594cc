import shlex
from pathlib import Path

import pytest

from tests.labelling.conftest import Desk, invoke, paint
from tests.test_docs import ROOT, blocks


@pytest.mark.parametrize("page", ["README.md", "docs/labelling.md"])
def test_the_commands_run_as_written(page, tmp_path, monkeypatch, backbone):
    monkeypatch.chdir(tmp_path)
    for i in range(260):
        paint(Path("photos", f"{['cat', 'dog'][i % 2]}_{i}.png"), ["red", "blue"][i % 2], i)
    paint(Path("new-photos", "cat.png"), "red", 999)
    desk = Desk(tmp_path)
    desk.project = Path("pets")
    for line in "".join(blocks(ROOT / page, "sh")).splitlines():
        if line.startswith("cpal ") and " pets" in line:
            name, *arguments = shlex.split(line, comments=True)[1:]
            if name == "add":
                desk.write([("id", "label"), *((row["id"], desk.truth(row)) for row in desk.rows())], arguments[1])
            invoke(name, *arguments, *["--backbone", backbone, "--image-size", 32] * (name == "init"))
    rows = desk.read("labels.csv")
    assert [row["label"] for row in rows] == [desk.truth(row) for row in rows]
    assert sum(row["source"] == "model" for row in rows) == 260 - 20 - 199
