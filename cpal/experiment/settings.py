"""The schema of a job's config.

It is pydantic's, since Hydra's structured configs accept any `+key=value`, and have no ranges or literal choices.
"""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from cpal.errors import InputError, require, suggest

TargetConfig = dict[str, Any]
"""A config with a `_target_`."""
Count = PositiveInt | Literal["auto"]
Gamma = Annotated[float, Field(ge=0, le=1)]
Epsilon = Annotated[float, Field(gt=0, lt=1)]


def _without_nulls(group: dict[str, Any]) -> dict[str, Any]:
    """A key is listed as null only so that it can be set without a plus. A model's own null is an argument."""
    return group if group.get("_target_") else {key: value for key, value in group.items() if value is not None}


LightningGroup = Annotated[dict[str, Any], AfterValidator(_without_nulls)]
LIGHTNING_GROUPS = ("model", "trainer", "callbacks", "logger")
OPERATIONAL = {"wandb", "cache", "cache_gb", "threads", "prepare"}
"""Settings that say how a job is carried out, not which job it is."""
FAILURE_FILE = "cpal-error.txt"
"""In the folder of a sweep's job that failed: its overrides and its error."""


class Section(BaseModel):
    """A part of the config, which refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


PLAIN_SPLIT = {"stratified": True, "imbalance": 1.0, "label_noise": 0.0}
"""The settings that change a split beyond its sizes, at the values of the paper's protocol."""


class SplitSettings(Section):
    initial_per_class: NonNegativeInt
    initial: NonNegativeInt | None
    stratified: bool
    pool: Count | Literal["all"]
    test: Count
    validation: NonNegativeInt
    imbalance: Annotated[float, Field(strict=True)]  # strict, or `true` would pass for 1
    label_noise: Annotated[float, Field(strict=True)]

    @property
    def departures(self) -> dict[str, Any]:
        """Those of its settings that differ from `PLAIN_SPLIT`."""
        return {key: getattr(self, key) for key, plain in PLAIN_SPLIT.items() if getattr(self, key) != plain}

    def titled(self, title: str) -> str:
        """The title with the departures after it, such as "digits, cnn, imbalance=10"."""
        named = [f"{key}={value}".lower().removesuffix(".0") for key, value in self.departures.items()]
        return ", ".join([title, *named])

    def check(self) -> None:
        """Refuse values out of range. Other tools give these as 0.01 for 100, or in percent, so say what is meant."""
        require(
            self.imbalance >= 1,
            f"split.imbalance must be at least 1, got {self.imbalance:g}. "
            "Give the largest class's size over the smallest's, such as 100.",
        )
        require(
            0 <= self.label_noise < 1,
            f"split.label_noise must be at least 0 and below 1, got {self.label_noise:g}. "
            "Give the share of wrong labels, such as 0.2.",
        )


class ConformalSettings(Section):
    size: NonNegativeInt | Literal["auto"]
    holdout: bool
    folds: Literal[0] | Annotated[int, Field(ge=2, le=100)]
    score: Literal["margin", "lac", "aps", "raps", "saps"]
    class_conditional: bool
    gamma: Gamma
    epsilon: Epsilon
    smoothed: bool
    gammas: list[Gamma]
    epsilons: list[Epsilon]


class GridSettings(Section):
    eta_scale: list[PositiveFloat]
    lam: list[NonNegativeFloat]


class WandbSettings(Section):
    mode: Literal["offline", "online", "disabled"]
    project: str
    entity: str | None
    group: str | None
    images: bool
    machine_details: bool


class Settings(Section):
    """A job's whole config. `configs/train.yaml` holds the defaults and explains each key."""

    data: TargetConfig
    features: TargetConfig
    learner: TargetConfig
    strategy: TargetConfig
    model: LightningGroup
    trainer: LightningGroup
    callbacks: LightningGroup
    logger: LightningGroup
    baselines: list[str | TargetConfig]
    grid: GridSettings
    protocol: Literal["once", "rounds"]
    budgets: Annotated[list[PositiveInt], Field(min_length=1)] | Literal["auto"]
    trials: Annotated[int, Field(ge=1, le=10_000)]
    seed: int
    device: str
    split: SplitSettings
    conformal: ConformalSettings
    wandb: WandbSettings
    cache: bool
    cache_gb: NonNegativeFloat
    threads: Count
    prepare: bool


def parse_settings(config: Any) -> Settings:
    """Check a plain config, and name its first problem in one line."""
    try:
        settings = Settings.model_validate(config)
    except ValidationError as error:
        raise _first_problem(error) from None
    if settings.budgets != "auto":
        require(len(set(settings.budgets)) == len(settings.budgets), "budgets repeats a value.")
    settings.split.check()
    conformal = settings.conformal
    if conformal.holdout or conformal.folds:
        require(conformal.size != 0, "conformal.size=0 leaves nothing to calibrate.")
    if conformal.folds:
        require(
            not conformal.holdout and not conformal.smoothed,
            "conformal.folds cannot go with conformal.holdout or conformal.smoothed. Choose one.",
        )
    return settings


def unknown_key(key: str, known: list[str]) -> InputError:
    """The error for a dotted key whose last part is not among those known."""
    section, _, name = key.rpartition(".")
    options = [option for option in known if not option.startswith("_")]
    if name == "lambda" and "lam" in options:
        return InputError(f"{key} is not a setting; lambda is spelt {key.removesuffix('lambda')}lam.")
    if not options:
        return InputError(f"{key} is not a setting. {section} has none.")
    return InputError(f"{key} is not a setting. {suggest(name, options)}")


def bad_value(key: str, error: ValidationError) -> InputError:
    """The error for a key whose value pydantic refused."""
    problem = error.errors()[0]
    if problem["type"] == "missing":
        return InputError(f"{key}: {problem['msg']}.")
    return InputError(f"{key}: {problem['msg']}, got {problem['input']!r}.")


def _first_problem(error: ValidationError) -> InputError:
    """Follow pydantic's location down through the sections, to the key that is unknown or has a bad value."""
    section: type[Section] = Settings
    path = []
    for key in map(str, error.errors()[0]["loc"]):
        path.append(key)
        if key not in section.model_fields:
            return unknown_key(".".join(path), list(section.model_fields))
        annotation = section.model_fields[key].annotation
        if not (isinstance(annotation, type) and issubclass(annotation, Section)):
            break  # the rest of the location names a list's index or a union's member
        section = annotation
    return bad_value(".".join(path), error)
