"""A learner's transforms for training and for scoring."""

from typing import Any

from torch import Tensor

from cpal.dataset_items.dataset import is_picture
from cpal.dataset_items.randomness import (
    Transform,
    fixed_randomness,
    fresh_copy,
    is_augmentation_of,
    is_random,
    steps_of,
    without_random_steps,
)
from cpal.errors import InputError, require

DRAWS = 8


def transformed(value: Any, transform: Transform | None) -> Any:
    """A Pillow image that is left at the end becomes floats in [0, 1]."""
    value = value if transform is None else transform(value)
    if not is_picture(value):
        return value
    from torchvision.transforms.functional import to_tensor

    return to_tensor(value)


def as_transform_takes(pixels: Tensor, transform: Transform | None) -> Any:
    """An image of cpal's in [0, 1]; as a Pillow image for a transform that has a step to make a tensor of one."""
    steps = [] if transform is None else steps_of(transform)
    if pixels.ndim != 3 or not any(type(step).__name__ in ("ToTensor", "PILToTensor") for step in steps):
        return pixels
    from torchvision.transforms.functional import to_pil_image

    return to_pil_image(pixels.mul(255).round().byte())


def scoring_transform(train_transform: Transform | None, eval_transform: Transform | None, example: Any) -> Any:
    """`eval_transform`, or else `train_transform` without its random steps. Both are tried on an example input."""
    if eval_transform is not None:
        _tried(eval_transform, example, "eval_transform")
        is_fixed = not is_random(lambda: eval_transform(fresh_copy(example)))
        require(is_fixed, "eval_transform draws random numbers, but items are scored without augmentation.")
        return eval_transform
    if train_transform is None:
        return None
    augmented = _tried(train_transform, example, "train_transform")
    fixed_steps = without_random_steps(train_transform, example)
    plain = _tried(fixed_steps, example, "train_transform without its random steps")[0]
    require(
        is_augmentation_of(plain, augmented) and getattr(plain, "shape", None) == getattr(augmented[0], "shape", None),
        "train_transform also converts, resizes or normalises items in a random step, so scoring cannot just leave "
        "that out. Give an eval_transform that does the same without augmentation.",
    )
    return fixed_steps


def _tried(transform: Transform, example: Any, name: str) -> list[Any]:
    try:
        with fixed_randomness():
            return [transformed(fresh_copy(example), transform) for _ in range(DRAWS)]
    except (TypeError, ValueError, RuntimeError, AttributeError, LookupError) as error:
        kind = f"{example.dtype} tensor of the shape {tuple(example.shape)}" if isinstance(example, Tensor) else None
        given = kind or type(example).__name__
        raise InputError(f"{name} must take one item's input, which is a {given}. It failed: {error}") from error
