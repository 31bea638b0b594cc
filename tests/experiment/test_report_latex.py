import os
import re
import shutil
import subprocess

import pandas as pd
import pytest

from cpal.experiment.report.across import across
from cpal.experiment.report.comparisons import tables_of
from cpal.experiment.report.latex import latex_of
from cpal.experiment.report.table import Table
from cpal.experiment.report.verdicts import ranking
from tests.experiment import made_up

TOO_WIDE = r"\noindent\begin{tabular}{l}" + "too wide " * 12 + r"\end{tabular}"


def table_of(columns, caption=""):
    return Table("made_up", caption, pd.DataFrame(columns), pd.DataFrame())


def every_table():
    large = made_up.study([*made_up.TEN, *made_up.ODD], budgets=range(50, 1100, 50), seeds=2, data=made_up.ODD[-1])
    uneven = made_up.study(made_up.SWEEP, uneven=True)
    papers = made_up.study(made_up.TEN, budgets=[300, 400, 500], data="yaleb")
    papers.manifest["sizes"] |= {"initial": 304, "pool": 912}
    papers.manifest["settings"]["protocol"] = "once"
    papers.manifest["learner"] = "svm"
    studies = [large, uneven, papers]
    characters = [chr(code) for code in [*range(0x180), *range(0x3B1, 0x3CA), 0x2212, 0xDC80]]
    return [
        *(table for study in studies for table in (ranking(study), *tables_of(study))),
        *across(studies),
        table_of({"name": [character * 60 for character in characters]}, caption="".join(characters)),
        table_of(dict.fromkeys(made_up.ODD, made_up.ODD)),
    ]


def overfull_boxes(sources, folder):
    """Compile them in one plain article, and return LaTeX's complaints about each."""
    if not os.environ.get("REQUIRE_PDFLATEX"):
        has_tex = shutil.which("pdflatex") and shutil.which("kpsewhich")
        if not has_tex or subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).returncode:
            pytest.skip("needs pdflatex with booktabs")
    lines = [r"\documentclass{article}", r"\usepackage{booktabs}", r"\begin{document}"]
    for i, source in enumerate(sources):
        (folder / f"{i}.tex").write_text(source, encoding="utf-8")
        lines.append(rf"\typeout{{NEXT TABLE}}\input{{{i}}}\clearpage")
    (folder / "article.tex").write_text("\n".join([*lines, r"\end{document}"]))
    command = ["pdflatex", "-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error", "article.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL, timeout=120)
    log = (folder / "article.log").read_text(errors="replace")
    assert done.returncode == 0 and "Missing character" not in log, log[-2000:]
    return [re.findall(r"Overfull.*", part) for part in log.split("NEXT TABLE")[1:]]


def test_every_table_fits_a_plain_article(tmp_path):
    tables = every_table()
    names = {"ranking", "wins", "accuracy", "balanced_accuracy", "against_random", "sets", "mean_ranks", "table5"}
    assert {table.name for table in tables} >= names
    *ours, too_wide = overfull_boxes([*map(latex_of, tables), TOO_WIDE], tmp_path)
    assert too_wide
    assert [(table.name, boxes) for table, boxes in zip(tables, ours, strict=True) if boxes] == []


def test_a_wide_table_goes_on_in_blocks_that_name_their_rows():
    cells = {str(labels): [f"{labels}.1 ± 0.5", f"{labels}.2 ± 0.5"] for labels in range(10, 30)}
    latex = latex_of(table_of({"#": ["1", "2"], "strategy": ["ours", "random"], **cells}))
    assert latex.count(r"\begin{tabular}") == latex.count("1 & ours &") == latex.count("2 & random &") > 1
    assert sorted(re.findall(r"\d\d\.\d", latex)) == sorted(cell[:4] for pair in cells.values() for cell in pair)


def test_numbers_have_real_minus_signs_and_zero_has_none():
    latex = latex_of(table_of({"strategy": ["resnet-18", "[b]"], "gap": ["-1.5 ± 0.2", "-0.0 ± 0.1"]}))
    assert r"resnet-18 & $-$1.5 $\pm$ 0.2 \\" in latex and r"{}[b] & 0.0 $\pm$ 0.1 \\" in latex
