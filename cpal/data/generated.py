"""Seeded data sets that need no files."""

import torch
from torch import Tensor
from torch.nn import functional

from cpal.data.dataset import Data, named_data
from cpal.data.images import ImageFormat, Size
from cpal.errors import require
from cpal.numerics.tensors import generator

PEOPLE = 100
SESSIONS = 2
SHOTS_PER_SESSION = 13
"""As in AR: a neutral face, three expressions, three lightings, three with sunglasses and three with a scarf."""
SHOTS = SESSIONS * SHOTS_PER_SESSION
IMAGES = PEOPLE * SHOTS
LIGHT_SIDE = (0, 0, 0, 0, -1, 1, 0, 0, -1, 1, 0, -1, 1)
"""For each shot of a session: lit from the left (-1), from the right (1), or evenly."""
BRIGHT_SHOT = 6
FIRST_SUNGLASSES_SHOT = 7
FIRST_SCARF_SHOT = 10
CANVAS = 56
"""The side that faces are drawn at, before they are resized."""


def generated_faces(size: Size = 50, seed: int = 0) -> Data:
    """A stand-in of the AR database's shape: 100 drawn faces in grey, 26 shots each. No real person is in it.

    As in AR, two sessions each hold expressions, side lighting, sunglasses and a scarf.

    Args:
        size: the images' side, or (height, width).
        seed: seeds the faces and their shots.

    Example:
        >>> data = generated_faces(size=16)
        >>> data.inputs.shape, len(data.classes)
        (torch.Size([2600, 1, 16, 16]), 100)
    """
    image_format = ImageFormat.of(size, grey=True)
    rng = generator(seed, "faces")
    shot = (torch.arange(IMAGES) % SHOTS_PER_SESSION)[:, None, None]
    faces = _draw_faces(shot, rng)
    faces = _cover_and_light(faces, shot, rng)
    pixels = _photograph(faces, image_format, rng)
    people = [f"generated-{row // SHOTS + 1:03}" for row in range(IMAGES)]
    ids = [f"{person}-{row % SHOTS + 1:02}" for row, person in enumerate(people)]
    return named_data("generated_faces", pixels, people, ids, image_format=image_format)


def _draw_faces(shot: Tensor, rng: torch.Generator) -> Tensor:
    """(IMAGES, CANVAS, CANVAS) brightness. `shot` is (IMAGES, 1, 1): each image's place in its session."""
    y, x = _coordinates()
    eyes, brow, nose, mouth, jaw = torch.randn(5, PEOPLE, 1, 1, generator=rng).repeat_interleave(SHOTS, 1)
    has_expression = (shot > 0) & (shot < 4)
    smile = torch.where(has_expression, torch.rand(IMAGES, 1, 1, generator=rng), 0)
    skin = _smooth_noise(PEOPLE, 9, rng)
    face = 0.65 + 0.04 * (skin + skin.flip(2))
    face += 0.03 * _smooth_noise(PEOPLE, 14, rng)
    face += 0.03 * _smooth_noise(SESSIONS * PEOPLE, 9, rng)
    face -= 0.40 * _blobs(across=0.36 + 0.03 * eyes, down=-0.22, width=0.14, height=0.06)
    face -= 0.30 * _blobs(across=0.38, down=-0.42 + 0.03 * brow, width=0.22, height=0.04)
    face -= 0.20 * _blobs(across=0.08, down=0.18 + 0.03 * nose, width=0.08, height=0.05)
    face -= 0.35 * _blobs(across=0.0, down=0.52 + 0.03 * mouth, width=0.28 + 0.1 * smile, height=0.05 + 0.09 * smile)
    inside_head = torch.sigmoid(12 * (1 - (x / (0.92 + 0.04 * jaw)) ** 2 - (y / 1.15) ** 2))
    face *= inside_head * 0.8 + 0.2
    return face


def _cover_and_light(faces: Tensor, shot: Tensor, rng: torch.Generator) -> Tensor:
    y, x = _coordinates()
    lenses = _blobs(across=0.38, down=-0.24, width=0.36, height=0.24) > 0.37
    sunglasses = (shot >= FIRST_SUNGLASSES_SHOT) & (shot < FIRST_SCARF_SHOT) & lenses
    scarf = (shot >= FIRST_SCARF_SHOT) & (y > 0.2 + 0.2 * x**2)
    faces = torch.where(sunglasses | scarf, 0.12 + 0.04 * _smooth_noise(IMAGES, 8, rng), faces)
    side = torch.tensor(LIGHT_SIDE)[shot]
    extra_light = torch.where(shot == BRIGHT_SHOT, 0.35, 0)
    return faces * torch.exp(0.8 * side * x + extra_light + 0.08 * _smooth_noise(IMAGES, 4, rng))


def _photograph(faces: Tensor, image_format: ImageFormat, rng: torch.Generator) -> Tensor:
    """(IMAGES, 1, height, width) uint8, each with a slightly different pose, and with sensor noise."""
    pose = torch.eye(2, 3) + 0.03 * torch.randn(IMAGES, 2, 3, generator=rng)
    grid = functional.affine_grid(pose, [IMAGES, 1, image_format.height, image_format.width], align_corners=False)
    posed = functional.grid_sample(faces[:, None], grid, padding_mode="border", align_corners=False)
    noisy = posed + 0.02 * torch.randn(posed.shape, generator=rng)
    return noisy.clamp(0, 1).mul(255).round().byte()


def _coordinates() -> tuple[Tensor, ...]:
    """The (CANVAS, CANVAS) y and x of each pixel, from -1 to 1."""
    axis = torch.linspace(-1, 1, CANVAS)
    return torch.meshgrid(axis, axis, indexing="ij")


def _blobs(across: Tensor | float, down: Tensor | float, width: Tensor | float, height: Tensor | float) -> Tensor:
    """A Gaussian bump at (across, down), and its mirror image in the other half of the face."""
    y, x = _coordinates()
    return torch.exp(-(((x.abs() - across) / width) ** 2) - ((y - down) / height) ** 2)


def _smooth_noise(patterns: int, resolution: int, rng: torch.Generator) -> Tensor:
    """(IMAGES, CANVAS, CANVAS) enlarged coarse noise. Each pattern is shared by consecutive images."""
    coarse = torch.randn(patterns, 1, resolution, resolution, generator=rng)
    smooth = functional.interpolate(coarse, CANVAS, mode="bicubic")[:, 0]
    return smooth.repeat_interleave(IMAGES // patterns, 0)


def gaussians(sigma: float = 1.5, per_class: int = 5000, seed: int = 0) -> Data:
    """The paper's four Gaussian clusters in the plane, at (+-4, +-4), as a population that each trial samples from.

    Args:
        sigma: each cluster's standard deviation.
        per_class: the number of points in each cluster.
        seed: seeds the points.

    Example:
        >>> data = gaussians(per_class=10)
        >>> data.inputs.shape, data.classes
        (torch.Size([40, 2]), ['C1', 'C2', 'C3', 'C4'])
    """
    require(sigma > 0 and per_class > 0, f"sigma and per_class must be above 0, got {sigma} and {per_class}.")
    centres = torch.tensor([[-4.0, 4], [-4, -4], [4, 4], [4, -4]]).repeat_interleave(per_class, 0)
    points = centres + sigma * torch.randn(centres.shape, generator=generator(seed, "gaussians"))
    class_names = [f"C{row // per_class + 1}" for row in range(len(points))]
    ids = [str(row) for row in range(len(points))]
    return named_data(f"gaussians_{sigma:g}", points, class_names, ids)
