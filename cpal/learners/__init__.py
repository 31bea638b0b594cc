"""Classifiers, behind one interface."""

from cpal.items import Items, as_vectors
from cpal.learners.base import Fit, Learner, LoadContext, Model
from cpal.learners.prediction import Prediction
from cpal.learners.registry import *  # noqa: F403  # every built-in learner, as in `cpal.learners.Logistic`
from cpal.learners.registry import LEARNERS, register_learner

__all__ = [
    "LEARNERS",
    "Fit",
    "Items",
    "Learner",
    "LoadContext",
    "Model",
    "Prediction",
    "as_vectors",
    "register_learner",
]
