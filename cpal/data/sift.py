"""Dense SIFT descriptors, and their codes pooled over a spatial pyramid."""

import math

import torch
from torch import Tensor
from torch.nn import functional

ORIENTATIONS = 8
CELLS = 4
"""Along each side of a patch."""
CELL = 4
"""The side of a cell, in pixels."""
PATCH = CELLS * CELL
FLAT = 0.25
"""Descriptors shorter than this come from near-flat patches, and are not scaled up."""
CLIP = 0.2
"""SIFT's cap on each entry of a unit descriptor, which limits the effect of strong edges."""
NEAREST_WORDS = 5
INVERSE_TEMPERATURE = 10.0
"""Of the softmax that shares a descriptor among its nearest words."""
GRID = 4
"""The finest level of the pyramid has GRID x GRID regions."""


def dense_sift(images: Tensor, stride: int) -> Tensor:
    """(n, rows, columns, 128) descriptors of 16 x 16 patches, from (n, height, width) values in [0, 1]."""
    n, height, width = images.shape
    maps = _orientation_maps(images)
    row_windows = _cell_windows(height, stride).to(images)
    column_windows = _cell_windows(width, stride).to(images)
    cells = row_windows.flatten(0, 1) @ (maps @ column_windows.flatten(0, 1).T)
    cells = cells.view(n, ORIENTATIONS, len(row_windows), CELLS, len(column_windows), CELLS)
    histograms = cells.permute(0, 2, 4, 3, 5, 1).flatten(3)
    descriptors = functional.normalize(histograms, dim=3, eps=FLAT)
    length = descriptors.norm(dim=3, keepdim=True)
    return functional.normalize(descriptors.clamp_(max=CLIP), dim=3) * length


def _orientation_maps(images: Tensor) -> Tensor:
    """(n, 8, height, width) each pixel's gradient magnitude, shared between its two nearest orientations."""
    down, across = torch.gradient(images, dim=(1, 2))
    magnitude = torch.hypot(down, across)
    angle = torch.atan2(down, across) * (ORIENTATIONS / (2 * math.pi))  # in bins
    lower_bin = angle.floor()
    shares = (1 + lower_bin - angle, angle - lower_bin)
    maps = images.new_zeros(len(images), ORIENTATIONS, *images.shape[1:])
    for offset, share in enumerate(shares):
        bins = (lower_bin.long() + offset) % ORIENTATIONS
        maps.scatter_(1, bins[:, None], (share * magnitude)[:, None])
    return maps


def _cell_windows(side: int, stride: int) -> Tensor:
    """(patches, 4, side) the triangular window of each cell along one axis."""
    margin = (side - PATCH) % stride // 2  # centres the patches
    starts = torch.arange(0, side - PATCH + 1, stride) + margin
    centres = starts[:, None] + CELL * torch.arange(CELLS) + (CELL - 1) / 2
    distances = (torch.arange(side) - centres[..., None]).abs()
    return (1 - distances / CELL).clamp(min=0)


def pyramid_codes(descriptors: Tensor, words: Tensor) -> Tensor:
    """Share each descriptor among its nearest words, and keep each word's largest share in each region.

    Args:
        descriptors: (n, rows, columns, 128), from `dense_sift`.
        words: (k, 128) the codebook.

    Returns:
        (n, 21 * k) codes: for the whole image, then its 4 quarters, then its 16 finest regions.
    """
    n, rows, columns, _ = descriptors.shape
    # The negative squared distance, but for a term that is the same for every word.
    closeness = torch.addmm(-words.square().sum(1), descriptors.flatten(0, 2), words.T, alpha=2)
    best, nearest = closeness.topk(min(NEAREST_WORDS, len(words)), dim=1)
    shares = (INVERSE_TEMPERATURE * best).softmax(1)

    region_row = torch.arange(rows) * GRID // rows
    region_column = torch.arange(columns) * GRID // columns
    region = region_row[:, None] * GRID + region_column
    slots = region.view(1, -1, 1).to(nearest) * len(words) + nearest.view(n, rows * columns, -1)
    finest = words.new_zeros(n, GRID * GRID * len(words))
    finest.scatter_reduce_(1, slots.view(n, -1), shares.view(n, -1), "amax")

    grid = finest.view(n, 2, 2, 2, 2, -1)  # the quarter's row, the row in it, the quarter's column, the column in it
    whole = grid.amax((1, 2, 3, 4))
    quarters = grid.amax((2, 4)).flatten(1)
    return torch.cat([whole, quarters, finest], dim=1)
