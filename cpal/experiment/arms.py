"""The strategies and settings that one job compares."""

from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import product

from cpal.errors import require
from cpal.experiment.config_groups import strategy_config
from cpal.experiment.settings import Node, Settings
from cpal.experiment.targets import build, checked
from cpal.strategies import STRATEGIES, CpalLr, Random, Strategy, strategy_name

RANDOM_ALL = "random_all"
"""Random picks, and training on the calibration labels too: the same budget without conformal prediction."""


@dataclass(frozen=True, eq=False)
class Arm:
    """A strategy at one setting."""

    name: str
    strategy: Strategy
    in_grid: bool = False
    node: Node | None = None
    """The config that built it, if one did."""

    @property
    def setting(self) -> str:
        """What differs from the strategy's defaults, such as "eta_scale=2 lam=0"."""
        if not is_dataclass(self.strategy):
            return " ".join(f"{key}={value}" for key, value in vars(self.strategy).items())
        values = {field: getattr(self.strategy, field.name) for field in fields(self.strategy)}
        return " ".join(
            f"{f.name}={str(value).removesuffix('.0')}" for f, value in values.items() if value != f.default
        )


def arms_of(settings: Settings) -> list[Arm]:
    """The strategy first, then the baselines, then the grid's cells; each once."""
    baselines = [_baseline(entry, settings) for entry in settings.baselines]
    arms = [_arm(settings.strategy, "strategy"), *baselines]
    main, grid = arms[0].strategy, settings.grid
    if grid.eta_scale or grid.lam:
        require(isinstance(main, CpalLr), "grid varies eta and lam, so it needs strategy=cpal_lr.")
        assert isinstance(main, CpalLr)
        for scale, lam in product(grid.eta_scale or [main.eta_scale], grid.lam or [main.lam]):
            arms.append(Arm(arms[0].name, replace(main, eta_scale=scale, lam=lam), in_grid=True))
    distinct: dict[tuple[str, str], Arm] = {}
    for arm in arms:
        distinct.setdefault((arm.name, arm.setting), arm)
    return list(distinct.values())


def _baseline(entry: str | Node, settings: Settings) -> Arm:
    if not isinstance(entry, str):
        return _arm(entry, "baselines")
    if entry == RANDOM_ALL:
        return Arm(RANDOM_ALL, Random())
    if entry in STRATEGIES:
        return Arm(entry, STRATEGIES[entry]())
    return _arm(strategy_config(entry, settings, [*STRATEGIES, RANDOM_ALL]), f"baselines.{entry}")


def _arm(entry: Node, where: str) -> Arm:
    strategy = build(checked(entry, where), where)
    require(hasattr(strategy, "select"), f"{where}: {entry['_target_']} has no method select.")
    return Arm(strategy_name(strategy) or type(strategy).__name__, strategy, node=entry)
