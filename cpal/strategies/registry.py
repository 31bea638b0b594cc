"""Every strategy by its name."""

from collections.abc import Callable
from typing import Literal, TypedDict, Unpack

from cpal.errors import require
from cpal.numerics.box_qp import Solver
from cpal.registry import Registry
from cpal.strategies.clustering import Cbd, McluEcbd, TypiClust
from cpal.strategies.covering import CoreSet, MaxHerding, ProbCover, UHerding
from cpal.strategies.cpal_lr import CpalLr
from cpal.strategies.dropout import Bald, DropQuery
from cpal.strategies.gradients import Badge, Bait
from cpal.strategies.greedy import McluAbd, McluKbd, Sparse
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
STRATEGIES: Registry[Strategy] = Registry(
    "strategy",
    {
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
    },
)


class SelectSettings(TypedDict, total=False):
    """The settings of the strategies above, so that an editor offers them. Each class documents its own."""

    delta: float | Literal["auto"]
    eta: float | Literal["auto"]
    eta_scale: float
    exact_up_to: int
    k: int
    lam: float | None
    most_clusters: int
    neighbours: int
    noise: float
    power: float | None
    rate: float
    rho: float
    shortlist: int
    sigma: float | Literal["auto"]
    solver: Solver
    steps: int
    working_set: int


class StrategySettings(SelectSettings, total=False):
    """Adds `passes`, which in `cpal.select` is another argument."""

    passes: int


def make_strategy(strategy: str | Strategy, **settings: Unpack[StrategySettings]) -> Strategy:
    """A strategy from its name and settings.

    Args:
        strategy: a registered name. A strategy that is already made passes through.
        settings: the arguments of its class.

    Example:
        >>> make_strategy("cpal_lr", eta_scale=2).eta_scale
        2
    """
    if isinstance(strategy, str):
        return STRATEGIES.make(strategy, settings)
    require(not isinstance(strategy, type), "strategy must be a name or an instance, not a class. Call the class.")
    require(hasattr(strategy, "select"), f"strategy must be a name or have a method select; got {strategy!r:.60}.")
    require(not settings, "Settings go with a strategy's name, not with one that is already made.")
    return strategy


def register_strategy[C: type](name: str) -> Callable[[C], C]:
    """A class decorator that lets a strategy of your own be named, and be saved with an `ActiveLearner`.

    Args:
        name: any but those of cpal's own strategies.

    Example:
        >>> @register_strategy("first")
        ... class First(Strategy):
        ...     def select(self, pool, size, rng):
        ...         return pool.ids[:size]
        >>> STRATEGIES.pop("first") is First
        True
    """
    return STRATEGIES.register(name)


def strategy_name(strategy: Strategy) -> str:
    """Its registered name, or else that of its class."""
    return STRATEGIES.name_of(strategy) or type(strategy).__name__
