"""What describes a run on a dashboard. It all comes from `run.json`, so a workspace can be laid out from that too."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pandas as pd

from cpal.experiment.manifest import Manifest, title_of
from cpal.experiment.wandb_runs import LONGEST_NAME, encodable, without_paths
from cpal.store import digest

NOT_OF_A_RUN = ("strategy", "baselines", "grid", "logger")
DESCRIPTIONS = ("study", "strategy", "setting", "curve", "sweep", "seed", "trials")
"""Keys of a run's config that name it, and are no settings of its own to plot."""


def curve_key(manifest: Manifest, arm: str, seeds: range) -> str:
    """Equal for the runs that differ in their seed alone, whichever jobs they come from. A mean is no seed's run."""
    job = [manifest[key] for key in ("study", "code", "device", "budgets")]
    return digest(job, arm, manifest["strategies"][arm]["code"], len(seeds))


def arm_name(manifest: Manifest, arm: str) -> str:
    name = manifest["strategies"][arm]["name"]
    return encodable(f"{name} {without_paths(arm.removeprefix(name).strip())}".strip())


def run_config(manifest: Manifest, arm: str, seeds: range) -> dict[str, Any]:
    """The job's settings, and each of the strategy's. One that is named like a job's gets "strategy_" before it."""
    strategy = manifest["strategies"][arm]
    config = without_paths({key: value for key, value in manifest["settings"].items() if key not in NOT_OF_A_RUN})
    taken = {*config, *DESCRIPTIONS}
    for name, value in strategy["settings"].items():
        config[f"strategy_{name}" if name in taken else name] = without_paths(value)

    study = encodable(title_of(manifest))
    name = arm_name(manifest, arm)
    mark = f" #{curve_key(manifest, arm, seeds)[:6]}"
    return config | {
        "seed": seeds[0],
        "trials": len(seeds),
        "study": study,
        "strategy": strategy["name"],
        "setting": name.removeprefix(strategy["name"]).strip(),
        "curve": f"{name} ({study})"[: LONGEST_NAME - len(mark)] + mark,
    }


def varied_settings(manifests: Iterable[Manifest]) -> dict[str, list[Any]]:
    """By dotted key, the values of each setting in which two runs of one strategy differ."""
    values: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for manifest in manifests:
        for arm in manifest["strategies"] or {}:  # format 1 lists none
            config = run_config(manifest, arm, range(1))
            for key, value in pd.json_normalize(config).to_dict("records")[0].items():
                values[config["strategy"], str(key)][str(value)] = value
    varied: dict[str, list[Any]] = defaultdict(list)
    for (_, key), found in values.items():
        if len(found) > 1 and key not in DESCRIPTIONS:
            varied[key] += found.values()
    return dict(varied)
