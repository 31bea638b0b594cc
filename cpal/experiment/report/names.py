"""Name arms by every setting that varies among them. A job's own names leave out what is at its default."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from cpal.experiment.manifest import Manifest
from cpal.experiment.tables import arm_names

GRID_COLUMNS = ("eta_scale", "lam")
MARKS = ("code", "job")
"""What the report adds to a name, to keep namesakes apart."""
HASH_LENGTH = 6
CODE_MARK = rf"code=(?:v[0-9]+-)?[0-9a-f]{{{HASH_LENGTH}}}"


class Variant(NamedTuple):
    """An arm: its strategy, the rest of its name, and all its settings as far as they are recorded."""

    arm: str
    strategy: str
    setting: str
    values: dict[str, str]


def variants_of(manifest: Manifest, results: pd.DataFrame) -> Iterator[Variant]:
    """Each arm among some of a job's results."""
    for row in results.drop_duplicates("arm").to_dict("records"):
        values = {key: str(value).removesuffix(".0") for key, value in _recorded(manifest, row).items()}
        yield Variant(row["arm"], row["strategy"], row["setting"], values)


def spelt_out(variants: Sequence[Variant]) -> dict[str, str]:
    """For each arm, its setting with all in which the arms of its strategy differ.

    >>> default = Variant("a", "a", "", {"k": "1", "lam": "0.3"})
    >>> spelt_out([default, Variant("a lam=1", "a", "lam=1", {"k": "1", "lam": "1"})])
    {'a': 'lam=0.3', 'a lam=1': 'lam=1'}
    """
    seen = defaultdict(set)
    for variant in variants:
        for key, value in (_named(variant.setting) | variant.values).items():
            seen[variant.strategy, key].add(value)
    varied = {key for key, values in seen.items() if len(values) > 1}
    return {variant.arm: _with_varied(variant, varied) for variant in variants}


def unmarked(arm: str) -> str:
    """Its name in its own job.

    >>> unmarked("Mine k=2 code=v1-90be47 job=a b"), unmarked("Mine code=short")
    ('Mine k=2', 'Mine code=short')
    """
    return re.sub(rf"( {CODE_MARK})?( job=.*)?$", "", arm)


def with_settings(table: pd.DataFrame, settings: Mapping[str, str]) -> pd.DataFrame:
    """A job's table with each arm's new setting, and so its new name."""
    if "arm" not in table or table.empty:
        return table
    renamed = table.assign(setting=table["arm"].map(settings).fillna(table["setting"]))
    return renamed.assign(arm=arm_names(renamed))


def _recorded(manifest: Manifest, row: Mapping[Any, Any]) -> dict[str, Any]:
    recorded = manifest["strategies"]
    if recorded is None:
        return _recorded_by_format_1(manifest, row)
    marked = [arm for arm in recorded if row["arm"].startswith(tuple(f"{arm} {mark}=" for mark in MARKS))]
    arm = row["arm"] if row["arm"] in recorded else max(marked, key=len, default=None)
    return recorded.get(arm, {}).get("settings", {})


def _recorded_by_format_1(manifest: Manifest, row: Mapping[Any, Any]) -> dict[str, Any]:
    """It has the main strategy's settings, which hold for an arm of that class unless its name says otherwise."""
    main = dict(manifest["settings"].get("strategy", {}))
    target = main.pop("_target_", "").rpartition(".")[2]
    is_of_main_class = target.lower() == row["strategy"].replace("_", "").lower()
    # With baselines of that class too, the main strategy's changes would be taken for their defaults.
    has_namesakes = any(_is_named(entry, row["strategy"], target) for entry in manifest["settings"]["baselines"])
    values = main if is_of_main_class and not has_namesakes else {}
    return values | {key: row[key] for key in GRID_COLUMNS if pd.notna(row[key])}


def _is_named(baseline: Any, strategy: str, target: str) -> bool:
    return baseline == strategy or (isinstance(baseline, dict) and baseline["_target_"].endswith(f".{target}"))


def _named(setting: str) -> dict[str, str]:
    return dict(re.findall(r"(?:^| )(\w+)=(.*?)(?= \w+=|$)", setting))


def _with_varied(variant: Variant, varied: set[tuple[str, str]]) -> str:
    named = _named(variant.setting)
    missing = {key for key in variant.values if (variant.strategy, key) in varied and key not in named}
    missing -= _without_effect(variant)
    if not missing:
        return variant.setting
    values = {key: value for key, value in variant.values.items() if key in missing or key in named} | named
    return " ".join(f"{key}={value}" for key, value in values.items())


def _without_effect(variant: Variant) -> set[str]:
    """CPAL-LR's settings that change nothing, given its others."""
    if variant.strategy != "cpal_lr":
        return set()
    values = variant.values | _named(variant.setting)
    is_idle = {
        "eta_scale": values.get("eta", "auto") != "auto" and values.get("eta_scale") == "1",
        "k": values.get("lam") == "0",  # it only shapes the penalty
    }
    return {key for key, idle in is_idle.items() if idle}
