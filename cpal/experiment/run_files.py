"""Read a finished job's files, and notice whatever is missing from them."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cpal.errors import InputError, require
from cpal.experiment.arms import RANDOM_ALL
from cpal.experiment.manifest import Manifest
from cpal.experiment.tables import COLUMNS, arm_names, read_csv, with_coverage
from cpal.writing import atomic

CORRECT_FILE = "correct.npz"
RESULT_KEYS = ["arm", "seed", "acquired"]
"""What identifies one result."""
KEY_DECIMALS = 12
"""Keys are compared after rounding, since a spreadsheet keeps only 15 digits of a gamma such as 1/3."""


@dataclass(frozen=True, eq=False)
class RunFiles:
    """The contents of a job's folder.

    Args:
        tables: each table by its file name, with its rows in the order in which the job wrote them. All but the
            points gain the column `arm`. The results gain `correct`: which test items the row's model got right, or
            None if that is not known. They also gain `test_labels`: those items' classes, if the job kept them.
        problems: a sentence for each file that is missing, damaged or incomplete.
    """

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def read_run(folder: Path, manifest: Manifest) -> RunFiles:
    """Read whatever can be read of a finished job.

    Raises `InputError` only if `results.csv` is unreadable. If it lacks rows or has extra ones, it is still used.
    """
    results, written_as, problems = _read_results(folder, manifest)
    run = RunFiles({"results.csv": results.assign(correct=None, test_labels=None)}, problems)
    for name, keys in _expected_keys_of_other_tables(folder, manifest, results[written_as >= 0]).items():
        try:
            table = _read_table(folder / name, manifest)
            run.tables[name] = _in_written_order(table, keys, folder / name)
        except InputError as error:
            run.problems.append(str(error))
    if manifest["arms"]:  # format 1 lists no arms, and has no correct.npz
        try:
            correct = _read_correct(folder / CORRECT_FILE, written_as, results, manifest["sizes"]["test"])
            run.tables["results.csv"]["correct"] = correct
            run.tables["results.csv"]["test_labels"] = _read_test_labels(folder / CORRECT_FILE, results["seed"])
        except InputError as error:
            run.problems.append(str(error))
    return run


def write_correct(packed: list[NDArray[np.uint8]], test_labels: dict[int, NDArray], folder: Path) -> None:
    """Save which test items each row's model got right, as `numpy.packbits`, and any seeds' test labels."""
    seeds = list(test_labels)
    with atomic(folder / CORRECT_FILE) as scratch:
        np.savez_compressed(scratch, correct=np.stack(packed), seeds=seeds, test_labels=list(test_labels.values()))


def last_lines(folder: Path) -> dict[str, str]:
    """The last line of each table, by which a later reader can tell that a file was cut off within its last cell."""
    return {name: _last_line((folder / name).read_bytes()) for name in COLUMNS if (folder / name).exists()}


def _last_line(content: bytes) -> str:
    return content.rstrip(b"\r\n").rpartition(b"\n")[2].decode(errors="ignore")


def _read_results(folder: Path, manifest: Manifest) -> tuple[pd.DataFrame, NDArray[np.intp], list[str]]:
    """The results in their written order, the number that each row was written as (or -1), and any problem."""
    path = folder / "results.csv"
    results = _read_table(path, manifest)
    require(not results["in_grid"].all(), f"{path} has only the grid's rows left. Run its job again.")
    keys = _expected_result_keys(folder, manifest, results)
    written_as = _match_rows(results, keys, path)
    order = np.where(written_as < 0, len(keys), written_as).argsort(kind="stable")  # unknown rows go last

    problems = []
    known = (written_as >= 0).sum()
    unknown = len(results) - known
    if unknown or known < len(keys):
        others = f", and {unknown} others" if unknown else ""
        problems.append(f"{path} has {known} of the {len(keys)} rows that its job wrote{others}: cut off, or edited.")
    return results.iloc[order].reset_index(drop=True), written_as[order], problems


def _read_table(path: Path, manifest: Manifest) -> pd.DataFrame:
    table = read_csv(path)
    _require_whole_last_line(path, manifest)
    if "val_e" in table:
        table = with_coverage(table, manifest["classes"])
    if "strategy" in table:
        table = table.assign(arm=arm_names(table))
    return table


def _require_whole_last_line(path: Path, manifest: Manifest) -> None:
    """A file without a final line break was either cut off, or saved by a spreadsheet that leaves it out."""
    content = path.read_bytes()
    if content.endswith((b"\n", b"\r")):
        return
    found = _last_line(content)
    written = manifest["last_lines"].get(path.name)
    may_be_cut = not written or (found != written and written.startswith(found))
    require(not may_be_cut, f"{path} seems cut off in its last row. If that row is whole, add a line break after it.")


def _expected_result_keys(folder: Path, manifest: Manifest, results: pd.DataFrame) -> pd.DataFrame:
    """The arm, seed and budget of every row that the job wrote."""
    arms = manifest["arms"]
    budgets = manifest["budgets"]
    if not arms:  # format 1 lists neither, but its results and its picks both name them all
        known = results
        with suppress(InputError):
            known = pd.concat([results, _read_table(folder / "picks.csv", manifest)])
        arms = known["arm"].unique().tolist()
        budgets = sorted(set(known["acquired"]) - {0})
    settings = manifest["settings"]
    seeds = range(settings["seed"], settings["seed"] + settings["trials"])
    return pd.MultiIndex.from_product([arms, seeds, [0, *budgets]], names=RESULT_KEYS).to_frame(index=False)


def _expected_keys_of_other_tables(folder: Path, manifest: Manifest, results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each table that goes with these results, what identifies each of its rows."""
    picks = results.loc[results.index.repeat(results["acquired"]), RESULT_KEYS]
    keys = {"picks.csv": picks.assign(rank=picks.groupby(level=0).cumcount() + 1)}

    conformal = manifest["settings"]["conformal"]
    if manifest["sizes"]["calibration"] and (conformal["gammas"] or conformal["epsilons"]):
        has_sets = ~results["in_grid"] & (results["arm"] != RANDOM_ALL)
        set_keys = results.loc[has_sets, RESULT_KEYS]
        for name in ("gamma", "epsilon"):
            values = pd.Series([conformal[name], *conformal[f"{name}s"]], name=name, dtype=float)
            set_keys = set_keys.merge(values.drop_duplicates(), how="cross")
        keys["sets.csv"] = set_keys

    if "points.csv" in manifest["last_lines"] or (folder / "points.csv").exists():
        keys["points.csv"] = pd.DataFrame({"seed": manifest["settings"]["seed"]}, range(manifest["sizes"]["pool"]))
    return keys


def _in_written_order(table: pd.DataFrame, keys: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The table with one row for each row of keys, however a spreadsheet has sorted it."""
    if "arm" in keys:
        # Drop the rows that belong to results which someone has deleted.
        table = table.merge(keys[RESULT_KEYS].drop_duplicates(), on=RESULT_KEYS)
        written_as = _match_rows(table, keys, path)
        is_known = written_as >= 0
        table = table[is_known].iloc[written_as[is_known].argsort()].reset_index(drop=True)
    require(len(table) == len(keys), f"{path} has {len(table)} rows instead of {len(keys)}: it is cut off, or edited.")
    return table


def _match_rows(table: pd.DataFrame, keys: pd.DataFrame, path: Path) -> NDArray[np.intp]:
    """For each row of the table, the index of its row in the keys, or -1."""
    found = pd.MultiIndex.from_frame(table[keys.columns].round(KEY_DECIMALS))
    if found.has_duplicates:
        duplicate = table.loc[found.duplicated(), keys.columns].iloc[0]
        described = ", ".join(f"{name} {value}" for name, value in duplicate.items())
        raise InputError(f"{path} has two rows for {described}. Keep one.")
    return pd.MultiIndex.from_frame(keys.round(KEY_DECIMALS)).get_indexer(found)


def _read_correct(path: Path, written_as: NDArray[np.intp], results: pd.DataFrame, test_size: int) -> pd.Series:
    """For each result, (test_size,) whether its model got each item right; None if its name or accuracy was edited."""
    with _archive(path) as archive:
        correct = np.unpackbits(archive["correct"][written_as], axis=1, count=test_size).astype(bool)
        same_accuracy = correct.sum(1) == (results["accuracy"] * test_size).round()
    unedited = (written_as >= 0) & same_accuracy
    return pd.Series([row if usable else None for row, usable in zip(correct, unedited, strict=True)], dtype=object)


def _read_test_labels(path: Path, seeds: pd.Series) -> pd.Series:
    """For each result, its seed's (test_size,) test labels, or None."""
    with _archive(path) as archive:
        by_seed = dict(zip(archive["seeds"].tolist(), archive["test_labels"], strict=True))
    return seeds.map(by_seed.get)


@contextmanager
def _archive(path: Path) -> Iterator[Mapping[str, NDArray]]:
    """Open a `.npz` file, and name it in any error that comes of reading it."""
    try:
        with np.load(path, allow_pickle=False) as archive:  # NumPy verifies the archive's checksum
            yield archive
    except OSError, ValueError, LookupError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error:
        raise InputError(f"{path} is missing or damaged.") from None
