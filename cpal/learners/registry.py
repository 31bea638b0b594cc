"""Every learner by its name."""

from collections.abc import Callable
from typing import Any

from cpal.errors import require
from cpal.learners.base import Learner
from cpal.learners.cnn import CNN_SETTINGS, Cnn
from cpal.learners.graph import GraphLearner
from cpal.learners.lightning_learner import LightningLearner
from cpal.learners.logistic import Logistic
from cpal.learners.rlsdla import LcRlsdla
from cpal.learners.scikit import Scikit
from cpal.registry import Registry

LEARNERS: Registry[Learner] = Registry(
    "learner",
    {
        "cnn": Cnn,
        "graph": GraphLearner,
        "lightning": LightningLearner,
        "logistic": Logistic,
        "rlsdla": LcRlsdla,
        "sklearn": Scikit,
    },
    nested=CNN_SETTINGS,
)


def make_learner(learner: Any) -> Learner:
    """From a registered name or a scikit-learn classifier. A learner that is already made passes through."""
    if isinstance(learner, str):
        return LEARNERS.make(learner, {})
    require(not isinstance(learner, type), "learner must be a name or an instance, not a class. Call the class.")
    require(not hasattr(learner, "training_step"), "Give a LightningModule as cpal.LightningLearner(module, trainer).")
    if hasattr(learner, "get_params"):
        return Scikit(learner)
    require(hasattr(learner, "fit"), f"learner must be a name or have a method fit; got a {type(learner).__name__}.")
    return learner


def register_learner[C: type](name: str) -> Callable[[C], C]:
    """A class decorator that lets a learner of your own be named, and be loaded as cpal's own are.

    Files hold the name and no code, so import the learner's module before you load one.

    Args:
        name: any but those of cpal's own learners.

    Example:
        >>> @register_learner("mine")
        ... class Mine(Learner): ...
        >>> LEARNERS.pop("mine") is Mine
        True
    """
    return LEARNERS.register(name)
