"""What a model's prediction sets rest on, or why it has none."""

from typing import TYPE_CHECKING

from cpal.labelling.state import CalibrationProgress

if TYPE_CHECKING:
    from cpal.labelling.predictors import SetsBasis


def describe_sets(sets: SetsBasis, if_guaranteed: str) -> str:
    if reason := why_no_sets(sets.calibration):
        return reason
    lines = [f"The sets' coverage is not guaranteed. {sets.caveat}" if sets.caveat else if_guaranteed]
    if sets.frames:
        lines.append(
            f"So that the sets hold on new scenes, the model leaves out {sets.frames} images, {sets.labelled_frames} "
            "of them labelled, that are nearly the same as a calibration image. Frames of a burst that it has not "
            "recognised would lower the coverage."
        )
    if sets.lost_classes:
        lines.append(f"That leaves no labels of {', '.join(sets.lost_classes)}. Label images of other scenes.")
    return "\n".join(lines)


def why_no_sets(calibration: CalibrationProgress) -> str | None:
    if not calibration.size:
        return "There are no sets: they need a sample from cpal init --calibrate, not an audit."
    if calibration.waiting:
        return f"There are no sets until {calibration.waiting} more calibration images are answered."
    return None
