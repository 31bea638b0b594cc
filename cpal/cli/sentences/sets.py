"""Why a model has no prediction sets."""

from cpal.labelling.state import CalibrationProgress


def why_no_sets(calibration: CalibrationProgress) -> str | None:
    if not calibration.size:
        return "There are no sets: they need a sample from cpal init --calibrate, not an audit."
    if calibration.waiting:
        return f"There are no sets until {calibration.waiting} more calibration images are answered."
    return None
