"""Write the files that leave a project: whole, and never over somebody's work."""

import csv
import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cpal.errors import require
from cpal.labelling.project import Project, require_outside
from cpal.writing import atomic, csv_text

OTHER_FORMATS = {
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers", ".tsv", ".docx", ".pdf", ".html"),
    *(".json", ".jsonl", ".xml", ".yaml", ".yml", ".parquet", ".feather", ".sqlite", ".npy", ".npz"),
    *(".zip", ".gz", ".bz2", ".xz", ".h5", ".onnx", ".safetensors"),
}
"""Suffixes that would make other programs misread a CSV file or a saved model."""


def check_target(project: Project, out: Path) -> None:
    """Only an untouched earlier output is replaced: any other file may hold somebody's work."""
    with suppress(FileNotFoundError):
        out.stat()  # a loop of links fails here, with a plain message
    require_outside(out, project.find_images())
    require(not out.is_dir(), f"{out} is a folder. Give the name of a file.")
    require(out.is_file() or not out.exists(), f"{out} is not a plain file. Give the name of one.")
    for suffix in (out.suffix, out.resolve().suffix):
        require(
            suffix.lower() not in OTHER_FORMATS,
            f"{out}: cpal writes no {suffix} files. Use .csv for labels, which spreadsheets open, and .pt for a model.",
        )
    require(
        may_overwrite(project, out),
        f"{out} holds something else, or has been edited. Choose another name, or delete it.",
    )


def may_overwrite(project: Project, out: Path) -> bool:
    if not out.is_file():
        return not out.exists()
    return not out.stat().st_size or project.store.is_output(file_checksum(out))


def write_csv(project: Project, out: Path, rows: Iterable[Sequence[str]]) -> None:
    with output_file(project, out) as scratch:
        scratch.write_bytes(csv_text(rows).encode())


@contextmanager
def output_file(project: Project, out: Path) -> Iterator[Path]:
    """A scratch file that is recorded as the project's own, and then takes the place of `out`."""
    with atomic(out) as scratch:
        yield scratch
        project.store.add_output(file_checksum(scratch))


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def pipe_separated(names: Iterable[str]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="|", lineterminator="").writerow(names)
    return text.getvalue()
