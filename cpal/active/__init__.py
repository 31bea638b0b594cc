"""Active learning that its user drives: `ActiveLearner`."""

from cpal.active.learner import ActiveLearner

__all__ = ["ActiveLearner"]
