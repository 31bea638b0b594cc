"""Read a finished job's files, and notice whatever is missing from them."""

import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cpal.errors import InputError, require
from cpal.experiment.arms import RANDOM_ALL
from cpal.experiment.manifest import Manifest
from cpal.experiment.tables import COLUMNS, arm_names, read_csv
from cpal.writing import atomic

CORRECT = "correct.npz"
KEYS = ["arm", "seed", "acquired"]


@dataclass(frozen=True, eq=False)
class RunFiles:
    """A job's tables by file name, in the order of their writing, and what is wrong with any of its files.

    Each table but the points gains the column `arm`. The results gain `correct`: which test items the row's model
    got right, or None if that is not known.
    """

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


def read_run(folder: Path, manifest: Manifest) -> RunFiles:
    """Raises `InputError` if `results.csv` cannot be read. One that lacks rows or has others is used, and named."""
    path = folder / "results.csv"
    results = _read(path, manifest)
    require(not results["in_grid"].all(), f"{path} has only the grid's rows left. Run its job again.")
    keys = _all_keys(folder, manifest, results)
    written = _places(results, keys, path)
    order = np.where(written < 0, len(keys), written).argsort(kind="stable")
    results = results.iloc[order].reset_index(drop=True)
    written = written[order]
    run = RunFiles({"results.csv": results.assign(correct=None)})
    if (kept := (written >= 0).sum()) < max(len(keys), len(results)):
        others = f", and {len(results) - kept} others" if len(results) > kept else ""
        run.faults.append(f"{path} has {kept} of the {len(keys)} rows that its job wrote{others}: cut off, or edited.")
    for name, expected in _other_keys(folder, manifest, results[written >= 0]).items():
        try:
            run.tables[name] = _in_order(_read(folder / name, manifest), expected, folder / name)
        except InputError as error:
            run.faults.append(str(error))
    if manifest["arms"]:  # format 1 has no such file
        try:
            correct = _read_correct(folder / CORRECT, written, results, manifest["sizes"]["test"])
            run.tables["results.csv"]["correct"] = correct
        except InputError as error:
            run.faults.append(str(error))
    return run


def write_correct(packed: list[NDArray[np.uint8]], folder: Path) -> None:
    """For each row of the results, `numpy.packbits` of which test items its model got right."""
    with atomic(folder / CORRECT) as scratch:
        np.savez_compressed(scratch, correct=np.stack(packed))


def last_lines(folder: Path) -> dict[str, str]:
    """Of each table, to tell later whether it was cut off within its last cell."""
    return {name: _last_line((folder / name).read_bytes()) for name in COLUMNS if (folder / name).exists()}


def _last_line(content: bytes) -> str:
    return content.rstrip(b"\r\n").rpartition(b"\n")[2].decode(errors="ignore")


def _read(path: Path, manifest: Manifest) -> pd.DataFrame:
    table = read_csv(path)
    content = path.read_bytes()
    if not content.endswith((b"\n", b"\r")):  # some spreadsheets leave out the last line break
        found = _last_line(content)
        written = manifest["last_lines"].get(path.name)
        whole = written and (found == written or not written.startswith(found))
        require(whole, f"{path} seems cut off in its last row. If that row is whole, add a line break after it.")
    return table.assign(arm=arm_names(table)) if "strategy" in table else table


def _all_keys(folder: Path, manifest: Manifest, results: pd.DataFrame) -> pd.DataFrame:
    """The arm, seed and budget of every row that the job wrote."""
    arms = manifest["arms"]
    budgets = manifest["budgets"]
    if not arms:  # format 1 lists neither, but its results and its picks both name them all
        known = results
        with suppress(InputError):
            known = pd.concat([results, _read(folder / "picks.csv", manifest)])
        arms = known["arm"].unique().tolist()
        budgets = sorted(set(known["acquired"]) - {0})
    settings = manifest["settings"]
    seeds = range(settings["seed"], settings["seed"] + settings["trials"])
    return pd.MultiIndex.from_product([arms, seeds, [0, *budgets]], names=KEYS).to_frame(index=False)


def _other_keys(folder: Path, manifest: Manifest, results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """What identifies each row of the tables that go with these results."""
    picks = results.loc[results.index.repeat(results["acquired"]), KEYS]
    keys = {"picks.csv": picks.assign(rank=picks.groupby(level=0).cumcount() + 1)}
    conformal = manifest["settings"]["conformal"]
    with_sets = results.loc[~results["in_grid"] & (results["arm"] != RANDOM_ALL), KEYS]
    if manifest["sizes"]["calibration"] and (conformal["gammas"] or conformal["epsilons"]):
        for name in ("gamma", "epsilon"):
            values = pd.Series([conformal[name], *conformal[f"{name}s"]], name=name, dtype=float)
            with_sets = with_sets.merge(values.drop_duplicates(), how="cross")
        keys["sets.csv"] = with_sets
    if "points.csv" in manifest["last_lines"] or (folder / "points.csv").exists():
        keys["points.csv"] = pd.DataFrame({"seed": [manifest["settings"]["seed"]] * manifest["sizes"]["pool"]})
    return keys


def _in_order(table: pd.DataFrame, keys: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The table with one row for each row of keys, however a spreadsheet has sorted it."""
    if "arm" in keys:
        # The rows of results that someone has deleted are not needed.
        table = table.merge(keys[KEYS].drop_duplicates(), on=KEYS)
        places = _places(table, keys, path)
        table = table[places >= 0].iloc[places[places >= 0].argsort()].reset_index(drop=True)
    require(len(table) == len(keys), f"{path} has {len(table)} rows instead of {len(keys)}: it is cut off, or edited.")
    return table


def _places(table: pd.DataFrame, keys: pd.DataFrame, path: Path) -> NDArray[np.intp]:
    """Which row of the keys each row of the table has, or -1."""
    # A spreadsheet keeps 15 digits of a gamma such as 1/3.
    found = pd.MultiIndex.from_frame(table[keys.columns].round(12))
    places = pd.MultiIndex.from_frame(keys.round(12)).get_indexer(found)
    if found.has_duplicates:
        row = ", ".join(f"{name} {value}" for name, value in table[found.duplicated()][keys.columns].iloc[0].items())
        raise InputError(f"{path} has two rows for {row}. Keep one.")
    return places


def _read_correct(path: Path, rows: NDArray[np.intp], results: pd.DataFrame, test_size: int) -> pd.Series:
    """None for a row whose name or accuracy someone has edited."""
    try:
        with np.load(path, allow_pickle=False) as archive:  # which checks the content's checksum
            correct = np.unpackbits(archive["correct"][rows], axis=1, count=test_size).astype(bool)
        agrees = (rows >= 0) & (correct.sum(1) == (results["accuracy"] * test_size).round())
    except (OSError, ValueError, LookupError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is missing or damaged.") from None
    return pd.Series([row if fits else None for row, fits in zip(correct, agrees, strict=True)], dtype=object)
