import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cpal.errors import InputError
from cpal.labelling.class_folders import check_class_folders, copy_into_class_folders, folder_name
from cpal.labelling.project import command_line

LABELS = {"red_000.png": "red", "green_001.png": "red", "blue_002.png": "blue"}


def files_below(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("step", ["shutil.copyfile", "Path.rename"])
def test_class_folders_are_finished_after_a_kill(desk, step):
    folders = desk.root / "sorted"
    code = (
        "import os, shutil, sys\nfrom pathlib import Path\n"
        "from cpal.labelling.class_folders import copy_into_class_folders\n"
        f"step = {step}\n{step} = lambda *given: (step(*given), os.kill(os.getpid(), 9))\n"
        f"copy_into_class_folders({LABELS}, *map(Path, sys.argv[1:]))"
    )
    assert subprocess.run([sys.executable, "-c", code, desk.images, folders]).returncode == -9
    desk("add", desk.write([("path", "label"), *LABELS.items()]))
    for _ in range(2):
        desk("export", folders / "labels.csv", "--folders", folders)
        assert files_below(folders) == {"labels.csv", *(f"{label}/{path}" for path, label in LABELS.items())}


def test_a_full_disk_leaves_no_class_folders(desk, monkeypatch):
    def copy_half(source, target):
        Path(target).write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(shutil, "copyfile", copy_half)
    with pytest.raises(OSError, match="No space"):
        copy_into_class_folders(LABELS, desk.images, desk.root / "sorted")
    assert not list((desk.root / "sorted").iterdir())


@pytest.mark.parametrize("own", ["notes.txt", "red/red_000.png", "red/.hidden"])
def test_class_folders_with_other_files_or_labels_are_left_alone(desk, own):
    folders = desk.root / "sorted"
    copy_into_class_folders(LABELS, desk.images, folders)
    with pytest.raises(InputError, match="other labels"):
        copy_into_class_folders(LABELS | {"green_001.png": "green"}, desk.images, folders)
    assert len(files_below(folders)) == 3
    (folders / own).write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        check_class_folders(folders, desk.images)


def test_long_and_awkward_names_give_distinct_folders(tmp_path):
    names = ["花" * 90, "花" * 89 + "草", "/" * 200, "/" * 199, "a" * 200, "..", "nul .txt", "COM¹"]
    for name in names:
        (tmp_path / folder_name(name)).mkdir()
    assert [folder_name(name) for name in names[4:]] == ["a" * 200, "%2E%2E", "%6Eul .txt", "%43OM¹"]


def test_an_export_follows_a_link_and_keeps_the_mode(desk):
    real = desk.root / "real.csv"
    (desk.root / "out.csv").symlink_to(real.name)
    desk.export()
    real.chmod(0o640)
    desk("add", desk.write([("path", "label"), ("red_000.png", "red")]))
    desk.export()
    assert (desk.root / "out.csv").is_symlink() and "person" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("name, message", [("a.XLSX", "no .XLSX files"), ("a.csv.gz", "no .gz"), ("pipe", "plain")])
def test_a_name_that_promises_something_else_is_refused(desk, name, message):
    os.mkfifo(desk.root / "pipe")
    with pytest.raises(InputError, match=message):
        desk("export", desk.root / name)
    assert not (desk.root / name).is_file()


def test_commands_are_quoted_for_the_system(monkeypatch):
    assert command_line(Path("my pets"), "add", "a&b.csv") == "cpal add 'my pets' 'a&b.csv'"
    monkeypatch.setattr(sys, "platform", "win32")
    assert command_line(Path(r"C:\pets"), "add", "a&b.csv", "Jo's b") == 'cpal add C:\\pets "a&b.csv" "Jo\'s b"'


@pytest.mark.parametrize(
    "settings", [{"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, {"PYTHONIOENCODING": "ascii"}]
)
def test_accents_under_an_ascii_locale(desk, settings):
    file = desk.write([("path", "label"), ("red_000.png", "café")], "é.csv")
    command = [sys.executable, "-m", "cpal.cli", "add", desk.project, file, "--new-classes", "--by", "José"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True)
    assert not done.returncode, done.stderr
    assert list(desk.labels().values()) == ["café"] and list(*desk.state().answers.values()) == ["josé"]
