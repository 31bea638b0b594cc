"""Active learning with conformal prediction (CPAL-LR) in PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cpal.active import ActiveLearner as ActiveLearner
    from cpal.conformal.calibration import prediction_sets as prediction_sets
    from cpal.conformal.metrics import set_metrics as set_metrics
    from cpal.conformal.pvalues import p_values as p_values
    from cpal.learners.callback import ConformalCallback as ConformalCallback
    from cpal.learners.predictor import load_model as load_model
    from cpal.numerics.box_qp import solve_box_qp as solve_box_qp
    from cpal.selection import select as select
    from cpal.strategies.cpal_lr import relevance as relevance

# Each name is imported on first use, so that nobody waits for a library they do not need.
_HOMES = {
    "ActiveLearner": "cpal.active",
    "ConformalCallback": "cpal.learners.callback",
    "load_model": "cpal.learners.predictor",
    "p_values": "cpal.conformal.pvalues",
    "prediction_sets": "cpal.conformal.calibration",
    "relevance": "cpal.strategies.cpal_lr",
    "select": "cpal.selection",
    "set_metrics": "cpal.conformal.metrics",
    "solve_box_qp": "cpal.numerics.box_qp",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cpal' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
