"""Read the callbacks' states from a Lightning checkpoint, without running any code from it."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

from cpal.errors import InputError, require


class Skipped:
    """Stands in for every class and function that torch would not load, as among a module's hyperparameters."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class SkippedDict:
    """The same for a kind of dict, which torch fills only if it is a plain one."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return OrderedDict()


def callback_states(path: Path) -> dict[str, Any]:
    """By each callback's `state_key`."""
    require(path.is_file(), f"There is no checkpoint {path}. Check the path.")
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins: Any = [(SkippedDict if name.lower().endswith("dict") else Skipped, name) for name in names]
        with torch.serialization.safe_globals(stand_ins):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} holds objects that cannot be read without running code. If you trust it, load it yourself, "
            'and give load_state_dict its entry for this callback, under "callbacks".'
        ) from None
    except PermissionError:
        raise
    except (OSError, RuntimeError, ValueError, EOFError, LookupError):
        raise InputError(f"{path} is damaged, or is not a checkpoint. Restore it from a copy.") from None
    return checkpoint.get("callbacks", {}) if isinstance(checkpoint, dict) else {}
