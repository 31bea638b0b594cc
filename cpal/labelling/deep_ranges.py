"""The ranges that a project's 16-bit and float images are scaled by: those of the files in its folder now."""

from collections.abc import Mapping

from cpal.data.ranges import Extremes, spans
from cpal.labelling.project import Project


def note_extremes(project: Project, found: Mapping[str, Extremes | None]) -> None:
    """By each file's checksum."""
    rows = [(sha256, each.range_name, each.low, each.high) for sha256, each in found.items() if each]
    with project.transaction():
        project.db.executemany("INSERT OR REPLACE INTO extremes VALUES (?, ?, ?, ?)", rows)


def known_extremes(project: Project, checksums: Mapping[str, str]) -> dict[str, Extremes]:
    """By path, for those of the files that are deep."""
    stored = {sha256: Extremes(*rest) for sha256, *rest in project.rows("SELECT * FROM extremes")}
    return {path: stored[sha256] for path, sha256 in checksums.items() if sha256 in stored}


def fit_ranges(project: Project, present: Mapping[str, Extremes]) -> None:
    """Another range has the deep images embedded again."""
    with project.transaction():
        for name, span in spans(present.values()).items():
            if list(span) != project.setting(name):
                project.set(**{name: span})
                project.rows("DELETE FROM features WHERE item IN (SELECT id FROM items WHERE deep)")
