"""Ways to choose a batch: functions of tensors, with no knowledge of learners or files."""

from cpal.strategies.pool import Pool, Strategy
from cpal.strategies.registry import *  # noqa: F403  # every built-in strategy, as in `cpal.strategies.CpalLr`
from cpal.strategies.registry import STRATEGIES, make_strategy, register_strategy

__all__ = ["STRATEGIES", "Pool", "Strategy", "make_strategy", "register_strategy"]
