"""Read another option of a Hydra config group, beside the one that a job has chosen."""

from typing import cast

from hydra import compose
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from cpal.errors import require, suggest
from cpal.experiment.settings import Node, Settings


def strategy_config(name: str, settings: Settings, built_in: list[str]) -> Node:
    """What `strategy=name` would give in this job."""
    hydra = GlobalHydra.instance()
    job = HydraConfig.get() if HydraConfig.initialized() else None
    search_path = [each for each in job.overrides.hydra if "hydra.searchpath" in each] if job else []
    primary = job.job.config_name if job else "train"
    options = list(built_in)
    if hydra.is_initialized():
        group, slash, _ = name.rpartition("/")
        found = hydra.config_loader().get_group_options(
            f"strategy{slash}{group}", config_name=primary, overrides=search_path
        )
        options += [f"{group}{slash}{each}" for each in found]
    require(name in options, f"baselines: there is no strategy {name}. {suggest(name, set(options))}")
    node = compose(primary, [*search_path, f"strategy='{name}'"]).strategy
    # Its interpolations refer to this job's settings.
    config = OmegaConf.create(settings.model_dump() | {"strategy": OmegaConf.to_container(node)})
    return cast(Node, OmegaConf.to_container(config.strategy, resolve=True, throw_on_missing=True))
