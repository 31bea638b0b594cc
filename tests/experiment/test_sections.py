"""Which results share a section, and what it is called. The jobs are edited copies of one real job."""

import json
import shutil
from copy import deepcopy
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from omegaconf import OmegaConf

from cpal.experiment.job import run_job
from cpal.experiment.manifest import read_manifest, start_of
from cpal.experiment.report import collect as collecting
from cpal.experiment.report.across import mean_ranks
from cpal.experiment.report.by_budget import BEST_OF_GRID
from cpal.experiment.report.comparisons import set_quality, tables_of
from cpal.experiment.report.figures import figures_of
from cpal.experiment.report.jobs import Job, read_jobs
from cpal.experiment.report.names import Variant, spelt_out
from cpal.experiment.report.study import Study
from cpal.experiment.report.verdicts import conclusion, ranking
from cpal.experiment.styles import BUILT_IN
from cpal.store import caching
from tests.experiment import made_up

BOTH = {"cpal_lr": 0.9, "random": 0.8}


def lam_of(arm):
    return float(arm.partition("lam=")[2] or 0.3)


@pytest.fixture(scope="module")
def real(plan, small, tmp_path_factory):
    path = tmp_path_factory.mktemp("real")
    with caching(False, 0):
        run_job(plan(*small, "trials=1", "budgets=[8]", "baselines=[]", "cache=false"), path)
    [job], _ = read_jobs(path)
    return job


@pytest.fixture
def job(real):
    def make(arms=BOTH, seeds=range(5), budgets=(8, 16), grid=(), code=None, name="job", changes=None):
        """Of the arms with their accuracies. `changes` sets dotted keys of its manifest."""
        rows = []
        for arm, accuracy in (arms | dict.fromkeys(grid, 0.5)).items():
            strategy, _, setting = arm.partition(" ")
            own = {"arm": arm, "strategy": strategy, "setting": setting, "accuracy": accuracy, "in_grid": arm in grid}
            rows += [own | {"seed": seed, "acquired": n, "labels": 20 + n} for seed in seeds for n in (0, *budgets)]
        results = pd.DataFrame([real.results.iloc[-1].to_dict() | row | {"correct": None} for row in rows])
        manifest = deepcopy(real.manifest)
        manifest["strategies"] = {}
        for arm in arms:
            described = {
                "name": arm.split()[0],
                "settings": {"lam": lam_of(arm)},
                "code": code if arm == "mine" else None,
            }
            manifest["strategies"][arm] = described
        for key, value in (changes or {}).items():
            *parents, last = key.split(".")
            section = manifest
            for parent in parents:
                section = section[parent]
            section[last] = value
        return Job(real.folder / name, name, manifest, {"results.csv": results})

    return make


@pytest.fixture
def collect(monkeypatch, tmp_path):
    def of(*jobs):
        jobs = [Job(job.folder / str(i), job.name, job.manifest, job.tables) for i, job in enumerate(jobs)]
        monkeypatch.setattr(collecting, "read_jobs", lambda *_: (jobs, []))
        studies, problems = collecting.collect(tmp_path)
        for study in studies:
            assert study.results.groupby(["arm", "seed", "acquired"]).size().unstack([1, 2]).eq(1).all(axis=None)
        assert len({study.key for study in studies}) == len({study.title for study in studies}) == len(studies)
        return studies, problems

    return of


def shapes(studies):
    return [(study.fixed["arm"].nunique(), study.seeds, study.results["acquired"].nunique() - 1) for study in studies]


def endings(studies):
    return [study.title.removeprefix("gaussians_2.5, svm").removeprefix(", ") for study in studies]


@pytest.mark.parametrize(
    "other, expected, titles",
    [
        ({"seeds": range(3, 8)}, [(2, 8, 2)], [""]),
        ({"seeds": [0]}, [(2, 5, 2)], [""]),
        ({"budgets": [4]}, [(2, 5, 3)], [""]),
        ({"arms": {"mclu": 0.7}, "seeds": range(5)}, [(3, 5, 2)], [""]),
        ({"arms": {"mclu": 0.7}, "seeds": [0]}, [(2, 5, 2), (3, 1, 2)], ["seeds 0-4", "seed 0"]),
        (
            {"seeds": [0], "budgets": [12]},
            [(2, 5, 2), (2, 1, 3)],
            ["seeds 0-4, budgets=[8,16]", "seed 0, budgets=[8,12,16]"],
        ),
        ({"seeds": [0], "grid": ["cpal_lr lam=2"]}, [(2, 5, 2), (2, 1, 2)], ["seeds 0-4", "seed 0"]),
        (
            {"arms": dict.fromkeys("abcdefgh", 0.7), "seeds": [0, 1]},
            [(2, 5, 2), (10, 2, 2)],
            ["seeds 0-4", "seeds 0-1"],
        ),
        (
            {"seeds": [5], "budgets": [8]},
            [(2, 5, 2), (2, 6, 1)],
            ["seeds 0-4, budgets=[8,16]", "seeds 0-5, budgets=[8]"],
        ),
        ({"changes": {"device": "cuda"}}, [(2, 5, 2)] * 2, ["device=cpu", "device=cuda"]),
    ],
)
def test_a_job_joins_a_section_only_if_that_stays_complete(job, collect, other, expected, titles):
    [alone], _ = collect(job())
    studies, problems = collect(job(**other), job())
    assert shapes(studies) == expected and endings(studies) == titles and not problems
    assert studies[0].key == alone.key


def test_one_seed_changes_neither_a_heat_map_nor_the_family_of_tests_nor_the_sets(job, collect):
    main = job(grid=["cpal_lr lam=1", "cpal_lr lam=2"])
    small = job({"cpal_lr lam=2": 0.5, "cpal_lr lam=9": 0.99, "cpal_lr": 0.9}, seeds=[0])
    small.tables["sets.csv"] = small.results.assign(gamma=1.0)
    [alone], _ = collect(main)
    [first, second], _ = collect(small, main)
    assert conclusion(first) == conclusion(alone) and ranking(first).values.equals(ranking(alone).values)
    assert first.grid_cells.groupby("arm").size().tolist() == [10] * 3
    assert set(set_quality(first)["gamma"]) == {0.5} and set(set_quality(second)["gamma"]) == {0.5, 1}
    assert "cpal_lr lam=9 leads" in conclusion(second)
    assert not any("interval" in table.caption for table in [ranking(second), *tables_of(second)])


def test_versions_of_a_strategy_are_rows_that_are_numbered_by_their_first_start(job, collect):
    runs = [("aaaaaa", 0.924, "09:00:00Z"), ("bbbbbb", 0.865, "10:00:00+02:00"), ("bbbbbb", 0.865, "11:00:00Z")]
    jobs = [
        job({"mine": accuracy, "random": 0.8}, code=code, name=f"run {i}", changes={"started": f"2026-03-01T{time}"})
        for i, (code, accuracy, time) in enumerate(runs)
    ]
    [study], problems = collect(*jobs)
    table = ranking(study)
    assert table.values["strategy"].tolist() == ["mine code=v2-aaaaaa", "mine code=v1-bbbbbb", "random"]
    assert table.values["mean"].tolist() == pytest.approx([92.4, 86.5, 80]) and not problems
    assert 'code=v1-bbbbbb ran in "run 1" and "run 2", from 2026-03-01 08:00:00 UTC' in table.caption
    assert table.caption.endswith("The numbers are this report's own: a higher v started later.")


@pytest.fixture
def versions(job, collect):
    def of(*runs):
        """Each run is an accuracy, its seeds and the item that it picks, or None. Each has new code, "aaaaaa" first."""
        jobs = []
        for hour, (accuracy, seeds, item) in enumerate(runs):
            name = "abc"[hour]
            started = {"started": f"2026-03-01T0{hour}:00:00Z"}
            made = job({"mine": accuracy, "random": 0.8}, seeds, code=name * 6, name=name, changes=started)
            if item:
                made.tables["picks.csv"] = made.results.query("acquired > 0").assign(rank=1, id=item)
            jobs.append(made)
        return collect(*reversed(jobs))[0]

    return of


@pytest.mark.parametrize(
    "runs, marks",
    [
        ([(0.9, [0, 1], "x"), (0.9, [1, 2], "x")], [""]),
        ([(0.9, [0], "x"), (0.9, [1], "x"), (0.9, [0, 1], "x")], [""]),
        ([(0.9, [0], "x"), (0.7, [0], "x"), (0.9, [0], "x")], ["v1-aaaaaa", "v2-bbbbbb"]),
        ([(0.9, [0], "x"), (0.9, [0], "y")], ["v1-aaaaaa", "v2-bbbbbb"]),
        ([(0.9, [0], "x"), (0.9, [1], "x")], ["v1-aaaaaa", "v2-bbbbbb"]),
        ([(0.9, [0], None), (0.9, [0], None)], ["v1-aaaaaa", "v2-bbbbbb"]),
    ],
)
def test_versions_are_one_only_if_they_are_seen_to_pick_and_score_alike(versions, runs, marks):
    studies = versions(*runs)
    arms = {arm for study in studies for arm in study.standings.arms} - {"random"}
    assert sorted(arm.partition("code=")[2] for arm in arms) == marks
    assert ("counts as one version" in ranking(studies[0]).caption) == (len(marks) < len(runs))


def test_the_sets_are_those_of_the_best_version_and_then_the_newest(versions):
    [study] = versions((0.9, [0], "x"), (0.9, [0], "y"), (0.7, [0], "z"))
    assert set(set_quality(study)["arm"]) == {"mine code=v2-bbbbbb"}


def test_a_job_records_its_start(real):
    assert timedelta(0) < datetime.now(UTC) - start_of(real.manifest) < timedelta(hours=1)


def test_versions_in_format_1_are_rows_in_no_order(job, collect):
    format_1 = {"started": None, "code": None, "strategies": None, "settings.strategy._target_": "my.Mine"}
    accuracies = {"aaaaaa": 0.924, "bbbbbb": 0.865}
    jobs = [job({"mine": each}, name=code, changes=format_1 | {"origin": code}) for code, each in accuracies.items()]
    [study], _ = collect(*jobs)
    assert study.standings.arms == ["mine code=aaaaaa", "mine code=bbbbbb"]
    assert ranking(study).caption.endswith('ran in "bbbbbb". The jobs do not record which version is newer.')


def test_a_setting_that_varies_is_spelt_out_for_every_variant(job, collect):
    defaults = {"eta": "auto", "lam": 0.3, "k": 10}
    changed = {"cpal_lr": {}, "cpal_lr lam=1": {"lam": 1.0}, "cpal_lr eta=0.1": {"eta": 0.1}}
    recorded = {arm: {"name": "cpal_lr", "settings": defaults | own, "code": None} for arm, own in changed.items()}
    sweep = job(dict.fromkeys([*changed, "random"], 0.8), changes={"strategies": recorded})
    sweep.results["lam"] = sweep.results["arm"].map(lam_of)
    sweep.results["eta"] = 0.1
    studies, _ = collect(sweep, job(changes={"study": "other", "data": "other"}))
    study, alone = studies
    names = {"cpal_lr eta=auto lam=0.3", "cpal_lr eta=auto lam=1", "cpal_lr eta=0.1 lam=0.3", "random"}
    assert set(study.standings.arms) == set(study.table("results.csv", ["arm"])["arm"]) == names
    assert set(Study.of_job("", sweep.manifest, sweep.results).standings.arms) == names
    assert alone.standings.arms == ["cpal_lr", "random"]

    # The variant at the defaults is still the strategy itself.
    assert study.main_arm == "cpal_lr eta=auto lam=0.3"
    assert mean_ranks(studies).values["strategy"].tolist() == ["cpal_lr", "random"]
    figures = figures_of(study)
    [line] = (line for line in figures["curves"](5.5).axes[0].lines if line.get_label() == study.main_arm)
    assert line.get_color() == BUILT_IN["cpal_lr"].colour
    columns = figures["heat_map"](5.5).axes[0].get_xticklabels()
    assert [label.get_text() for label in columns] == ["0.1", "1\N{MULTIPLICATION SIGN}"]


def test_a_setting_without_effect_is_not_spelt_out():
    defaults = {"eta": "auto", "eta_scale": "1", "lam": "0.3", "k": "10"}
    settings = ["eta=0.01 lam=0", "eta_scale=0.5", "k=5"]
    variants = [
        Variant(setting, "cpal_lr", setting, defaults | dict(part.split("=") for part in setting.split()))
        for setting in settings
    ]
    assert list(spelt_out(variants).values()) == [
        "eta=0.01 lam=0",
        "eta=auto eta_scale=0.5 lam=0.3 k=10",
        "eta=auto eta_scale=1 lam=0.3 k=5",
    ]


def test_a_released_grid_is_spelt_out_too():
    [study], problems = collecting.collect(made_up.JOB)
    assert set(study.results["arm"]) == {"cpal_lr lam=0.3", "cpal_lr lam=0.1", "cpal_lr lam=1", "random"}
    assert study.started is None and not problems


def test_other_code_of_cpals_is_not_pooled(job, collect):
    old = {"code": None, "strategies": None}
    studies, _ = collect(job(changes={"code": "aaaaaa"}), job(changes={"code": "bbbbbb"}), job(changes=old))
    assert endings(studies) == ["cpal code=0.1.0", "cpal code=aaaaaa", "cpal code=bbbbbb"]
    assert len(collect(job(changes=old), job(changes=old | {"origin": "other"}))[0]) == 2
    other_strategy = old | {"origin": "other", "settings.strategy._target_": "cpal.strategies.Mclu"}
    assert len(collect(job(changes=old), job({"mclu": 0.7}, changes=other_strategy))[0]) == 1


def test_baselines_are_judged_on_all_their_seeds_first(job, collect):
    old = job({"mine": 0.5} | BOTH, seeds=range(4), code="aaaaaa")
    new = job({"mine": 0.6} | BOTH, seeds=range(4, 8), code="bbbbbb")
    studies, _ = collect(old, new)
    assert shapes(studies) == [(2, 8, 2), (3, 4, 2), (3, 4, 2)] and studies[1].main_arm == "mine code=aaaaaa"


def test_a_spreadsheets_rounding_is_no_disagreement(job, collect):
    [study], problems = collect(job(BOTH | {"random": 2 / 3}), job(BOTH | {"random": 0.6667}))
    assert study.standings.arms == ["cpal_lr", "random"] and not problems


def test_each_value_of_another_setting_has_its_own_heat_map(job, collect):
    [study], _ = collect(job(grid=["cpal_lr lam=1", "cpal_lr k=20 lam=1", "cpal_lr k=20 lam=2"]))
    assert {name: cells["arm"].nunique() for name, cells in study.grids.items()} == {"": 2, "k=20": 2}
    figure = figures_of(study)["heat_map-2"](5.5)
    assert any("CPAL-LR with k=20" in text.get_text() for text in figure.texts)


def test_results_that_disagree_are_named_and_shown_apart(job, collect):
    jobs = [job(name="a"), job(BOTH | {"cpal_lr": 0.7}, name="b")]
    for order in (jobs, jobs[::-1]):
        [study], [problem] = collect(*order)
        assert study.standings.arms == ["cpal_lr job=a", "random", "cpal_lr job=b"] and "different results" in problem

    agreeing = job(seeds=[0], name="c")
    disagreeing = job(BOTH | {"random": 0.7}, seeds=[0], name="d")
    [main, small], _ = collect(disagreeing, agreeing, jobs[0], job(seeds=[5], name="e"))
    assert shapes([main]) == [(2, 6, 2)] and small.standings.arms == ["cpal_lr", "random", "random job=d"]


@pytest.mark.parametrize(
    "changes, titles",
    [
        (
            [{}, {"settings.conformal.score": "aps"}, {"settings.conformal.folds": 3}],
            ["", "conformal.folds=3", "conformal.score=aps"],
        ),
        (
            [{"code": "aaaaaa"}, {"code": "bbbbbb", "sizes.pool": 7, "sizes.test": 9}],
            ["split.pool=7, cpal code=bbbbbb", "split.pool=120, cpal code=aaaaaa"],
        ),
        (
            [{"settings.data.root": f"/data/{name}/x.npz", "sizes.pool": len(name)} for name in ("a", "bb")],
            ["data.root=a/x.npz", "data.root=bb/x.npz"],
        ),
        (
            [{"settings.learner.estimator.C": c} for c in (10, 2, 0.5)],
            [f"learner.estimator.C={c}" for c in (0.5, 2, 10)],
        ),
        ([{}, {}], [f"data content or learner code={i}" for i in range(2)]),
    ],
)
def test_a_title_names_the_setting_that_sets_it_apart(job, collect, changes, titles):
    studies, _ = collect(*(job(changes=each | {"study": str(i)}) for i, each in enumerate(changes)))
    assert endings(studies) == titles


def test_a_folder_called_train_is_named_with_its_parent(job, collect):
    [study], _ = collect(job(changes={"data": "train", "settings.data.root": "/data/birds/train"}))
    assert study.title == "birds/train, svm"


def test_a_title_names_few_of_many_differences_and_the_section_keeps_all(job, collect):
    values = [(0, 0, 0, 0, 0), (1, 1, 1, 1, 1), (1, 1, 1, 1, 2), (3, 3, 3, 3, 3)]
    changes = [{f"settings.learner.{key}": value for key, value in zip("abcde", own, strict=True)} for own in values]
    studies, _ = collect(*(job(changes=each | {"study": str(i)}) for i, each in enumerate(changes)))
    assert [ending.replace("learner.", "") for ending in endings(studies)] == [
        "a=0, b=0, and 3 more",
        "a=1, b=1, e=1, and 2 more",
        "a=1, b=1, e=2, and 2 more",
        "a=3, b=3, and 3 more",
    ]
    assert studies[0].differences == [f"learner.{key}=0" for key in "abcde"]


def test_a_sweeps_rows_come_in_numeric_order_and_each_verdict_is_the_rows_own(job, collect):
    arms = {"cpal_lr lam=10": 0.5, "cpal_lr": 0.7999, "cpal_lr lam=2": 0.99, "cpal_lr lam=0": 0.8}
    [study], _ = collect(*(job({arm: accuracy, "random": 0.8}) for arm, accuracy in arms.items()))
    wins, accuracy, *others = tables_of(study)
    assert accuracy.shown["strategy"].tolist() == [
        *(f"cpal_lr lam={lam}" for lam in (0, 0.3, 2, 10)),
        "random",
        BEST_OF_GRID,
    ]
    assert list(accuracy.shown) == ["strategy", "20 labels", "28 labels", "36 labels"]
    shown = ranking(study).shown
    assert shown["#"].tolist() == list("12245")
    assert shown["vs leader"].tolist() == ["leads", *["-19.0 worse"] * 3, "-49.0 worse"]
    assert shown["vs random"].tolist() == ["+19.0 better", "0.0", "", "0.0", "-30.0 worse"]
    assert ["".join(row[2:]) for row in wins.shown.to_numpy()] == ["WWWW", "L··W", "L··W", "L··W", "LLLL"]
    assert not any("verdict" in table.values or "-0.0" in table.shown.to_string() for table in others)


def test_sets_are_named_after_their_score(job, collect):
    [study], _ = collect(job(changes={"settings.conformal.score": "aps"}))
    *_, sets = tables_of(study)
    assert sets.shown["score"].tolist() == ["aps"] and "gamma" not in sets.caption and "SinP the share" in sets.caption


def test_mean_ranks_count_each_data_set_once_and_only_what_is_comparable(job, collect):
    reverse = {"cpal_lr": 0.7, "random": 0.8}
    jobs = [
        *(job(changes={"study": study}) for study in "abc"),
        job(reverse | {"mclu": 0.9}, changes={"study": "d", "data": "other"}),
        job(reverse, seeds=[0], changes={"study": "e", "data": "one seed"}),
        job(reverse, changes={"study": "f", "data": "other code", "code": "other"}),
    ]
    studies, _ = collect(*jobs)
    table = mean_ranks(studies)
    assert table.values["mean_rank"].tolist() == [1.5, 1.5]
    assert table.caption.endswith(
        "Section 4 is left out for having one seed. Section 5 is left out for running other code of cpal's."
    )
    more = [job({"mclu": 0.7, "random": 0.8}, changes={"study": "g", "data": "zebras"})]
    assert mean_ranks(collect(*jobs, *more)[0]).caption.endswith("Section 7 is left out for lacking cpal_lr.")
    assert mean_ranks(studies[:3]) is None


def test_jobs_that_never_started_are_named(real, tmp_path):
    manifest = read_manifest(real.folder) | {"finished": False, "choices": {"learner": "svm"}}
    files = {
        "started/run.json": json.dumps(manifest),
        "refused/cpal-error.txt": "trials=1 learner=svm strategy.lam=-1: lam must be 0 or more",
        "other tool/run.json/notes": "",
        "broken/multirun.yaml": "!!python/object/apply:os.getcwd []",
    }
    sweeper = {"_target_": "hydra.BasicSweeper", "params": {"learner": "svm,logistic"}}
    hydra = {"sweeper": sweeper, "overrides": {"task": ["trials=1", "strategy.lam=0.3,-1"]}}
    files["multirun.yaml"] = OmegaConf.to_yaml({"hydra": hydra, "conformal": {}})
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    problems = "\n".join(read_jobs(tmp_path)[1]) + "\n"
    assert "2 of 4 jobs never started" in problems
    assert ": learner=logistic strategy.lam=0.3; learner=logistic strategy.lam=-1\n" in problems
    assert 'Folder "started": the job was interrupted' in problems and "is not cpal's" in problems
    assert 'Folder "broken": its multirun.yaml cannot be read' in problems


def test_superseded_results_are_named_or_compared(real, tmp_path):
    shutil.copytree(real.folder, tmp_path / "job")
    for number, changes in enumerate([{"origin": "old"}, {}, {"origin": "old", "finished": False}], 1):
        folder = shutil.copytree(real.folder, tmp_path / "job" / "superseded" / str(number))
        (folder / "run.json").write_text(json.dumps(real.manifest | changes))
    [_], [note] = read_jobs(tmp_path)
    assert note.endswith('in "job/superseded/1". `cpal report --superseded` compares them.')
    jobs, problems = read_jobs(tmp_path, with_superseded=True)
    assert [job.name for job in jobs] == ["job", "job/superseded/1"] and not problems
