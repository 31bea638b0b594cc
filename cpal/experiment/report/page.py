"""Write the report's page and files."""

import base64
import re
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from cpal.experiment.report.collect import collect
from cpal.experiment.report.comparisons import Table, overview, tables_of
from cpal.experiment.report.figures import figures_of
from cpal.experiment.tables import write_csv
from cpal.progress import progress
from cpal.writing import atomic

# Users' names stay text, and journals refuse Type 3 fonts.
STYLE: dict[Any, Any] = {"text.parse_math": False, "pdf.fonttype": 42}


def write_report(root: Path, out: Path) -> Path:
    """Returns the page, which needs none of the files beside it."""
    studies, unfinished = collect(root)
    sections = []
    for study in progress(studies, "Drawing", delay=2):
        # A study keeps its file names as others join, so a new report replaces the old one's files.
        name = re.sub(r"[^a-z0-9]+", "_", f"{study.manifest['data']} {study.manifest['learner']}".lower())
        stem = f"{name.strip('_')[:60]}_{study.manifest['study'][:8]}"
        with matplotlib.rc_context(STYLE):
            figures = {name: _save_figure(each, out / "figures", f"{stem}_{name}") for name, each in figures_of(study)}
        tables = [_save_table(table, out / "tables", f"{stem}_{table.name}") for table in tables_of(study)]
        sections.append({"study": study, "stem": stem, "figures": figures, "tables": tables})
    if summary := overview(studies):
        _save_table(summary, out / "tables", summary.name)
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    html = templates.get_template("page.html").render(sections=sections, summary=summary, unfinished=unfinished)
    with atomic(out / "index.html") as scratch:
        scratch.write_text(html, encoding="utf-8")
    return out / "index.html"


def _save_figure(figure: Figure, folder: Path, stem: str) -> str:
    """Returns the PNG as base64."""
    for suffix in ("png", "pdf"):
        with atomic(folder / f"{stem}.{suffix}") as scratch:
            figure.savefig(scratch, dpi=130)
    return base64.b64encode((folder / f"{stem}.png").read_bytes()).decode()


def _save_table(table: Table, folder: Path, stem: str) -> Table:
    write_csv(table.values, folder / f"{stem}.csv")
    latex = table.shown.astype(str).to_latex(index=False, escape=True).replace("±", r"$\pm$")
    with atomic(folder / f"{stem}.tex") as scratch:
        scratch.write_text(f"% {' '.join(table.caption.split())}\n{latex}", encoding="utf-8")
    return table
