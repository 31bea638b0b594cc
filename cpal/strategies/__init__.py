"""Ways to choose a batch: functions of tensors, with no knowledge of learners or files."""

from cpal.strategies.cpal_lr import CpalLr
from cpal.strategies.pool import Pool, Strategy
from cpal.strategies.simple import Mclu, Random

STRATEGIES: dict[str, type[Strategy]] = {
    "cpal_lr": CpalLr,
    "random": Random,
    "mclu": Mclu,
}

__all__ = ["STRATEGIES", "CpalLr", "Mclu", "Pool", "Random", "Strategy"]
