"""Write the report's page and files."""

import base64
import logging
import re
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from cpal.experiment.drawing import save_figure
from cpal.experiment.report.collect import Study, collect
from cpal.experiment.report.comparisons import overview, tables_of
from cpal.experiment.report.figures import figures_of
from cpal.experiment.report.table import Table
from cpal.experiment.tables import write_csv
from cpal.progress import progress
from cpal.writing import atomic

log = logging.getLogger(__name__)


def write_report(root: Path, out: Path) -> Path:
    """Report every job below `root` into the folder `out`. Returns the page, which needs no file beside it."""
    studies, problems = collect(root)
    for line in problems:
        log.warning(f"warning: {line}")
    sections = [_save_study(study, out) for study in progress(studies, "Drawing", delay=2)]
    summary = overview(studies)
    if summary:
        _save_table(summary, out / "tables", summary.name)
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    html = templates.get_template("page.html").render(sections=sections, summary=summary, problems=problems)
    with atomic(out / "index.html") as scratch:
        scratch.write_text(html, encoding="utf-8", errors="backslashreplace")
    return out / "index.html"


def _save_study(study: Study, out: Path) -> dict[str, Any]:
    """Save a study's figures and tables, and return its section of the page."""
    # A study keeps its file names as others join, so a new report replaces the old one's files.
    manifest = study.manifest
    slug = re.sub(r"[^a-z0-9]+", "_", f"{manifest['data']} {manifest['learner']}".lower()).strip("_")
    stem = f"{slug[:60]}_{manifest['study'][:8]}"
    figures = {}
    for name, figure in figures_of(study):
        figures[name] = _save_figure(figure, out / "figures", f"{stem}_{name}")
    tables = list(tables_of(study))
    for table in tables:
        _save_table(table, out / "tables", f"{stem}_{table.name}")
    return {"study": study, "stem": stem, "figures": figures, "tables": tables}


def _save_figure(figure: Figure, folder: Path, stem: str) -> str:
    """Save it as PNG and PDF, and return the PNG as base64, for the page."""
    for suffix in ("png", "pdf"):
        save_figure(figure, folder / f"{stem}.{suffix}")
    return base64.b64encode((folder / f"{stem}.png").read_bytes()).decode()


def _save_table(table: Table, folder: Path, stem: str) -> None:
    """Save it as CSV and LaTeX."""
    write_csv(table.values, folder / f"{stem}.csv")
    latex = table.shown.astype(str).to_latex(index=False, escape=True).replace("±", r"$\pm$")
    caption = " ".join(table.caption.split())  # on one line, as a comment
    with atomic(folder / f"{stem}.tex") as scratch:
        scratch.write_text(f"% {caption}\n{latex}", encoding="utf-8", errors="backslashreplace")
