"""Copy labelled images into a folder for each class.

The copies are made in a hidden folder, and come into view once all are there. Nothing but that folder is ever deleted.
"""

import filecmp
import hashlib
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from cpal.errors import require
from cpal.labelling.project import require_outside
from cpal.progress import progress
from cpal.writing import SCRATCH_NAME

UNFINISHED = re.compile(r"\.cpal-unfinished-[0-9a-f]{32}")
MAX_NAME_BYTES = 255
"""The longest name that the common file systems take."""
KEPT_BYTES = 120
"""How much of a longer name is kept."""


def check_class_folders(folders: Path, root: Path | None, other_outputs: Iterable[Path | None] = ()) -> None:
    """The folder must be new or empty, or hold only what an interrupted export may have left."""
    require_outside(folders, root)
    not_empty = f"{folders} is not empty. Choose a new folder."
    require(not root or not root.resolve().is_relative_to(folders.resolve()), not_empty)
    outputs = {path.resolve() for path in other_outputs if path}
    for file in _files_below(folders):
        is_output = file.resolve() in outputs or SCRATCH_NAME.fullmatch(file.name)
        require(is_output or (root and _is_copy(file, folders, root)), not_empty)


def copy_into_class_folders(labels: Mapping[str, str], root: Path, folders: Path) -> None:
    """`labels` has the name of the class for each path below `root`."""
    originals = {Path(folder_name(label), path): root / path for path, label in labels.items()}
    present = {file.relative_to(folders) for file in _files_below(folders) if _is_copy(file, folders, root)}
    require(present <= originals.keys(), f"{folders} is not empty: it is sorted by other labels. Choose a new folder.")
    missing = [place for place in originals if place not in present]
    folders.mkdir(parents=True, exist_ok=True)
    for entry in list(folders.iterdir()):
        if UNFINISHED.fullmatch(entry.name):
            shutil.rmtree(entry)
    unfinished = folders / f".cpal-unfinished-{uuid.uuid4().hex}"
    try:
        for place in progress(missing, "Copying"):
            shutil.copyfile(originals[place], _with_parents(unfinished / place))
        for place in missing:
            require(not (folders / place).exists(), f"{folders / place} is in the way. Choose a new folder.")
            (unfinished / place).rename(_with_parents(folders / place))
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def _with_parents(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _files_below(folder: Path) -> Iterator[Path]:
    """Links count as files. Unfinished copies are left out."""
    for entry in folder.iterdir() if folder.exists() else ():
        if entry.is_symlink() or not entry.is_dir():
            yield entry
        elif not UNFINISHED.fullmatch(entry.name):
            yield from _files_below(entry)


def _is_copy(file: Path, folders: Path, root: Path) -> bool:
    """Whether a file in some class's folder equals the image with the same path."""
    _, *below_class = file.relative_to(folders).parts
    original = root.joinpath(*below_class)
    return original.is_file() and not file.is_symlink() and filecmp.cmp(file, original, shallow=False)


def folder_name(name: str) -> str:
    """A class's name, percent-encoded to be a single folder on any system. Distinct names stay distinct.

    >>> folder_name("../a"), folder_name("CON"), folder_name("café 1")
    ('%2E.%2Fa', '%43ON', 'café 1')
    """
    forbidden_character = r'[<>:"/\\|?*%]'
    outer_dot = r"^\.|\.$"
    start_of_windows_device = r"^(?=(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[\d¹²³]) *(\.|$))."
    unsafe = f"{forbidden_character}|{outer_dot}|{start_of_windows_device}"
    return _shortened(re.sub(unsafe, lambda match: f"%{ord(match[0]):02X}", name, flags=re.IGNORECASE))


def _shortened(name: str) -> str:
    """A name that is too long ends in its hash, after a mark that no encoded name holds."""
    encoded = name.encode()
    if len(encoded) <= MAX_NAME_BYTES:
        return name
    start = encoded[:KEPT_BYTES].decode(errors="ignore")
    return f"{start}%~{hashlib.sha256(encoded).hexdigest()[:16]}"
