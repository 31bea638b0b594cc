"""The state of a `ConformalCallback`, as a checkpoint holds it."""

from dataclasses import asdict, dataclass
from typing import Any

from cpal.conformal.calibration import Calibration
from cpal.errors import require
from cpal.store import digest

FORMAT = 2
"""Version 1 has no checksum and no caveat, and its scores never passed through a data module's hooks."""


@dataclass(frozen=True, eq=False)
class StoredScores:
    calibration: Calibration
    weights: str
    """The digest of the weights that the scores belong to."""
    hooks: list[str]
    """The data module's hooks that the scores passed through."""

    def state(self, caveat: str | None) -> dict[str, Any]:
        state = {"format": FORMAT, "weights": self.weights, "hooks": self.hooks, "caveat": caveat}
        state |= asdict(self.calibration)
        return state | {"checksum": _checksum(state)}

    @staticmethod
    def restore(state: dict[str, Any]) -> StoredScores:
        """After checking that they are whole."""
        version = state.get("format")
        require(version in (1, FORMAT), "These calibration scores come from a newer cpal. Upgrade it.")
        is_whole = version == 1 or state.get("checksum") == _checksum(state)
        require(is_whole, "The checkpoint's calibration scores are damaged. Restore it from a copy.")
        return StoredScores(Calibration.restore(state), state["weights"], state.get("hooks", []))


def _checksum(state: dict[str, Any]) -> str:
    return digest(*(state[key] for key in sorted(state) if key != "checksum"))
