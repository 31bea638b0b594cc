"""Set a uniform sample of a project's images aside, for prediction sets."""

import random

from cpal.errors import require
from cpal.labelling.project import Project
from cpal.labelling.state import State


def draw_calibration_sample(project: Project, size: int) -> None:
    """From all images. Those that have answers keep them, and no longer train the model."""
    with project.transaction():
        state = State.of(project)
        if len(state.calibration) == size:
            return
        require(
            not state.calibration,
            f"--calibrate works once, and this project has {len(state.calibration)} images set aside.",
        )
        require(size < len(state.paths), f"--calibrate must be below the number of images, {len(state.paths)}.")
        rng = random.Random(f"{project.setting('seed')}/calibration")
        project.store.reserve(rng.sample(sorted(state.paths), size))
        # Labels that people brought along steer nothing, until cpal picks images to ask about.
        project.set(sample_is_late=bool(project.store.times_asked()))


def is_late(project: Project) -> bool:
    """Whether the sample's images, or their labels, had a part in choosing what the model learns from."""
    return bool(project.setting("sample_is_late"))
