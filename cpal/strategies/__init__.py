"""Ways to choose a batch: functions of tensors, with no knowledge of learners or files."""

from dataclasses import fields
from typing import Any

from cpal.errors import require, suggest
from cpal.strategies.clustering import Cbd, McluEcbd, TypiClust
from cpal.strategies.covering import CoreSet, MaxHerding, ProbCover, UHerding
from cpal.strategies.cpal_lr import CpalLr
from cpal.strategies.dropout import Bald as Bald
from cpal.strategies.dropout import DropQuery
from cpal.strategies.gradients import Badge, Bait
from cpal.strategies.greedy import McluAbd, McluKbd, Sparse
from cpal.strategies.pool import Pool as Pool
from cpal.strategies.pool import Strategy
from cpal.strategies.relaxations import BatchRank, Gbmal
from cpal.strategies.simple import Entropy, LeastConfidence, Margin, Mclu, Random
from cpal.strategies.variance import Variance

PAPER_STRATEGIES: dict[str, type[Strategy]] = {
    "cpal_lr": CpalLr,
    "random": Random,
    "mclu": Mclu,
    "cbd": Cbd,
    "mclu_ecbd": McluEcbd,
    "mclu_abd": McluAbd,
    "mclu_kbd": McluKbd,
    "gbmal": Gbmal,
    "batchrank": BatchRank,
    "sparse": Sparse,
}
STRATEGIES: dict[str, type[Strategy]] = {
    **PAPER_STRATEGIES,
    "least_confidence": LeastConfidence,
    "margin": Margin,
    "entropy": Entropy,
    "badge": Badge,
    "coreset": CoreSet,
    "typiclust": TypiClust,
    "probcover": ProbCover,
    "maxherding": MaxHerding,
    "uherding": UHerding,
    "bald": Bald,
    "dropquery": DropQuery,
    "bait": Bait,
    "variance": Variance,
}


def make_strategy(strategy: str | Strategy, **settings: Any) -> Strategy:
    """A strategy from its name and settings; one that is already made passes through."""
    if not isinstance(strategy, str):
        require(hasattr(strategy, "select") and not settings, "Give a strategy's name and settings, or a made one.")
        return strategy
    require(strategy in STRATEGIES, f"There is no strategy {strategy}. {suggest(strategy, STRATEGIES)}")
    kind: Any = STRATEGIES[strategy]
    known = [each.name for each in fields(kind)]
    for name in settings:
        require(name in known, f"{strategy} has no setting {name}. {suggest(name, known) if known else 'It has none.'}")
    return kind(**settings)


def strategy_name(strategy: Strategy) -> str | None:
    """None for a strategy of the user's own."""
    return next((name for name, kind in STRATEGIES.items() if type(strategy) is kind), None)
