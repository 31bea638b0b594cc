"""Write the report's page and files."""

import base64
import logging
import re
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2

from cpal.experiment.drawing import rendered
from cpal.experiment.layout import NARROW, WIDE
from cpal.experiment.report.across import across
from cpal.experiment.report.cells import columns_of, holds_numbers, naming_columns
from cpal.experiment.report.collect import collect
from cpal.experiment.report.comparisons import tables_of
from cpal.experiment.report.figures import FIGURE_TITLES, Drawing, figures_of
from cpal.experiment.report.files import PAGE, replacing_earlier_files
from cpal.experiment.report.latex import latex_of
from cpal.experiment.report.sentences import NO_WINNER
from cpal.experiment.report.study import Study
from cpal.experiment.report.table import Table
from cpal.experiment.report.verdicts import conclusion, ranking
from cpal.experiment.report.words import counted, moment
from cpal.experiment.summary import LINE_WIDTH
from cpal.experiment.tables import write_csv
from cpal.progress import progress
from cpal.writing import atomic

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Picture:
    """A figure on the page, for a wide screen and for a phone. Each is a PNG file's content."""

    title: str
    wide: bytes
    narrow: bytes
    starts_open: bool


@dataclass(frozen=True)
class Section:
    """A study's part of the page. Its first picture and first table are in view, and the others fold away."""

    study: Study
    stem: str
    conclusion: str
    pictures: list[Picture]
    tables: list[Table]


def write_report(root: Path, out: Path, with_superseded: bool = False) -> Path:
    """Report every job below `root` into the folder `out`, and print each section's conclusion.

    Returns the page, which needs no file beside it.
    """
    studies, problems = collect(root, with_superseded)
    for line in problems:
        log.warning(f"warning: {line}")
    with replacing_earlier_files(out) as written:
        sections = [_save_study(study, out, written) for study in progress(studies, "Drawing", delay=2)]
        summaries = across(studies)
        for table in summaries:
            _save_table(table, out / "tables", table.name, written)
        with atomic(out / PAGE) as scratch:
            scratch.write_text(page_of(sections, summaries, problems), encoding="utf-8", errors="backslashreplace")
    for section in sections:
        text = textwrap.fill(section.conclusion, LINE_WIDTH, break_on_hyphens=False)
        print(f"{section.study.title}\n{text}\n")
    return out / PAGE


def page_of(sections: list[Section], summaries: list[Table], problems: list[str]) -> str:
    """The page's HTML."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    helpers = (columns_of, counted, moment, naming_columns, zip)
    templates.globals |= {helper.__name__: helper for helper in helpers}
    templates.globals["NO_WINNER"] = NO_WINNER
    templates.tests["opens"] = lambda opening, text: text.startswith(opening)
    templates.filters |= {"address": _data_address, "holds_numbers": holds_numbers}
    return templates.get_template("page.html").render(sections=sections, summaries=summaries, problems=problems)


def _save_study(study: Study, out: Path, written: list[Path]) -> Section:
    slug = re.sub(r"[^a-z0-9]+", "_", f"{study.manifest['data']} {study.manifest['learner']}".lower()).strip("_")
    stem = f"{slug[:60]}_{study.key}"
    pictures = []
    for name, draw in figures_of(study).items():
        wide = _save_figure(draw, out / "figures", f"{stem}_{name}", written)
        kind = name.partition("-")[0]
        starts_open = kind == "heat_map" and study.standings.unranked > 0  # nothing else shows a grid's cells
        pictures.append(Picture(FIGURE_TITLES[kind], wide, rendered(draw(NARROW), "png"), starts_open))
    tables = [ranking(study), *tables_of(study)]
    for table in tables:
        _save_table(_with_short_names(table, study), out / "tables", f"{stem}_{table.name}", written)
    return Section(study, stem, conclusion(study), pictures, tables)


def _with_short_names(table: Table, study: Study) -> Table:
    """A CSV file names arms as the jobs do, so that a script finds them whatever else a section holds."""
    columns = [name for name in ("strategy", "against") if name in table.values]
    short = {name: table.values[name].map(study.short_name) for name in columns}
    return replace(table, values=table.values.assign(**short))


def _save_figure(draw: Drawing, folder: Path, stem: str, written: list[Path]) -> bytes:
    """Save it as PNG and PDF, and return the PNG."""
    figure = draw(WIDE)
    contents = {suffix: rendered(figure, suffix) for suffix in ("png", "pdf")}
    for suffix, content in contents.items():
        _save(content, folder / f"{stem}.{suffix}", written)
    return contents["png"]


def _save_table(table: Table, folder: Path, stem: str, written: list[Path]) -> None:
    """Save it as CSV and LaTeX."""
    write_csv(table.values, folder / f"{stem}.csv")
    written.append(folder / f"{stem}.csv")
    _save(latex_of(table).encode(), folder / f"{stem}.tex", written)


def _save(content: bytes, path: Path, written: list[Path]) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)
    written.append(path)


def _data_address(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
