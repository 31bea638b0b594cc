"""How a network is trained, and how its images are prepared."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from cpal.errors import require, require_positive


@dataclass(frozen=True)
class Recipe:
    """AdamW on a one-cycle schedule. By default images keep their colour and are never mirrored."""

    steps: int = 400
    batch_size: int = 64
    lr: float = 3e-3
    muon_lr: float = 0.0
    """Above 0, Muon trains the inner layers' weights at this rate."""
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    normalise: Literal["global", "local_contrast"] = "global"
    contrast_offset: float = 4.0
    """Local contrast is taken of log(pixel + offset): the smaller, the more that shadows are lifted."""
    flip: bool = False
    invert: bool = False
    """Swap light and dark in half of the images."""
    shift: float = 0.0
    """The largest shift, as a share of the side."""
    rotate: float = 0.0
    """The largest rotation, in degrees."""
    zoom: float = 0.0
    """The largest change of log scale."""
    cutmix: float = 0.0
    """The share of images that get a patch of another, and that much of its label."""
    views: int = 1
    """Predictions average the logits of this many fixed augmentations."""

    def __post_init__(self) -> None:
        require_positive(self, "steps", "batch_size", "lr", "contrast_offset", "views")
        for name in ("muon_lr", "weight_decay", "rotate", "zoom"):
            require(getattr(self, name) >= 0, f"{name} must be 0 or more, got {getattr(self, name)}.")
        for name in ("label_smoothing", "shift", "cutmix"):
            require(0 <= getattr(self, name) <= 1, f"{name} must lie between 0 and 1, got {getattr(self, name)}.")


def channel_moments(images: Tensor) -> Tensor:
    """(2, channels, 1, 1) the mean and deviation of each channel."""
    deviation, mean = torch.std_mean(images.float(), dim=(0, 2, 3), correction=0)
    return torch.stack([mean, torch.where(deviation > 0, deviation, 1.0)])[..., None, None]


def normalise(images: Tensor, recipe: Recipe, moments: Tensor) -> Tensor:
    """Float images as the network takes them."""
    if recipe.normalise == "global":
        return (images.float() - moments[0]) / moments[1]
    # Lighting multiplies a surface, so it becomes a smooth term of the logarithm that the blur removes.
    logs = torch.log(images.float() + recipe.contrast_offset)
    detail = logs - functional.avg_pool2d(logs, 5, stride=1, padding=2, count_include_pad=False)
    deviation, mean = torch.std_mean(detail, dim=(1, 2, 3), keepdim=True)
    return 2 * torch.tanh((detail - mean) / (2 * deviation + 1e-4))


def random_draws(count: int, rng: torch.Generator) -> Tensor:
    """(7, count) the numbers in [-1, 1] that decide one augmentation of each image."""
    return torch.rand(7, count, generator=rng, device=rng.device) * 2 - 1


def view_draws(views: int) -> Tensor:
    """(views, 7, 1) fixed draws for prediction: the plain image first, mirrored and inverted ones in turn."""
    draws = random_draws(views, torch.Generator().manual_seed(0)) / 2
    draws[2:, :4] = 0
    draws[0], draws[1] = -(torch.arange(views) % 2), -(torch.arange(views) // 2 % 2)
    return draws.T[..., None]


def augment(images: Tensor, recipe: Recipe, draws: Tensor) -> Tensor:
    """Mirror, invert and warp normalised images as the draws say."""
    if images.is_mps:  # before torch 2.13, Apple's GPUs cannot repeat a border
        return augment(images.cpu(), recipe, draws).to(images.device)
    mirror, negate, across, down, angle, scale, aspect = draws.to(images.device)
    if recipe.flip:
        images = torch.where(mirror[:, None, None, None] < 0, images.flip(3), images)
    if recipe.invert:
        images = torch.where(negate[:, None, None, None] < 0, -images, images)
    if not (recipe.shift or recipe.rotate or recipe.zoom):
        return images
    angle = torch.deg2rad(angle * recipe.rotate)
    wide, tall = ((scale + sign * aspect * 2 / 3).mul(recipe.zoom).exp() for sign in (1, -1))
    first_row = wide * angle.cos(), -tall * angle.sin(), 2 * recipe.shift * across
    second_row = wide * angle.sin(), tall * angle.cos(), 2 * recipe.shift * down
    warps = torch.stack([*first_row, *second_row], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(warps, [len(warps), *images.shape[1:]], align_corners=False)
    return functional.grid_sample(
        images, grid.expand(len(images), -1, -1, -1), padding_mode="border", align_corners=False
    )


def cutmix(images: Tensor, targets: Tensor, share: float, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Paste a patch of its neighbour into a share of the images, and mix their (n, classes) targets by area."""
    if not share:
        return images, targets
    chosen, area, *corner = torch.rand(4, len(images), 1, generator=rng, device=rng.device)
    side = 0.75 * area.sqrt() * (chosen < share)
    spans = []
    for start, pixels in zip(corner, images.shape[2:], strict=True):
        offset = (torch.arange(pixels, device=images.device) + 0.5) / pixels - start * (1 - side)
        spans.append((offset >= 0) & (offset < side))
    patch = spans[0][:, None, :, None] & spans[1][:, None, None, :]
    covered = patch.float().mean((2, 3))
    return torch.where(patch, images.roll(1, 0), images), targets.lerp(targets.roll(1, 0), covered)
