"""Dense SIFT descriptors, and their codes pooled over a spatial pyramid."""

import math

import torch
from torch import Tensor
from torch.nn import functional

ORIENTATIONS, CELLS, CELL = 8, 4, 4
PATCH = CELLS * CELL
FLAT = 0.25
"""Descriptors shorter than this come from near-flat patches, and are not scaled up."""
NEAREST_WORDS, SOFTNESS = 5, 10.0


def dense_sift(images: Tensor, stride: int) -> Tensor:
    """(n, rows, columns, 128) descriptors of 16 x 16 patches, from (n, height, width) values in [0, 1]."""
    down, across = torch.gradient(images, dim=(1, 2))
    turn = torch.atan2(down, across) * (ORIENTATIONS / (2 * math.pi))
    lower, strength = turn.floor(), torch.hypot(down, across)
    maps = images.new_zeros(len(images), ORIENTATIONS, *images.shape[1:])
    for offset, share in enumerate((1 + lower - turn, turn - lower)):
        maps.scatter_(1, ((lower.long() + offset) % ORIENTATIONS)[:, None], (share * strength)[:, None])
    rows, columns = (_cell_windows(side, stride).to(images) for side in images.shape[1:])
    cells = rows.flatten(0, 1) @ (maps @ columns.flatten(0, 1).T)
    cells = cells.view(len(images), ORIENTATIONS, len(rows), CELLS, len(columns), CELLS)
    descriptors = functional.normalize(cells.permute(0, 2, 4, 3, 5, 1).flatten(3), dim=3, eps=FLAT)
    length = descriptors.norm(dim=3, keepdim=True)
    return functional.normalize(descriptors.clamp_(max=0.2), dim=3) * length


def _cell_windows(side: int, stride: int) -> Tensor:
    """(patches, 4, side) the triangular window of each cell along one axis."""
    starts = torch.arange(0, side - PATCH + 1, stride) + (side - PATCH) % stride // 2
    centres = starts[:, None] + CELL * torch.arange(CELLS) + (CELL - 1) / 2
    return (1 - (torch.arange(side) - centres[..., None]).abs() / CELL).clamp(min=0)


def pyramid_codes(descriptors: Tensor, words: Tensor) -> Tensor:
    """(n, 21 * words): each descriptor is shared among its nearest words, and each region keeps the largest shares."""
    n, rows, columns, _ = descriptors.shape
    closeness = torch.addmm(-words.square().sum(1), descriptors.flatten(0, 2), words.T, alpha=2)
    best, word = closeness.topk(min(NEAREST_WORDS, len(words)), dim=1)
    region = (torch.arange(rows) * 4 // rows)[:, None] * 4 + torch.arange(columns) * 4 // columns
    slots = region.view(1, -1, 1).to(word) * len(words) + word.view(n, rows * columns, -1)
    shares = (SOFTNESS * best).softmax(1)
    fine = words.new_zeros(n, 16 * len(words)).scatter_reduce_(1, slots.view(n, -1), shares.view(n, -1), "amax")
    grid = fine.view(n, 2, 2, 2, 2, -1)
    return torch.cat([grid.amax((1, 2, 3, 4)), grid.amax((2, 4)).flatten(1), fine], dim=1)
