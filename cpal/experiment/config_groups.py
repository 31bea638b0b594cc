"""Look at the options of Hydra's config groups, beside those that a job has chosen."""

from pathlib import Path
from typing import cast

from hydra import compose
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

from cpal.errors import InputError, require, suggest
from cpal.experiment.settings import Settings, TargetConfig


def require_no_hidden_options() -> None:
    """Hydra takes cpal's own file where a user's `--config-dir` has one of the same name, and says nothing."""
    hydra_config = HydraConfig.get()
    folders = [Path(source.path) for source in hydra_config.runtime.config_sources if source.schema == "file"]
    if len(folders) < 2 or not GlobalHydra.instance().is_initialized():
        return
    overrides = [*hydra_config.overrides.hydra, *hydra_config.overrides.task]
    loader = GlobalHydra.instance().config_loader()
    for default in loader.compute_defaults_list(hydra_config.job.config_name, overrides, RunMode.RUN).defaults:
        name = f"{default.config_path}.yaml"
        own, *others = (folder.resolve() / name for folder in folders)
        hidden = [file for file in others if file != own and file.exists() and file.stat().st_size]
        if hidden and own.exists() and "/" in name:
            raise InputError(f"{hidden[0]} would go unused, since cpal has a config of that name. Rename it.")


def strategy_config(name: str, settings: Settings, built_in: list[str]) -> TargetConfig:
    """The config that `strategy=name` would give in this job, for a baseline that the user has written as YAML.

    Args:
        name: an option of the group `strategy`, perhaps in a sub-folder.
        settings: the job's settings, which that option's interpolations refer to.
        built_in: further names to suggest if there is no such option.
    """
    config_name: str | None = "train"
    search_path = []
    if HydraConfig.initialized():
        hydra_config = HydraConfig.get()
        config_name = hydra_config.job.config_name
        search_path = [override for override in hydra_config.overrides.hydra if "hydra.searchpath" in override]

    options = {*built_in, *_options_beside(name, config_name, search_path)}
    require(name in options, f"baselines: there is no strategy {name}. {suggest(name, options)}")
    strategy = compose(config_name, [*search_path, f"strategy='{name}'"]).strategy
    job = OmegaConf.create(settings.model_dump() | {"strategy": OmegaConf.to_container(strategy)})
    return cast(TargetConfig, OmegaConf.to_container(job.strategy, resolve=True, throw_on_missing=True))


def _options_beside(name: str, config_name: str | None, search_path: list[str]) -> list[str]:
    """The strategies in the same folder as `name`, wherever on Hydra's search path they lie.

    Only Hydra's config loader lists a group. The error that `compose` raises lists none of its sub-folders' options.
    """
    hydra = GlobalHydra.instance()
    if not hydra.is_initialized():
        return []
    folder = name.rpartition("/")[0]
    group = f"strategy/{folder}" if folder else "strategy"
    options = hydra.config_loader().get_group_options(group, config_name=config_name, overrides=search_path)
    return [f"{folder}/{option}" for option in options] if folder else options
