"""The ranges that a project's 16-bit and float images are scaled by: those of the files in its folder."""

from collections.abc import Mapping

from cpal.data.ranges import Extremes, spans
from cpal.labelling.project import Project


def save_extremes(project: Project, found: Mapping[str, Extremes | None]) -> None:
    """Store the least and largest value of each deep file, by its checksum."""
    rows = [(sha256, each.range_name, each.low, each.high) for sha256, each in found.items() if each]
    project.store.save_extremes(rows)


def known_extremes(project: Project, checksums: Mapping[str, str]) -> dict[str, Extremes]:
    """The stored extremes of the deep files, by path. `checksums` gives each path's checksum."""
    stored = {sha256: Extremes(name, low, high) for sha256, name, low, high in project.store.extremes()}
    return {path: stored[sha256] for path, sha256 in checksums.items() if sha256 in stored}


def fit_ranges(project: Project, present: Mapping[str, Extremes]) -> None:
    """Set the ranges to span these files. A change drops the deep images' features, so they are embedded again."""
    with project.transaction():
        for name, span in spans(present.values()).items():
            if list(span) != project.setting(name):
                project.set(**{name: span})
                project.store.drop_deep_vectors()
