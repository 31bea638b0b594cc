"""Read a Lightning checkpoint, without running any code from it."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

from cpal.errors import InputError, require


class Placeholder:
    """Stands in for each class or function that torch refuses to load, such as one among the hyperparameters."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class PlaceholderDict:
    """Stands in for a subclass of dict. It gives a plain `OrderedDict`, since torch sets items in no other class."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return OrderedDict()


def _placeholder_for(name: str) -> type:
    return PlaceholderDict if name.lower().endswith("dict") else Placeholder


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Its weights and its callbacks' states are whole. Objects among its hyperparameters are not."""
    require(path.is_file(), f"There is no checkpoint {path}. Check the path.")
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        placeholders: Any = [(_placeholder_for(name), name) for name in names]
        with torch.serialization.safe_globals(placeholders):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} holds objects that cannot be read without running code. If you trust it, load it yourself, "
            'and give load_state_dict its entry for this callback, under "callbacks".'
        ) from None
    except PermissionError:  # an OSError, but no sign of damage
        raise
    except OSError, RuntimeError, ValueError, EOFError, LookupError:
        raise InputError(f"{path} is damaged, or is not a checkpoint. Restore it from a copy.") from None
    return checkpoint if isinstance(checkpoint, dict) else {}
