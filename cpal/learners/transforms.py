"""A learner's transforms for training and for scoring."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from cpal.dataset_items.dataset import is_picture
from cpal.dataset_items.randomness import Transform, fixed_randomness, is_random, without_random_steps
from cpal.errors import InputError, require

DRAWS = 8
MAX_MEDIAN_SHIFT = 0.25
"""Of an input's range. Augmentation seldom moves the median so far, and normalisation nearly always does."""


def transformed(value: Any, transform: Transform | None) -> Any:
    """A Pillow image that is left at the end becomes floats in [0, 1]."""
    value = value if transform is None else transform(value)
    if not is_picture(value):
        return value
    from torchvision.transforms.functional import to_tensor

    return to_tensor(value)


def scoring_transform(train_transform: Transform | None, eval_transform: Transform | None, example: Any) -> Any:
    """`eval_transform`, or else `train_transform` without its random steps. Both are tried on an example input."""
    if eval_transform is not None:
        _tried(eval_transform, example, "eval_transform")
        is_fixed = not is_random(lambda: eval_transform(deepcopy(example)))
        require(is_fixed, "eval_transform draws random numbers, but items are scored without augmentation.")
        return eval_transform
    if train_transform is None:
        return None
    augmented = _tried(train_transform, example, "train_transform")
    fixed_steps = without_random_steps(train_transform, example)
    plain = _tried(fixed_steps, example, "train_transform without its random steps")[0]
    require(
        not isinstance(plain, Tensor) or _looks_like(plain, augmented),
        "train_transform also converts, resizes or normalises items in a random step, so scoring cannot just leave "
        "that out. Give an eval_transform that does the same without augmentation.",
    )
    return fixed_steps


def _tried(transform: Transform, example: Any, name: str) -> list[Any]:
    try:
        with fixed_randomness():
            return [transformed(deepcopy(example), transform) for _ in range(DRAWS)]
    except (TypeError, ValueError, RuntimeError, AttributeError, LookupError) as error:
        kind = f"{example.dtype} tensor of the shape {tuple(example.shape)}" if isinstance(example, Tensor) else None
        given = kind or type(example).__name__
        raise InputError(f"{name} must take one item's input, which is a {given}. It failed: {error}") from error


def _looks_like(plain: Tensor, augmented: list[Any]) -> bool:
    if not all(
        isinstance(each, Tensor) and (each.shape, each.dtype) == (plain.shape, plain.dtype) for each in augmented
    ):
        return False
    is_image = plain.ndim == 3 and plain.is_floating_point() and plain.min() >= 0 and plain.max() <= 1
    is_bytes = plain.dtype == torch.uint8
    if not (is_image or is_bytes):
        return True
    least_shift = min(abs(float(each.median()) - float(plain.median())) for each in augmented)
    return least_shift <= MAX_MEDIAN_SHIFT * (255 if is_bytes else 1)
