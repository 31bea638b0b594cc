"""Active learning with conformal prediction (CPAL-LR) in PyTorch."""

import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cpal.active import ActiveLearner as ActiveLearner
    from cpal.conformal.calibration import prediction_sets as prediction_sets
    from cpal.conformal.metrics import set_metrics as set_metrics
    from cpal.conformal.pvalues import p_values as p_values
    from cpal.learners.callback import ConformalCallback as ConformalCallback
    from cpal.learners.lightning_learner import LightningLearner as LightningLearner
    from cpal.numerics.box_qp import solve_box_qp as solve_box_qp
    from cpal.saved.predictor import Predictor as Predictor
    from cpal.saved.predictor import load_model as load_model
    from cpal.selection import select as select
    from cpal.strategies.cpal_lr import relevance as relevance

# Each name is imported on first use, so that nobody waits for a library they do not need.
_HOMES = {
    "ActiveLearner": "cpal.active",
    "ConformalCallback": "cpal.learners.callback",
    "LightningLearner": "cpal.learners.lightning_learner",
    "Predictor": "cpal.saved.predictor",
    "load_model": "cpal.saved.predictor",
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
        return _submodule("cpal", name)
    globals()[name] = getattr(_load(_HOMES[name]), name)  # so that later uses cost nothing
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)


def _submodule(package: str, name: str) -> ModuleType:
    if not find_spec(f"{package}.{name}"):
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return _load(f"{package}.{name}")


def _load(name: str) -> ModuleType:
    """Import a module. The packages that come with it import their own modules on first use too."""
    module = import_module(name)
    for package, loaded in sys.modules.copy().items():
        if package.startswith("cpal.") and "__path__" in vars(loaded):
            vars(loaded).setdefault("__getattr__", partial(_submodule, package))
    return module
