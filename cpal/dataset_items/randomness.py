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

DRAWS = 32
"""A transform with a generator of its own shows only by its results, and may leave most of them unchanged."""
MAX_MEDIAN_SHIFT = 0.25
"""Of an input's range. Augmentation seldom moves the median so far in every draw, and normalisation mostly does."""
MAX_STRETCH = 3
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


def fresh_copy(value: Any) -> Any:
    """For trying a transform that may work in place. `deepcopy` of a tensor's row would copy the whole tensor."""
    if type(value) in (tuple, list):
        return type(value)(map(fresh_copy, value))
    if type(value) is dict:
        return {key: fresh_copy(each) for key, each in value.items()}
    return value.clone() if isinstance(value, Tensor) else deepcopy(value)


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


def is_random(read: Callable[[], Any], draws: int = DRAWS) -> bool:
    """Whether a call draws from a global generator, or gives something else when it is repeated."""
    with fixed_randomness():
        before = _generator_states()
        first = content_digest(read())
        return _generator_states() != before or any(content_digest(read()) != first for _ in range(draws - 1))


def is_augmentation_of(plain: Any, augmented: Sequence[Any]) -> bool:
    """Whether some random draws of an input have its type, level and spread, and so were normalised as it was."""
    if not (hasattr(plain, "shape") and all(hasattr(each, "shape") for each in augmented)):
        return all(hasattr(each, "shape") == hasattr(plain, "shape") for each in augmented)
    if any(each.dtype != plain.dtype for each in augmented):
        return False
    values = torch.as_tensor(plain).double()
    draws = [torch.as_tensor(each).double() for each in augmented]
    scale = 255 if "uint8" in str(plain.dtype) else max(1, _span(values))
    is_moved = all(abs(each.median() - values.median()) > MAX_MEDIAN_SHIFT * scale for each in draws)
    is_stretched = all(_span(each) > MAX_STRETCH * scale for each in draws)
    is_shrunk = all(MAX_STRETCH * _span(each) < _span(values) for each in draws)
    return not (is_moved or is_stretched or is_shrunk)


def _span(values: Tensor) -> float:
    return float(values.max() - values.min())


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
        is_random_step = is_random(lambda: step(fresh_copy(example)))  # noqa: B023
        kept += _central_crop(step) if is_random_step else [step]
        with fixed_randomness():
            example = step(fresh_copy(example))
    return Steps(kept)


def steps_of(transform: Transform) -> list[Transform]:
    if isinstance(transform, Steps):
        return list(transform.steps)
    if isinstance(transform, Unaugmented):
        return steps_of(transform.transform)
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
    theirs = _outermost_transforms(like)
    if len(theirs) == len(_outermost_transforms(dataset)) == 1:
        yield _with_transforms(dataset, lambda own: _UnlessRandom(own, theirs[0]))
    yield _with_transforms(dataset, lambda own: Unaugmented(own) if _has_separate_steps(own) else own)


def _has_separate_steps(transform: Any) -> bool:
    """A single function of a user's may also normalise, so it cannot simply be left out."""
    return is_torchvisions(transform) or len(steps_of(transform)) > 1


class Unaugmented:
    """Finds a transform's random steps from the first input that it is given."""

    def __init__(self, transform: Transform) -> None:
        self.transform = transform
        self.steps: Steps | None = None

    def __call__(self, value: Any) -> Any:
        if self.steps is None:
            self.steps = without_random_steps(self.transform, value)
        return self.steps(value)


class _UnlessRandom:
    """A transform, or another if its first input shows it to be random. A Dataset may have several, one in another."""

    def __init__(self, own: Callable[..., Any], other: Callable[..., Any]) -> None:
        self.own = own
        self.other = other
        self.is_random: bool | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.is_random is None:
            self.is_random = is_random(lambda: self.own(*fresh_copy(args), **fresh_copy(kwargs)))
        return (self.other if self.is_random else self.own)(*args, **kwargs)


def _outermost_transforms(dataset: Any) -> list[Transform]:
    """One for each source: a `ConcatDataset` may join Datasets that are prepared in different ways."""
    attributes = getattr(dataset, "__dict__", {})
    own = [value for name, value in attributes.items() if _is_transform(name, value)]
    wrapped: Any = [value for value in attributes.values() if isinstance(value, Dataset)][:1]
    inner = [each for part in wrapped or attributes.get("datasets", ()) for each in _outermost_transforms(part)]
    return own[:1] or list({id(each): each for each in inner}.values())


def _is_transform(name: str, value: Any) -> bool:
    return name.lstrip("_") in TRANSFORM_NAMES and callable(value)


def _with_transforms(dataset: Any, choose: Callable[[Any], Any]) -> Any:
    """A shallow copy in which `choose` has replaced each transform, also in the Datasets that it wraps."""
    changed = copy(dataset)
    for name, value in getattr(dataset, "__dict__", {}).items():
        if _is_transform(name, value):
            vars(changed)[name] = choose(value)
        elif isinstance(value, Dataset):
            vars(changed)[name] = _with_transforms(value, choose)
        elif name == "datasets" and isinstance(value, list):  # of a ConcatDataset
            vars(changed)[name] = [_with_transforms(each, choose) for each in value]
    return changed
