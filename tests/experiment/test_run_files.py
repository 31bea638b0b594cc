import json
import shutil

import pandas as pd
import pytest

from cpal.errors import InputError
from cpal.experiment.job import run_job
from cpal.experiment.manifest import read_manifest, shares_test_items
from cpal.experiment.report.collect import collect
from cpal.experiment.report.page import write_report
from cpal.experiment.run_files import read_run
from cpal.store import caching

MORE = ["trials=2", "budgets=[4,8]", "conformal.gammas=[0.3333333333333333]", "strategy.lam=2", "cache=false"]
TABLES = ["results.csv", "picks.csv", "sets.csv", "points.csv"]
DAMAGE = {
    "emptied": lambda content: b"",
    "header only": lambda content: content.splitlines(keepends=True)[0],
    "cut within a row": lambda content: content[: len(content) // 2],
    "cut after a row": lambda content: b"".join(content.splitlines(keepends=True)[:-1]),
    "cut after a strategy": lambda content: b"".join(
        content.splitlines(keepends=True)[: content.count(b"\n") // 2 + 1]
    ),
    "zeroed": lambda content: content[:300] + bytes(100) + content[400:],
    "doubled": lambda content: content * 2,
    "not text": lambda content: bytes(range(1, 256)),
}


@pytest.fixture(scope="module")
def finished(plan, small, tmp_path_factory):
    path = tmp_path_factory.mktemp("finished")
    with caching(False, 0):
        run_job(plan(*small, *MORE), path)
    return path


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def to_format_1(folder, **settings):
    manifest = json.loads((folder / "run.json").read_text())
    for key in ("own_test_split", "arms", "budgets", "last_lines"):
        del manifest[key]
    manifest["settings"].pop("device", None)
    manifest["settings"] |= settings
    (folder / "run.json").write_text(json.dumps(manifest | {"format": 1, "origin": "other code"}))
    (folder / "correct.npz").unlink()


def problems(root):
    try:
        return " ".join(collect(root)[1])
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("name", [*TABLES, "run.json"])
def test_the_report_names_any_damaged_file(folder, name, old):
    if old:
        to_format_1(folder)
    assert problems(folder) == ""
    content = (folder / name).read_bytes()
    for kind, damage in DAMAGE.items():
        if (damaged := damage(content)) != content:
            (folder / name).write_bytes(damaged)
            assert name in problems(folder), kind
    (folder / name).unlink()
    assert f"{name} is missing" in problems(folder) or (old and name == "points.csv")


@pytest.mark.parametrize("old", [False, True])
def test_a_cut_within_the_last_cell_is_seen(folder, old):
    if old:
        to_format_1(folder)
    (folder / "picks.csv").write_bytes((folder / "picks.csv").read_bytes().rstrip()[:-1])
    assert "picks.csv seems cut off" in problems(folder)


@pytest.mark.parametrize("key", ["sizes", "settings", "finished", "study", "logged"])
def test_a_manifest_with_a_wrong_part_is_damaged(folder, key):
    (folder / "run.json").write_text(json.dumps(read_manifest(folder) | {key: None}))
    assert "run.json is damaged" in problems(folder)


def test_the_report_goes_on_with_what_is_whole(folder, finished, tmp_path, caplog):
    (shutil.copytree(finished, tmp_path / "other") / "results.csv").write_text("")
    (folder / "picks.csv").unlink()
    (folder / "correct.npz").write_text("")
    page = write_report(tmp_path, tmp_path / "report").read_text(encoding="utf-8")
    for text in (page, caplog.text):
        assert all(each in text for each in ("results.csv is empty", "picks.csv is missing", "correct.npz is missing"))


@pytest.mark.parametrize("old", [False, True])
def test_deleted_results_are_left_out_and_counted(folder, tmp_path, old):
    if old:
        to_format_1(folder)
    [whole], _ = collect(folder)
    table = pd.read_csv(folder / "results.csv")
    table.query("strategy == 'random' or seed == 1").to_csv(folder / "results.csv", index=False)
    studies, [problem] = collect(folder)
    assert "9 of the 12 rows" in problem
    for study, kept in zip(studies, ["seed == 1", "strategy == 'random'"], strict=True):
        pd.testing.assert_frame_equal(study.results, whole.results.query(kept).reset_index(drop=True))
    assert "9 of the 12 rows" in write_report(folder, tmp_path / "report").read_text(encoding="utf-8")


def test_a_strategy_can_be_renamed(folder, tmp_path):
    (folder / "results.csv").write_text((folder / "results.csv").read_text().replace("cpal_lr", "Ours"))
    assert "<td>Ours lam=2</td>" in write_report(folder, tmp_path / "report").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["results.csv", "sets.csv", "correct.npz"])
def test_a_job_computes_a_damaged_file_again_and_keeps_it(run, small, folder, name):
    before = read_run(folder, read_manifest(folder)).tables["results.csv"]
    damaged = (folder / name).read_bytes()[:200]
    (folder / name).write_bytes(damaged)
    assert run(*small, *MORE)["accuracy"].equals(before["accuracy"])
    assert (folder / "superseded" / "1" / name).read_bytes() == damaged and problems(folder) == ""


def test_what_a_spreadsheet_saves_again_reads_the_same(folder):
    before = read_run(folder, read_manifest(folder))
    for name in TABLES[:3]:
        table = pd.read_csv(folder / name).sample(frac=1, random_state=0).iloc[:, ::-1].assign(note="café; seen")
        text = table.to_csv(sep=";", decimal=",", float_format="%.15g", index=False, lineterminator="\r\n")
        text = text.replace("False", "FALSE").replace("\r\n", "\r\n;;;\r\n", 2).rstrip()
        (folder / name).write_bytes(text.encode("utf-8-sig" if name == "results.csv" else "cp1252"))
    assert_reads_as(folder, before)


def assert_reads_as(folder, before):
    after = read_run(folder, read_manifest(folder))
    assert not after.problems
    for name in TABLES:
        pd.testing.assert_frame_equal(after.tables[name], before.tables[name])


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "above",
    [
        "sep={0}\r\n",
        "Results, March; all seeds\n\n",
        "data{0}gaussians{0}{0}\nseed{0}0\n{0}{0}{0}\n",
        '"Our" run, on the 5" plates\n',
        '"A title on\ntwo lines"{0}{0}\n',
    ],
)
def test_lines_above_the_header_are_passed_over(folder, above, delimiter):
    before = read_run(folder, read_manifest(folder))
    for name in TABLES:
        text = pd.read_csv(folder / name, dtype=str).to_csv(sep=delimiter, index=False)
        (folder / name).write_bytes((above.format(delimiter) + text).encode("utf-8-sig"))
    assert_reads_as(folder, before)


def test_a_bad_cell_below_a_title_is_named_by_its_own_row(folder):
    table = pd.read_csv(folder / "results.csv", dtype=str)
    table.loc[0, "accuracy"] = "high"
    (folder / "results.csv").write_text("Results\n\n" + table.to_csv(index=False))
    assert "row 4: accuracy must be a number" in problems(folder)


@pytest.mark.parametrize("missing", [["coverage", "set_size"], ["coverage"], ["set_size"]])
def test_missing_coverage_and_set_size_are_derived(folder, missing):
    before = read_run(folder, read_manifest(folder))
    for name in ("results.csv", "sets.csv"):
        assert before.tables[name]["set_size"].max() > 1
        pd.read_csv(folder / name, dtype=str).drop(columns=missing).to_csv(folder / name, index=False)
    assert_reads_as(folder, before)


@pytest.mark.parametrize(
    "column, value, message",
    [
        ("accuracy", "95%", "row 2: accuracy must be a number, got '95%'"),
        ("accuracy", "95", "between 0 and 1"),
        ("accuracy", "", "must be a number"),
        ("coverage", "90", "between 0 and 1"),
        ("set_size", "-1", "0 or more"),
        ("in_grid", "FALSCH", "True or False"),
        ("seed", "7", "11 of the 12 rows that its job wrote, and 1 others"),
    ],
)
def test_an_unreadable_cell_is_named(folder, column, value, message):
    table = pd.read_csv(folder / "results.csv", dtype=str)
    table.loc[0, column] = value
    table.to_csv(folder / "results.csv", index=False)
    assert message in problems(folder)


def test_format_1_is_migrated_in_memory_and_is_the_same_job(run, small, folder):
    to_format_1(folder, learner=read_manifest(folder)["settings"]["learner"] | {"cuda_graphs": True})
    stored = (folder / "run.json").read_bytes()
    manifest = read_manifest(folder)
    assert (manifest["format"], manifest["settings"]["device"], manifest["own_test_split"]) == (2, "auto", False)
    run(*small, *MORE)
    assert (folder / "superseded" / "1" / "run.json").read_bytes() == stored


@pytest.mark.parametrize(
    "data, test, own, shared",
    [
        ({"_target_": "cpal.data.torchvision_data"}, 60, True, True),
        ({"_target_": "cpal.data.from_dataset", "test": {"_target_": "mine.test"}}, 60, True, True),
        ({"_target_": "cpal.data.from_dataset", "test": None}, 200, False, False),
        ({"_target_": "cpal.data.image_folder"}, 200, None, True),
        ({"_target_": "cpal.data.image_folder"}, 60, None, False),
    ],
)
def test_what_format_1_tells_of_a_test_split(folder, data, test, own, shared):
    split = {"initial_per_class": 5, "initial": None, "pool": "auto", "test": "auto", "validation": 0}
    to_format_1(folder, data=data, split=split)
    manifest = read_manifest(folder)
    manifest["sizes"]["test"] = test
    assert manifest["own_test_split"] is own and shares_test_items(manifest) is shared
