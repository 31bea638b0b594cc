"""One round: fit a model, calibrate it, and choose a batch. Jobs, `ActiveLearner` and `select` all go through here."""

from cpal.loop.choosing import Batch, choose, places_by_class
from cpal.loop.fitting import Fitter
from cpal.loop.pools import PredictionTable, build_pool

__all__ = ["Batch", "Fitter", "PredictionTable", "build_pool", "choose", "places_by_class"]
