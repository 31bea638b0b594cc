"""Find the other frames of the calibration images' bursts."""

import numpy as np
import torch
from numpy.typing import NDArray

from cpal.labelling.embedding import project_format
from cpal.labelling.image_files import ImageFile, read_file
from cpal.labelling.modelling import stored_features
from cpal.labelling.project import Project
from cpal.labelling.sketches import LEAST_CONTRAST, OUTLINE_GRID, Sketch, outline
from cpal.labelling.state import State
from cpal.numerics.devices import float64_device
from cpal.numerics.scenes import same_scenes
from cpal.numerics.tensors import row_blocks

LEAST_CORRELATION = 0.65
"""Of the outlines of two frames. Those of a shaky burst are above it, or are linked by further frames."""


def frames_of_calibration_scenes(project: Project, state: State) -> list[int]:
    """The items outside the sample that show one of its scenes.

    By its features alone, a very tight class is one long burst. So a frame must also look like a calibration
    image, or like another of its frames.
    """
    items = sorted(state.paths)
    sample = [item for item in state.calibration if item in state.paths]
    features = torch.from_numpy(stored_features(project, items)).to(float64_device(project.device))
    rows = torch.from_numpy(np.searchsorted(items, sample))
    near = [items[row] for row in same_scenes(features, rows).tolist()]
    if not near:
        return []
    outlines = _outlines(project, state, near)
    is_frame = np.zeros(len(near), bool)
    latest = _outlines(project, state, sample)
    while len(latest) and len(rest := np.flatnonzero(~is_frame)):
        found = rest[may_show_the_same(outlines[rest], latest)]
        is_frame[found] = True
        latest = outlines[found]
    return np.array(near)[is_frame].tolist()


def may_show_the_same(outlines: NDArray[np.float32], others: NDArray[np.float32]) -> NDArray[np.bool_]:
    """(n,) whether each of (n, d) outlines is laid out like one of (m, d) others. A flat one may be.

    >>> may_show_the_same(np.array([[0, 40, 90], [90, 40, 0], [5, 5, 5]]), np.array([[9, 60, 70]]))
    array([ True, False,  True])
    """
    layouts = _standardised(outlines)
    other_layouts = _standardised(others)
    blocks = row_blocks(len(layouts), len(others))
    correlations = np.concatenate([(layouts[rows] @ other_layouts.T).max(1) for rows in blocks]) / others.shape[1]
    return (correlations >= LEAST_CORRELATION) | (outlines.std(1) < LEAST_CONTRAST)


def _standardised(outlines: NDArray[np.float32]) -> NDArray[np.float32]:
    centred = outlines - outlines.mean(1, keepdims=True)
    return centred / centred.std(1, keepdims=True).clip(min=1e-6)


def _outlines(project: Project, state: State, items: list[int]) -> NDArray[np.float32]:
    """(len(items), d), flat where unknown. A project of format 1 has no sketches yet, so its files are read."""
    root = project.find_images()
    image_format = project_format(project)
    outlines = np.zeros((len(items), OUTLINE_GRID**2), np.float32)
    for row, item in enumerate(items):
        if stored := project.store.sketch(item):
            outlines[row] = outline(Sketch(*stored))
        elif root and (identity := read_file(root, ImageFile(state.paths[item]), image_format)[0].identity):
            outlines[row] = outline(identity.sketch)
    return outlines
