"""What users stored with a release opens whole: today's cpal answers as the release did.

Each folder here was made by the script `make_FOLDER.py`, which also wrote the release's answers to `expected.json`.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

import cpal
from cpal.saved import caveats
from tests.released import questions

HERE = Path(__file__).parent
RELEASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(HERE.glob("*/expected.json"))}

each_release = pytest.mark.parametrize("release", RELEASES)


def each(kind):
    return pytest.mark.parametrize(
        ("release", "name"), [(release, name) for release, answers in RELEASES.items() for name in answers[kind]]
    )


@pytest.fixture
def expected(release, tmp_path, monkeypatch):
    """The release's answers. A copy of its files becomes the working folder."""
    shutil.copytree(HERE / release, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    with tarfile.open("images.tar.gz") as archive:
        archive.extractall("images", filter="data")
    return RELEASES[release]


@each_release
def test_the_report_reads_finished_runs_and_names_an_interrupted_one(expected):
    assert questions.ask_report() == expected["report"]
    assert "Folder &#34;interrupted&#34;:" in Path("runs/report/index.html").read_text(encoding="utf-8")


@each_release
@pytest.mark.parametrize("name", ["holdout", "own_test_split"])
def test_a_finished_run_takes_its_command_again_and_loses_nothing(expected, name, run):
    folder = Path("runs", name)
    stored = {file.name: file.read_bytes() for file in folder.iterdir() if file.name != "run.json"}
    run(*expected["commands"][name].split(), into=folder)
    for file, content in stored.items():
        assert content in [each.read_bytes() for each in folder.rglob(file)], file
    assert (folder / "results.csv").exists()


@each_release
def test_an_interrupted_run_goes_on_to_the_same_picks(expected, command):
    done = command(*expected["commands"]["interrupted"].split(), "hydra.run.dir=runs/interrupted")
    assert done.returncode == 0, done.stderr
    assert questions.picks("interrupted") == expected["resumed picks"]


@each("models")
def test_a_model_gives_the_same_labels_and_sets(expected, name):
    assert questions.ask_model(name) == expected["models"][name]


@each_release
def test_no_model_is_guaranteed_whose_folder_may_have_had_a_test_split(expected):
    assert cpal.load_model("runs/holdout/model.pt").caveat == caveats.UNRECORDED
    assert not cpal.load_model("runs/own_test_split/model.pt").guaranteed


@each_release
def test_a_checkpoint_gives_the_same_sets(expected):
    assert questions.ask_checkpoint() == expected["checkpoint"]


@each("learners")
def test_a_saved_learner_goes_on_as_it_would_have(expected, name):
    assert questions.ask_learner(name) == expected["learners"][name]


@each_release
def test_an_audited_project_keeps_its_labels_audit_and_sets(expected):
    assert questions.ask_audited_project() == expected["audited"]


@each_release
def test_a_project_keeps_its_open_batch_and_knows_its_pictures(expected):
    assert questions.ask_open_project() == expected["open"]
