import re

import pandas as pd
import pytest
from scipy.stats import ttest_rel
from typer.testing import CliRunner

from cpal.cli import app
from cpal.errors import InputError
from cpal.experiment.report.by_budget import BEST_OF_GRID
from cpal.experiment.report.collect import collect
from cpal.experiment.report.comparisons import overview, tables_of
from cpal.experiment.report.figures import figures_of
from cpal.experiment.report.page import write_report
from cpal.experiment.report.verdicts import conclusion, ranking


def tables(study):
    return {table.name: table for table in tables_of(study)}


def test_each_seed_counts_once_and_studies_stay_apart(run, small, tmp_path):
    run(*small, into="a")
    run(*small, "seed=2", "strategy.lam=2", into="b")
    for i, change in enumerate(["data.seed=1", "learner.estimator.C=5", "protocol=rounds"]):
        run(*small, "trials=1", "baselines=[]", change, into=f"other{i}")
    studies, _ = collect(tmp_path)
    found = {
        study.title.removeprefix("gaussians_2.5, svm, "): study.fixed["arm"].unique().tolist() for study in studies
    }
    assert found == {
        "seeds 0-2": ["cpal_lr", "random"],
        "seeds 2-4": ["cpal_lr lam=2", "random"],
        "data.seed=1": ["cpal_lr"],
        "learner.estimator.C=5": ["cpal_lr"],
        "protocol=rounds": ["cpal_lr"],
    }
    assert studies[0].differences == ["protocol=once", "data.seed=0", "learner.estimator.C=0.01"]


def test_the_tables_follow_from_the_results(run, small, tmp_path, capsys):
    results = run(*small, "trials=6", "baselines=[random,mclu,random_all]", "grid.eta_scale=[1,8]", "grid.lam=[0,3]")
    [study], _ = collect(tmp_path)
    found = tables(study)
    at_16 = results.query("acquired == 16")
    by_seed = at_16.query("not in_grid").pivot(index="seed", columns="strategy", values="accuracy")

    accuracy = found["accuracy"].values.query("acquired == 16").set_index("strategy")["mean"]
    ours = "cpal_lr eta_scale=1 lam=0.3"
    assert found["accuracy"].shown["strategy"].tolist() == [ours, "random", "mclu", "random_all", BEST_OF_GRID]
    assert accuracy["mclu"] == pytest.approx(100 * by_seed["mclu"].mean())
    assert accuracy[BEST_OF_GRID] == pytest.approx(
        100 * at_16.query("strategy == 'cpal_lr'").groupby("seed")["accuracy"].max().mean()
    )

    differences = found["against_random"].values.query("acquired == 16").set_index("strategy")
    assert differences.loc["mclu", "mean"] == pytest.approx(100 * (by_seed["mclu"] - by_seed["random"]).mean())
    assert (differences["labels"] == at_16["labels"].max()).all()

    means = results.query("acquired > 0 and not in_grid").groupby(["seed", "strategy"])["accuracy"].mean().unstack()
    means = means.rename(columns={"cpal_lr": ours})
    ranked = ranking(study).values.set_index("strategy")["mean"]
    assert ranked.to_dict() == pytest.approx((100 * means.mean()).to_dict()) and ranked.is_monotonic_decreasing
    pairs = found["wins"].values.set_index(["strategy", "against"])
    assert pairs.loc[(ours, "random"), "p"] >= 0.999 * ttest_rel(means[ours], means["random"]).pvalue
    assert pairs["p_holm"].min() == pytest.approx(min(1, pairs["p"].min() * 6))
    assert conclusion(study) in " ".join(capsys.readouterr().out.split())


def test_coverage_and_set_size_stand_beside_the_papers_measures(run, small, tmp_path, capsys):
    results = run(*small, "budgets=[8]", "baselines=[random_all]")
    ours = results.query("strategy == 'cpal_lr' and acquired == 8")
    coverage = 100 * (1 - ours["val_e"].mean())
    set_size = 4 * ours["avg_c"].mean()
    printed = capsys.readouterr().out
    assert re.search(r"coverage +set size +ValE", printed) and "nan" not in printed
    assert re.search(rf"cpal_lr +8 .* {coverage:.1f} +{set_size:.2f} ", printed)

    table = tables(collect(tmp_path)[0][0])["sets"]
    assert table.shown["coverage"].item().startswith(f"{coverage:.1f} ± ")
    assert table.shown["set size"].item().startswith(f"{set_size:.2f} ± ")
    avg_c = table.values.set_index("metric").loc["avg_c"]
    assert (avg_c["coverage"], avg_c["set_size"]) == pytest.approx((coverage, set_size))
    assert avg_c["set_size_half_width"] == pytest.approx(4 * avg_c["half_width"] / 100)


def test_the_page_is_whole_and_every_figure_states_its_seeds(run, tmp_path):
    run(
        "+experiment=synthetic_svm", "trials=2", "grid.lam=[0,3]", "conformal.gammas=[0,1]", "conformal.epsilons=[0.05]"
    )
    printed = CliRunner().invoke(app, ["report", str(tmp_path / "run"), "--superseded"]).stdout
    out = tmp_path / "run" / "report"
    [study], _ = collect(tmp_path)
    assert printed.split() == f"{study.title} {conclusion(study)} {out / 'index.html'}".split()
    page = (out / "index.html").read_text(encoding="utf-8")
    assert [source[:22] for source in re.findall(r'src="([^"]*)"', page)] == ["data:image/png;base64,"] * 4
    assert "[96.4]" in page and "[92.6]" in page and "best gamma on test" in page
    assert re.findall("<details open><summary>(.*?)<", page) == ["Figure: accuracy by eta and lambda"]
    files = pd.Series([path.suffix for path in out.glob("*/*")]).value_counts().to_dict()
    assert files == {".png": 4, ".pdf": 4, ".csv": 5, ".tex": 5}
    assert r"cpal\_lr lam=0.3 & " in next(out.glob("tables/*accuracy.tex")).read_text()
    assert set(pd.read_csv(next(out.glob("tables/*wins.csv")))["against"]) == {"cpal_lr", "random"}
    for draw in figures_of(study).values():
        assert re.search(r"\d\sseed", draw(5.5).get_suptitle())


def test_table_5_marks_what_was_not_run(run, small, tmp_path):
    run(*small, "budgets=[8]")
    [study], _ = collect(tmp_path)
    assert overview([study]) is None and tables(study)["accuracy"].values["paper"].isna().all()
    study.manifest.update(data="yaleb", sizes={"initial": 304, "pool": 912, "test": 200})
    study.results.replace({"acquired": {8: 300}}, inplace=True)
    cells = overview([study]).shown["smallest budget"]
    assert cells.str.contains("not run").sum() == 8 and re.fullmatch(r"300: \d\d\.\d ± .* \[88\.0\]", cells[1])


def test_names_stay_text_and_one_seed_is_enough(run, photos, tmp_path):
    root = photos.rename(tmp_path / "<b>$x^$")
    run("data=folder", f"data.root='{root}'", "learner=svm", "data.size=4", "trials=1", "baselines=[]", "strategy=mclu")
    page = write_report(tmp_path / "run", tmp_path / "report").read_text(encoding="utf-8")
    assert "&lt;b&gt;$x^$" in page and "<b>" not in page and ">nan" not in page


def test_a_new_report_replaces_the_old_ones_files(run, small, tmp_path):
    for into, change in {"first": "data.sigma=3", "second": "data.sigma=1"}.items():
        run(*small, "trials=1", "baselines=[]", change, into=into)
        write_report(tmp_path, tmp_path / "report")
    assert len(list(tmp_path.glob("report/figures/*curves.png"))) == 2


def test_a_folder_without_runs_is_refused(tmp_path):
    with pytest.raises(InputError, match="no finished run"):
        collect(tmp_path)
