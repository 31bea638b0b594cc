"""The user's own features, from NumPy files."""

import zipfile
from pathlib import Path

import numpy as np
import scipy.sparse

from cpal.data.dataset import Data, named_data
from cpal.errors import InputError, require
from cpal.numerics.tensors import as_finite, least_precision

FEATURE_NAMES = ("features", "embeddings", "x", "data", "arr_0")
LABEL_NAMES = ("labels", "y", "targets", "target", "arr_1")


def arrays(root: str | None, labels: str | None = None) -> Data:
    """A data set of ready features, of text, tables or anything else, with one row for each item.

    Args:
        root: a `.npy` file, or a `.npz` file with `features` and `labels` (or `x` and `y`) and, if there
            is a test split, a boolean `is_test`; or a file of `scipy.sparse.save_npz`.
        labels: a `.npy` file of class numbers or names, unless `root` holds them.

    Returns:
        (n, d) features, whose ids are their row numbers.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.savez(f"{folder}/pets.npz", features=np.eye(3), labels=["cat", "dog", "cat"])
        ...     data = arrays(f"{folder}/pets.npz")
        >>> data.classes, data.labels
        (['cat', 'dog'], tensor([0, 1, 0]))
    """
    require(root, "data.root is not set. Give a .npz file of features and labels, or a .npy file with data.labels.")
    found = _read(str(root), "features")
    if labels:
        found |= _read(labels, "labels")
    features = as_finite(_first_named(found, FEATURE_NAMES, root), f"The features in {root}", 2)
    features = features.to(least_precision(features))
    targets = _first_named(found, LABEL_NAMES, root)
    if targets.shape[1:] == (1,):
        targets = targets[:, 0]
    is_test = found.get("is_test", np.zeros(len(features), bool))
    for name, column in {"labels": targets, "is_test": is_test}.items():
        require(column.shape == (len(features),), f"{name} must have the shape ({len(features)},), got {column.shape}.")
    if targets.dtype.kind == "f":
        require((targets == targets.round()).all(), "labels holds NaN or fractions; every item needs a class.")
        targets = targets.astype(int)
    elif targets.dtype.kind == "S":  # byte strings
        targets = targets.astype(str)
    ids = [str(row) for row in range(len(features))]
    return named_data(Path(str(root)).stem, features, targets.tolist(), ids, is_test.astype(bool).tolist())


def _read(path: str, role: str) -> dict[str, np.ndarray]:
    """A file's arrays by lower-case name. A lone array, dense or sparse, gets the name `role`."""
    try:
        content = np.load(Path(path).expanduser(), allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {role: content}
        if {"format", "shape", "data"} <= set(content):  # the keys of scipy.sparse.save_npz
            return {role: scipy.sparse.load_npz(Path(path).expanduser())}
        return {key.lower(): content[key] for key in content}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        cause = "it holds Python objects or is no NumPy file" if "pickle" in str(error) else error
        raise InputError(f"{path} cannot be read ({cause}). Save numbers or plain strings with numpy.savez.") from None


def _first_named(found: dict[str, np.ndarray], names: tuple[str, ...], root: str | None) -> np.ndarray:
    name = next((name for name in names if name in found), None)
    require(name, f"{root} holds {', '.join(found)}, but no {names[0]}. Save them in it, or set data.labels.")
    return found[str(name)]
