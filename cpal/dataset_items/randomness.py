"""Find a transform's random steps, and leave them out for scoring."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from cpal.store import digest

Transform = Callable[[Any], Any]

TRANSFORM_NAMES = ("transform", "transforms", "tfm", "tfms", "tf", "aug", "augment", "augmentation", "augmentations")
"""The attributes in which a Dataset may keep its transform."""


@contextmanager
def fixed_randomness(seed: int = 0) -> Iterator[None]:
    """Make a random transform give the same items in every run, and leave the caller's generators as they were."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def content_digest(value: Any) -> str:
    """A hash of an item: of tensors, arrays, Pillow images and plain values, however they are nested."""
    if isinstance(value, Mapping):
        return digest({str(key): content_digest(each) for key, each in value.items()})
    if isinstance(value, tuple | list):
        return digest([content_digest(each) for each in value])
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return content_digest(value.tolist())
    if hasattr(value, "tobytes"):
        return digest(value.tobytes(), getattr(value, "shape", value.size))
    is_plain = isinstance(value, Tensor | str | bytes | int | float) or value is None
    return digest(value if is_plain else type(value).__name__)


def is_random(read: Callable[[], Any]) -> bool:
    """Whether a call draws from a global generator, or gives something else the second time."""
    with fixed_randomness():
        before = _generator_states()
        first = content_digest(read())
        return _generator_states() != before or content_digest(read()) != first


def _generator_states() -> str:
    return content_digest([torch.get_rng_state(), str(random.getstate()), np.random.get_state()])


@dataclass(frozen=True)
class Steps:
    """Transforms, one after another. Unlike torchvision's `Compose`, it may be empty."""

    steps: Sequence[Transform]

    def __call__(self, value: Any) -> Any:
        for step in self.steps:
            value = step(value)
        return value


def without_random_steps(transform: Transform, example: Any) -> Steps:
    """A random crop becomes the central one of its size, and every other random step is left out.

    Args:
        transform: torchvision's `Compose` or an `nn.Sequential`. Anything else counts as one step.
        example: an input that it takes.
    """
    kept: list[Transform] = []
    for step in steps_of(transform):
        is_random_step = is_random(lambda: step(deepcopy(example)))  # noqa: B023
        kept += _central_crop(step) if is_random_step else [step]
        with fixed_randomness():
            example = step(deepcopy(example))
    return Steps(kept)


def steps_of(transform: Transform) -> list[Transform]:
    if isinstance(transform, nn.Sequential):
        return [step for part in transform for step in steps_of(part)]
    if is_torchvisions(transform) and type(transform).__name__ == "Compose":
        return [step for part in transform.transforms for step in steps_of(part)]  # type: ignore[attr-defined]
    return [transform]


def is_torchvisions(transform: Transform) -> bool:
    return type(transform).__module__.startswith("torchvision.")


def _central_crop(step: Any) -> list[Transform]:
    name = type(step).__name__
    if "Crop" not in name or not hasattr(step, "size"):
        return []
    from torchvision.transforms import v2

    resize = [v2.Resize(int(np.max(step.size)))] if "Resized" in name else []
    return [*resize, v2.CenterCrop(step.size)]


def unaugmented_copies(dataset: Any, like: Any = None) -> Iterator[Any]:
    """Shallow copies of a Dataset that may lack its augmentation, the likeliest first. The caller tries them.

    Args:
        dataset: it keeps its transform in an attribute, as torchvision's do, or wraps Datasets that do.
        like: a Dataset for evaluation, whose transform is the first choice.
    """
    theirs: dict[str, Any] = {}
    if like is not None:
        _with_transforms(like, theirs.setdefault)
    if theirs:
        yield _with_transforms(dataset, lambda name, own: theirs.get(name, own))
    yield _with_transforms(dataset, lambda name, own: Unaugmented(own) if _has_separate_steps(own) else own)


def _has_separate_steps(transform: Any) -> bool:
    """A single function of a user's may also normalise, so it cannot simply be left out."""
    return callable(transform) and (is_torchvisions(transform) or len(steps_of(transform)) > 1)


class Unaugmented:
    """Finds a transform's random steps from the first input that it is given."""

    def __init__(self, transform: Transform) -> None:
        self.transform = transform
        self.steps: Steps | None = None

    def __call__(self, value: Any) -> Any:
        if self.steps is None:
            self.steps = without_random_steps(self.transform, value)
        return self.steps(value)


def _with_transforms(dataset: Any, choose: Callable[[str, Any], Any]) -> Any:
    """A shallow copy in which `choose` has replaced each transform, also in the Datasets that it wraps."""
    changed = copy(dataset)
    for name, value in getattr(dataset, "__dict__", {}).items():
        if name.lstrip("_") in TRANSFORM_NAMES:
            vars(changed)[name] = choose(name, value)
        elif isinstance(value, Dataset):
            vars(changed)[name] = _with_transforms(value, choose)
        elif name == "datasets" and isinstance(value, list):  # of a ConcatDataset
            vars(changed)[name] = [_with_transforms(each, choose) for each in value]
    return changed
