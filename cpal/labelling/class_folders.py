"""Copy labelled images into a folder for each class."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from cpal.errors import require
from cpal.labelling.project import require_outside
from cpal.progress import progress


def check_class_folders(folders: Path, root: Path | None) -> None:
    require_outside(folders, root)
    require(not folders.exists() or not any(folders.iterdir()), f"{folders} is not empty. Choose a new folder.")


def copy_into_class_folders(labels: Mapping[str, str], root: Path, folders: Path) -> None:
    """`labels` has the name of the class for each path below `root`."""
    for path, label in progress(labels.items(), "Copying"):
        target = folders / folder_name(label) / path
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(root / path, target)


def folder_name(name: str) -> str:
    """A class's name, percent-encoded to be a single folder on any system. Distinct names stay distinct.

    >>> folder_name("../a"), folder_name("CON"), folder_name("café 1")
    ('%2E.%2Fa', '%43ON', 'café 1')
    """
    forbidden_character = r'[<>:"/\\|?*%]'
    outer_dot = r"^\.|\.$"
    start_of_windows_device = r"^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))."
    unsafe = f"{forbidden_character}|{outer_dot}|{start_of_windows_device}"
    return re.sub(unsafe, lambda match: f"%{ord(match[0]):02X}", name, flags=re.IGNORECASE)
