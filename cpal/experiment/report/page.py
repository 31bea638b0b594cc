"""Write the report's page and files."""

import base64
import logging
import re
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from cpal.experiment.drawing import save_figure
from cpal.experiment.report.collect import collect
from cpal.experiment.report.comparisons import Table, overview, tables_of
from cpal.experiment.report.figures import figures_of
from cpal.experiment.tables import write_csv
from cpal.progress import progress
from cpal.writing import atomic

log = logging.getLogger(__name__)


def write_report(root: Path, out: Path) -> Path:
    """Returns the page, which needs none of the files beside it."""
    studies, problems = collect(root)
    for line in problems:
        log.warning(f"warning: {line}")
    sections = []
    for study in progress(studies, "Drawing", delay=2):
        # A study keeps its file names as others join, so a new report replaces the old one's files.
        name = re.sub(r"[^a-z0-9]+", "_", f"{study.manifest['data']} {study.manifest['learner']}".lower())
        stem = f"{name.strip('_')[:60]}_{study.manifest['study'][:8]}"
        figures = {name: _save_figure(each, out / "figures", f"{stem}_{name}") for name, each in figures_of(study)}
        tables = [_save_table(table, out / "tables", f"{stem}_{table.name}") for table in tables_of(study)]
        sections.append({"study": study, "stem": stem, "figures": figures, "tables": tables})
    if summary := overview(studies):
        _save_table(summary, out / "tables", summary.name)
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    html = templates.get_template("page.html").render(sections=sections, summary=summary, problems=problems)
    with atomic(out / "index.html") as scratch:
        scratch.write_text(html, encoding="utf-8", errors="backslashreplace")
    return out / "index.html"


def _save_figure(figure: Figure, folder: Path, stem: str) -> str:
    """Returns the PNG as base64."""
    for suffix in ("png", "pdf"):
        save_figure(figure, folder / f"{stem}.{suffix}")
    return base64.b64encode((folder / f"{stem}.png").read_bytes()).decode()


def _save_table(table: Table, folder: Path, stem: str) -> Table:
    write_csv(table.values, folder / f"{stem}.csv")
    latex = table.shown.astype(str).to_latex(index=False, escape=True).replace("±", r"$\pm$")
    with atomic(folder / f"{stem}.tex") as scratch:
        scratch.write_text(f"% {' '.join(table.caption.split())}\n{latex}", encoding="utf-8", errors="backslashreplace")
    return table
