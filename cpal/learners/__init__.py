"""Classifiers, behind one protocol."""

from cpal.learners.base import Fit, Learner, Model, Prediction

__all__ = ["Fit", "Learner", "Model", "Prediction"]
