"""Name the folders of jobs and sweeps after their settings, so that the same command finds its earlier work.

These are the OmegaConf resolvers behind `${cpal_job:}` and `${cpal_sweep:}` in `configs/train.yaml`. Hydra's own
`override_dirname` would not do: it spells one job in many ways, and turns a path into nested folders.
"""

import hashlib
import re
import sys
from typing import cast

from omegaconf import DictConfig, OmegaConf

from cpal.experiment.settings import OPERATIONAL


def job_folder_name(*, _root_: DictConfig) -> str:
    """`DATA-LEARNER-HASH`, where the hash covers every setting that can change the results."""
    keys = [str(key) for key in _root_ if key not in ("hydra", *OPERATIONAL)]
    settings = OmegaConf.to_yaml(OmegaConf.masked_copy(_root_, keys), resolve=True, sort_keys=True)
    choices = _root_.hydra.runtime.choices
    return f"{choices.get('data')}-{choices.get('learner')}-{_short_hash(settings)}"


def sweep_folder_name(*, _root_: DictConfig) -> str:
    """A hash of the sweep's overrides, in any order, without those that only say how it is carried out."""
    # Each job has overrides of its own, but Hydra gives it the sweep's resolver cache, as it does for `${now:}`.
    # OmegaConf refuses `use_cache=True` for a resolver that takes `_root_`, so the cache is filled here.
    cache = OmegaConf.get_cache(_root_)["cpal_sweep"]
    if "name" not in cache:
        overrides = cast(list[str], OmegaConf.to_container(_root_.hydra.overrides.task, resolve=False))
        ignored = {"launcher", *OPERATIONAL}
        kept = [override for override in overrides if "=" in override and _top_level_key(override) not in ignored]
        kept += [option for option in sys.argv[1:] if option.startswith("--") and "=" in option]  # --config-name=mine
        cache["name"] = _short_hash(" ".join(sorted(kept)))
    return cache["name"]


def _top_level_key(override: str) -> str:
    """
    >>> _top_level_key("+wandb.mode=online")
    'wandb'
    """
    return re.split("[=./]", override.lstrip("+"))[0]


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
