"""The arms of a job: the strategies and settings that it compares."""

import re
from dataclasses import dataclass, field, fields, is_dataclass, replace
from itertools import product
from typing import Any

from cpal.errors import require
from cpal.experiment.config_groups import strategy_config
from cpal.experiment.settings import GridSettings, Settings, TargetConfig
from cpal.experiment.targets import build, checked_config
from cpal.interfaces import with_defaults
from cpal.store import digest
from cpal.strategies.pool import Strategy
from cpal.strategies.registry import STRATEGIES, make_strategy, strategy_name

RANDOM_ALL = "random_all"
"""Random picks, and training on the calibration labels too: the same budget without conformal prediction."""

MAX_FOLDER_NAME = 80
PLAIN = (str, int, float, type(None))


@dataclass(frozen=True, eq=False)
class Arm:
    """A strategy at one setting. It gives one learning curve."""

    name: str
    strategy: Strategy
    in_grid: bool = False
    node: TargetConfig | None = None
    """The config that built it, if one did."""
    trains_on_all_labels: bool = False
    """Whether its models also get the labels of the calibration, holdout and validation items. It has no sets."""
    setting: str = field(init=False)
    """What differs from the strategy's defaults, such as "eta_scale=2 lam=0"."""
    all_settings: dict[str, Any] = field(init=False)
    """Defaults included. A value that is no number, text, truth value or None is given as text."""

    def __post_init__(self) -> None:
        """Both are taken now, since a strategy may change its attributes as it picks."""
        settings = _settings_of(self.strategy)
        object.__setattr__(self, "all_settings", settings)
        object.__setattr__(self, "setting", _described(self.strategy, settings))

    @property
    def label(self) -> str:
        """Such as "cpal_lr lam=0"."""
        return f"{self.name} {self.setting}".strip()

    @property
    def folder_name(self) -> str:
        """For its logs. A label that loses anything on the way is told from others by a hash."""
        name = re.sub(r"[^\w=+.-]+", "_", self.label).lstrip(".")[:MAX_FOLDER_NAME]
        return name if name == self.label.replace(" ", "_") else f"{name}-{digest(self.label)[:6]}"

    @property
    def grid_values(self) -> dict[str, Any]:
        """Its value of each setting that a grid may vary."""
        return {name: getattr(self.strategy, name) for name in with_defaults(self.strategy, Strategy).grid_settings}


def _settings_of(strategy: Any) -> dict[str, Any]:
    """An object's address is left out of its text, since that differs at each start."""
    names = [each.name for each in fields(strategy)] if is_dataclass(strategy) else list(vars(strategy))
    values = {name: getattr(strategy, name) for name in names if not name.startswith("_")}
    return {
        name: value if isinstance(value, PLAIN) else re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))
        for name, value in values.items()
    }


def _described(strategy: Any, settings: dict[str, Any]) -> str:
    if not is_dataclass(strategy):
        return " ".join(f"{name}={value}" for name, value in settings.items())
    defaults = {each.name: each.default for each in fields(strategy)}
    changed = {name: value for name, value in settings.items() if getattr(strategy, name) != defaults[name]}
    return " ".join(f"{name}={str(value).removesuffix('.0')}" for name, value in changed.items())


def arms_of(settings: Settings) -> list[Arm]:
    """The strategy first, then the baselines, then the grid's cells; each once."""
    baselines = [_baseline(entry, settings) for entry in settings.baselines]
    main = _arm(settings.strategy, "strategy")
    distinct: dict[tuple[str, str], Arm] = {}
    for arm in [main, *baselines, *_grid_cells(main, settings.grid)]:
        distinct.setdefault((arm.name, arm.setting), arm)
    return list(distinct.values())


def _grid_cells(main: Arm, grid: GridSettings) -> list[Arm]:
    axes = {name: values for name, values in grid.model_dump().items() if values}
    if not axes:
        return []
    require(axes.keys() <= main.grid_values.keys(), "grid varies eta and lam, so it needs strategy=cpal_lr.")
    strategy: Any = main.strategy
    cells = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    return [Arm(main.name, replace(strategy, **cell), in_grid=True, node=main.node) for cell in cells]


def _baseline(entry: str | TargetConfig, settings: Settings) -> Arm:
    if not isinstance(entry, str):
        return _arm(entry, "baselines")
    if entry == RANDOM_ALL:
        return Arm(RANDOM_ALL, make_strategy("random"), trains_on_all_labels=True)
    if entry in STRATEGIES.built_in:
        return Arm(entry, make_strategy(entry))
    return _arm(strategy_config(entry, settings, [*STRATEGIES.built_in, RANDOM_ALL]), f"baselines.{entry}")


def _arm(entry: TargetConfig, where: str) -> Arm:
    strategy = build(checked_config(entry, where), where)
    require(hasattr(strategy, "select"), f"{where}: {entry['_target_']} has no method select.")
    return Arm(strategy_name(strategy), strategy, node=entry)
