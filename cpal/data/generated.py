"""Seeded data sets that need no files."""

import torch
from torch import Tensor
from torch.nn import functional

from cpal.data.dataset import Data, named_data
from cpal.data.images import ImageFormat, Size
from cpal.errors import require
from cpal.numerics.tensors import generator

PEOPLE, SHOTS = 100, 26
CANVAS = 56


def generated_faces(size: Size = 50, seed: int = 0) -> Data:
    """A stand-in of AR's shape: 100 drawn faces, 26 shots each. No real person is in it.

    As in AR, two sessions each hold expressions, side lighting, sunglasses and a scarf.
    """
    wanted, rng = ImageFormat.of(size, grey=True), generator(seed, "faces")
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, CANVAS)] * 2, indexing="ij")
    n = PEOPLE * SHOTS
    shot = (torch.arange(n) % 13)[:, None, None]

    def noise(count: int, grain: int) -> Tensor:
        """Smooth noise, drawn once for every `n / count` consecutive images."""
        coarse = torch.randn(count, 1, grain, grain, generator=rng)
        return functional.interpolate(coarse, CANVAS, mode="bicubic")[:, 0].repeat_interleave(n // count, 0)

    def blob(across: Tensor | float, down: Tensor | float, width: Tensor | float, height: Tensor | float) -> Tensor:
        return torch.exp(-(((x.abs() - across) / width) ** 2) - ((y - down) / height) ** 2)

    eyes, brow, nose, mouth, jaw = torch.randn(5, PEOPLE, 1, 1, generator=rng).repeat_interleave(SHOTS, 1)
    smile = torch.rand(n, 1, 1, generator=rng) * (shot < 4) * (shot > 0)
    skin = noise(PEOPLE, 9)
    face = 0.65 + 0.04 * (skin + skin.flip(2)) + 0.03 * noise(PEOPLE, 14) + 0.03 * noise(2 * PEOPLE, 9)
    face -= 0.40 * blob(0.36 + 0.03 * eyes, -0.22, 0.14, 0.06)
    face -= 0.30 * blob(0.38, -0.42 + 0.03 * brow, 0.22, 0.04)
    face -= 0.20 * blob(0.08, 0.18 + 0.03 * nose, 0.08, 0.05)
    face -= 0.35 * blob(0.0, 0.52 + 0.03 * mouth, 0.28 + 0.1 * smile, 0.05 + 0.09 * smile)
    face *= torch.sigmoid(12 * (1 - (x / (0.92 + 0.04 * jaw)) ** 2 - (y / 1.15) ** 2)) * 0.8 + 0.2

    sunglasses = (shot >= 7) & (shot < 10) & (blob(0.38, -0.24, 0.36, 0.24) > 0.37)
    scarf = (shot >= 10) & (y > 0.2 + 0.2 * x**2)
    face = torch.where(sunglasses | scarf, 0.12 + 0.04 * noise(n, 8), face)
    side = torch.tensor([0, 0, 0, 0, -1, 1, 0, 0, -1, 1, 0, -1, 1])[shot]
    face = face * torch.exp(0.8 * side * x + 0.35 * (shot == 6) + 0.08 * noise(n, 4))

    pose = torch.eye(2, 3) + 0.03 * torch.randn(n, 2, 3, generator=rng)
    grid = functional.affine_grid(pose, [n, 1, wanted.height, wanted.width], align_corners=False)
    face = functional.grid_sample(face[:, None], grid, padding_mode="border", align_corners=False)
    pixels = (face + 0.02 * torch.randn(face.shape, generator=rng)).clamp(0, 1).mul(255).round().byte()
    people = [f"generated-{i // SHOTS + 1:03}" for i in range(n)]
    ids = [f"{person}-{i % SHOTS + 1:02}" for i, person in enumerate(people)]
    return named_data("generated_faces", pixels, people, ids, (), wanted)


def gaussians(sigma: float = 1.5, per_class: int = 5000, seed: int = 0) -> Data:
    """The paper's four clusters at (+-4, +-4), as a population that each trial samples from.

    `sigma` is a standard deviation.
    """
    require(sigma > 0 and per_class > 0, f"sigma and per_class must be above 0, got {sigma} and {per_class}.")
    centres = torch.tensor([[-4.0, 4], [-4, -4], [4, 4], [4, -4]]).repeat_interleave(per_class, 0)
    points = centres + sigma * torch.randn(centres.shape, generator=generator(seed, "gaussians"))
    rows = range(len(points))
    return named_data(f"gaussians_{sigma:g}", points, [f"C{i // per_class + 1}" for i in rows], [str(i) for i in rows])
