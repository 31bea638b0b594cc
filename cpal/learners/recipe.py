"""How a network is trained, and how its images are prepared."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from cpal.errors import require, require_positive
from cpal.numerics.devices import CPU
from cpal.numerics.tensors import row_blocks

MAX_PATCH_SIDE = 0.75
"""Of a CutMix patch, as a share of the image's side."""
WARM_UP_SHARE = 0.3
"""The share of the steps during which the learning rate rises."""
FIRST_RATE = 0.04
"""The learning rate at the start, as a share of its peak."""


@dataclass(frozen=True)
class Recipe:
    """How `Cnn` and `RecipeModule` train: by AdamW on a one-cycle schedule, and by default without augmentation.

    Args:
        steps: the number of optimiser steps, however many labels there are.
        batch_size: the number of images in a step.
        lr: AdamW's peak learning rate.
        muon_lr: if above 0, Muon trains the weights of all layers but the first and the last, at this peak rate.
        weight_decay: decoupled, for both optimisers.
        label_smoothing: as in `torch.nn.functional.cross_entropy`.
        normalise: "global" standardises each channel by one mean and deviation for all images. "local_contrast"
            removes each image's lighting, and needs pixels: uint8, or for a `RecipeModule` also floats in [0, 1].
        contrast_offset: local contrast is taken of `log(pixel + offset)`: the smaller, the more shadows are lifted.
        flip: whether to mirror half of the images from left to right.
        invert: whether to swap light and dark in half of the images.
        shift: the largest random shift, as a share of the side.
        rotate: the largest random rotation, in degrees.
        zoom: the largest random change of the log scale. The aspect ratio varies with it.
        cutmix: the share of images that get a patch of another, and that much of its label.
        views: test-time augmentation: a prediction averages the logits of this many fixed augmentations of the image,
            the first of which is the image itself. They use the settings above, so 1 turns it off.

    Example:
        >>> mirrored = Recipe(steps=200, flip=True, views=2)  # predicts from each image and its mirror image
        >>> mirrored.batch_size
        64
    """

    steps: int = 400
    batch_size: int = 64
    lr: float = 3e-3
    muon_lr: float = 0.0
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    normalise: Literal["global", "local_contrast"] = "global"
    contrast_offset: float = 4.0
    flip: bool = False
    invert: bool = False
    shift: float = 0.0
    rotate: float = 0.0
    zoom: float = 0.0
    cutmix: float = 0.0
    views: int = 1

    def __post_init__(self) -> None:
        require_positive(self, "steps", "batch_size", "lr", "contrast_offset", "views")
        for name in ("muon_lr", "weight_decay", "rotate", "zoom"):
            require(getattr(self, name) >= 0, f"{name} must be 0 or more, got {getattr(self, name)}.")
        for name in ("label_smoothing", "shift", "cutmix"):
            require(0 <= getattr(self, name) <= 1, f"{name} must lie between 0 and 1, got {getattr(self, name)}.")


def one_cycle(step: int, steps: int) -> float:
    """The learning rate as a share of its peak: up for 30% of the steps, then down to 0, along cosines."""
    progress = min(1, (step + 0.5) / steps)
    if progress < WARM_UP_SHARE:
        rising = progress / WARM_UP_SHARE
        return FIRST_RATE + (1 - FIRST_RATE) * math.sin(rising * math.pi / 2) ** 2
    falling = (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE)
    return math.cos(falling * math.pi / 2) ** 2


def white_level(dtype: torch.dtype) -> int:
    """The value of a white pixel in images of this type."""
    return 255 if dtype == torch.uint8 else 1


def channel_moments(batches: Iterable[Tensor]) -> Tensor:
    """(2, channels, 1, 1) each channel's mean and standard deviation, on the CPU; a constant one's deviation is 1."""
    blocks = (batch[rows] for batch in batches for rows in row_blocks(len(batch), batch.shape[1:].numel()))
    counts, variances, means = torch.stack([_count_variance_mean(block) for block in blocks], dim=1)
    shares = counts / counts.sum(0)
    mean = (shares * means).sum(0)
    deviation = (shares * (variances + (means - mean) ** 2)).sum(0).sqrt()
    is_constant = deviation <= 1e-12 * mean.abs()  # all that is left is the rounding of the mean
    return torch.stack([mean, torch.where(is_constant, 1.0, deviation)]).float()[..., None, None]


def _count_variance_mean(images: Tensor) -> Tensor:
    """(3, channels) in double precision, so that the cut into blocks does not show in single precision."""
    variance, mean = torch.var_mean(images.cpu().float().double(), dim=(0, 2, 3), correction=0)
    return torch.stack([torch.full_like(mean, len(images)), variance, mean])


def normalise(images: Tensor, recipe: Recipe, moments: Tensor) -> Tensor:
    """Float images as the network takes them. The moments are in the images' own units."""
    values = images.to(torch.float32, copy=True)  # to work on in place, since a batch of large images is large
    if recipe.normalise == "global":
        mean, deviation = moments
        return values.sub_(mean).div_(deviation)
    if images.dtype != torch.uint8:
        values.mul_(255)
    # Lighting multiplies a surface, so in the logarithm it is a smooth term, which subtracting a blur removes.
    logs = values.add_(recipe.contrast_offset).log_()
    detail = logs - functional.avg_pool2d(logs, 5, stride=1, padding=2, count_include_pad=False)
    deviation, mean = torch.std_mean(detail, dim=(1, 2, 3), keepdim=True)
    return 2 * (detail - mean).div_(2 * deviation + 1e-4).tanh_()  # standardised, and softly clipped to [-2, 2]


def random_draws(count: int, rng: torch.Generator | None, device: torch.device = CPU) -> Tensor:
    """(7, count) uniform numbers in [-1, 1] that decide one augmentation of each image.

    The rows are for mirroring and inverting, which a negative number turns on, and then for the shifts in x and y,
    the angle, the scale and the aspect ratio.
    """
    return torch.rand(7, count, generator=rng, device=device) * 2 - 1


def tta_draws(views: int) -> Tensor:
    """(views, 7, 1) fixed draws for test-time augmentation.

    The views are plain, mirrored, inverted, and both, in turn. From the fifth on they are also warped, half as
    strongly as in training.
    """
    draws = random_draws(views, torch.Generator().manual_seed(0)) / 2
    indices = torch.arange(views)
    draws[0] = -(indices % 2)  # mirror
    draws[1] = -(indices // 2 % 2)  # invert
    draws[2:, :4] = 0  # the first four are not warped
    return draws.T[..., None]


def augment(images: Tensor, recipe: Recipe, draws: Tensor) -> Tensor:
    """Mirror, invert and warp n normalised images, by (7, n) draws or by (7, 1) draws that all of them share."""
    mirror, invert, shift_x, shift_y, angle, scale, aspect = draws.to(images.device)
    if recipe.flip:
        images = torch.where(mirror[:, None, None, None] < 0, images.flip(3), images)
    if recipe.invert:
        images = torch.where(invert[:, None, None, None] < 0, -images, images)
    if not (recipe.shift or recipe.rotate or recipe.zoom):
        return images
    angle = torch.deg2rad(angle * recipe.rotate)
    stretch = aspect * 2 / 3  # the aspect ratio varies less than the scale
    scale_x = (scale + stretch).mul(recipe.zoom).exp()
    scale_y = (scale - stretch).mul(recipe.zoom).exp()
    max_shift = 2 * recipe.shift  # a side has the length 2 in the grid's coordinates
    first_row = [scale_x * angle.cos(), -scale_y * angle.sin(), max_shift * shift_x]
    second_row = [scale_x * angle.sin(), scale_y * angle.cos(), max_shift * shift_y]
    matrices = torch.stack([*first_row, *second_row], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, [len(matrices), *images.shape[1:]], align_corners=False)
    grid = grid.expand(len(images), -1, -1, -1)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def cutmix(images: Tensor, targets: Tensor, share: float, rng: torch.Generator | None) -> tuple[Tensor, Tensor]:
    """Give a share of the images a patch of the image before them, and mix their (n, classes) targets by area."""
    if not share:
        return images, targets
    height, width = images.shape[2:]
    choice, area, top, left = torch.rand(4, len(images), 1, generator=rng, device=images.device)
    side = torch.where(choice < share, MAX_PATCH_SIDE * area.sqrt(), 0)
    in_rows = _is_in_span(top, side, height)
    in_columns = _is_in_span(left, side, width)
    in_patch = in_rows[:, None, :, None] & in_columns[:, None, None, :]
    patch_area = in_patch.float().mean((2, 3))
    return torch.where(in_patch, images.roll(1, 0), images), targets.lerp(targets.roll(1, 0), patch_area)


def _is_in_span(position: Tensor, length: Tensor, pixels: int) -> Tensor:
    """(n, pixels) which pixels of an axis lie in a span, whose (n, 1) position and length are in [0, 1]."""
    centres = (torch.arange(pixels, device=position.device) + 0.5) / pixels
    offsets = centres - position * (1 - length)
    return (offsets >= 0) & (offsets < length)
